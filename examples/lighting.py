"""Recognise faces under strong gradients and shadows, with and without `--transform light`.

    python examples/lighting.py ORL_FOLDER [SEED ...]

The folder holds the ORL faces of AT&T Laboratories Cambridge, as s1/1.pgm to s40/10.pgm. Images 1
to 5 of each person are stored as they are. Images 6 to 10 are the queries, as they are and relit.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import streampca


def faces(folder, numbers):
    paths = [
        next(Path(folder, f"s{person}").glob(f"{number}.*"))
        for person in range(1, 41)
        for number in numbers
    ]
    return np.stack([np.asarray(Image.open(path).convert("L")) for path in paths])


def relit(face, rng):
    """The light falls to a sixth across the face, and a cast shadow leaves 30 to 50% of that."""
    y, x = np.meshgrid(*(np.linspace(-0.5, 0.5, side) for side in face.shape), indexing="ij")
    slope, across = (x * np.cos(a) + y * np.sin(a) for a in rng.uniform(0, 2 * np.pi, 2))
    shadow = 1 / (1 + np.exp((rng.uniform(-0.25, 0.25) - across) / 0.03))
    light = 6.0**slope * (1 - rng.uniform(0.5, 0.7) * shadow)
    noisy = face * light / light.max() + rng.normal(0, 1, face.shape)
    return noisy.round().clip(0, 255).astype(np.uint8)


def accuracy(archive, queries):
    """Of the nearest stored face, in percent."""
    rows = [int(one.matches[0].name.rpartition("#")[2]) for one in archive.match(queries, 1)]
    return 100 * np.mean(np.array(rows) // 5 == np.arange(len(queries)) // 5)


def measure(folder, seeds):
    """For each transform, the accuracy under even light, and under each seed's bad light."""
    known, queries = faces(folder, range(1, 6)), faces(folder, range(6, 11))
    lit = [np.stack([relit(f, rng) for f in queries]) for rng in map(np.random.default_rng, seeds)]
    with tempfile.TemporaryDirectory() as store:
        archive, found = streampca.open(store, create=True), {}
        for transform in ("none", "light"):
            archive.index(known, 40, transform=transform)
            found[transform] = [accuracy(archive, images) for images in (queries, *lit)]
    return found


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for name, (even, *bad) in measure(sys.argv[1], [*map(int, sys.argv[2:])] or range(5)).items():
        print(
            f"--transform {name}: {even:.1f}% under even light, and {np.mean(bad):.1f}% "
            f"({min(bad):.1f} to {max(bad):.1f}) under gradients and shadows"
        )
