"""What a mask, weights or a function add to a fit, and how fast the functions and inverses are.

python benchmarks/transforms.py [crops] [movie] [fields] [functions]
"""

import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import harness  # isort: skip

import data
import numpy as np

import streampca
from streampca.pca.transforms.transform import Transform

N_ROUNDS = 3
PLAIN = {"transform": "none", "mask": "none", "weights": "none"}


def land(shape):
    """Smooth blotches over about 30% of a picture."""
    y, x = np.meshgrid(*(np.linspace(0, 9, side) for side in shape), indexing="ij")
    return np.sin(y) * np.cos(x) > 0.25


def areas(shape):
    latitudes = (np.arange(shape[0]) + 0.5) / shape[0] * np.pi - np.pi / 2
    return np.broadcast_to(np.cos(latitudes)[:, None], shape)


def stored(path, source):
    archive = streampca.open(path, create=True)
    archive.ingest(source)
    return archive


def compare(title, archive, k, shape, others):
    """Each round fits in every way, and a ratio is to the plain fit of its own round.

    Neighbouring fits are prepared differently, so none starts from the one before.
    """
    ways = {
        "plain": (archive, {}),
        "mask": (archive, {"mask": ~land(shape)}),
        "weights": (archive, {"weights": areas(shape)}),
        **others,
    }
    times = {name: [] for name in ways}
    for _ in range(N_ROUNDS):
        for name, (own, options) in ways.items():
            start = time.perf_counter()
            own.fit(k, **PLAIN | options)
            times[name].append(time.perf_counter() - start)
    harness.header(f"{title}, k = {k}", "seconds", "times the plain fit")
    for name, seconds in times.items():
        ratio = statistics.median(np.divide(seconds, times["plain"]))
        harness.row(name, statistics.median(seconds), float(ratio))


def crops(folder):
    archive = stored(folder / "crops", data.crops(60_000, 32))
    compare("60,000 uint8 crops of 32x32x3", archive, 100, (32, 32), {})


def movie(folder):
    archive = stored(folder / "movie", data.movie(600, 512))
    others = {"anscombe": (archive, {"transform": "anscombe"})}
    compare("600 uint16 frames of 512x512", archive, 20, (512, 512), others)


def fields(folder):
    """The plain fit's land holds numbers. Missing land must first be found, by one more read."""
    rng, shape = np.random.default_rng(0), (180, 360)
    patterns = rng.standard_normal((200, np.prod(shape)), np.float32)
    codes = rng.standard_normal((1500, 200), np.float32) / np.arange(1, 201, dtype=np.float32)
    values = (codes @ patterns + 290).reshape(-1, *shape)
    archive = stored(folder / "fields", values)
    values[:, land(shape)] = np.nan
    holed = stored(folder / "holed", values)
    others = {"NaN land and weights": (holed, {"weights": areas(shape)})}
    compare("1,500 float32 fields of 360x180", archive, 20, shape, others)


def functions(_):
    harness.header("one thread, ns a value", "mean count", "forward", "inverse")
    for name, side, mean in [
        ("sqrt", 512, 500),
        ("log", 512, 500),
        ("anscombe", 512, 500),
        ("anscombe", 512, 0.5),
        ("light", 64, 500),
        ("light", 2048, 500),
    ]:
        counts = np.random.default_rng(0).poisson(mean, 1 << 22).astype(np.uint16)
        counts, transform = counts.reshape(-1, side**2), Transform((side, side), name)
        forward = harness.seconds(partial(transform, counts))
        blocks = iter([transform(counts) for _ in range(6)])
        inverse = harness.seconds(lambda t=transform, b=blocks: t.inverse(next(b)))
        back = 1e9 * inverse / counts.size if transform.has_inverse else ""
        harness.row(f"{name}, {side}x{side}", mean, 1e9 * forward / counts.size, back)


if __name__ == "__main__":
    harness.describe_machine()
    with tempfile.TemporaryDirectory() as temporary:
        for part in (crops, movie, fields, functions):
            if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                part(Path(temporary))
