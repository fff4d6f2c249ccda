"""From 10,000 and 100,000 JPEGs to groups of copies, against imagededup's pHash.

    python benchmarks/copies_scale.py [--peer PYTHON]

PYTHON needs imagededup and what it requires, apart from PyTorch. The peer's search is quadratic,
so it is stopped after `--patience` seconds. Its recall follows from its hashes.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import harness  # isort: skip

import data
import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.copies import corpus

SIZE = (160, 120)
N_PARTS, PART_FILES, PART_COPIES = 10, 10_000, 500
PEER = Path(__file__).with_name("copies_peer.py")
PEER_BITS = 10  # Its default: hashes that differ in no more are duplicates.


def photographs():
    for path in data.photographs():
        with Image.open(path) as photo:
            photo.draft("RGB", (1280, 1280))
            photo.thumbnail((1920, 1920))
            yield photo.convert("RGB")


def cut(photo, centre, scale, angle, shrink, resample):
    cos, sin = scale * shrink * np.cos(angle), scale * shrink * np.sin(angle)
    width, height = SIZE[0] // shrink, SIZE[1] // shrink
    left = centre[0] - (cos * width - sin * height) / 2
    top = centre[1] - (sin * width + cos * height) / 2
    matrix = (cos, -sin, left, sin, cos, top)
    return photo.transform((width, height), Image.Transform.AFFINE, matrix, resample)


def crop(photos, rng):
    """One with some detail, at any angle, so that few of 100,000 overlap enough to be copies."""
    while True:
        photo = photos[rng.integers(len(photos))]
        scale, angle = rng.uniform(0.8, 1.8), rng.uniform(0, 2 * np.pi)
        centre = [rng.uniform(100 * scale, side - 100 * scale) for side in photo.size]
        sketch = cut(photo, centre, scale, angle, 10, Image.Resampling.NEAREST).convert("L")
        if np.median(np.abs(np.diff(np.diff(np.asarray(sketch, float), axis=0), axis=1))) >= 3:
            return cut(photo, centre, scale, angle, 1, Image.Resampling.BILINEAR)


def write(folder):
    """Subfolders of N.jpg, the first of which have an N-copy.jpg or an N-crop.jpg."""
    photos, partial = list(photographs()), folder.with_suffix(".part")
    for part in range(N_PARTS):
        (into := partial / f"{part:02}").mkdir(parents=True, exist_ok=True)
        crops, edits = np.random.default_rng(part), np.random.default_rng([part, 1])
        for place in range(PART_FILES - PART_COPIES):
            path = into / f"{part * PART_FILES + place:06}.jpg"
            crop(photos, crops).save(path, quality=90)
            if place < PART_COPIES:
                with Image.open(path) as picture:
                    kept = corpus.cropped(picture, edits) if place % 2 else picture
                    name = f"{path.stem}-{'crop' if place % 2 else 'copy'}.jpg"
                    (into / name).write_bytes(corpus.edited(kept, edits)[0])
    partial.rename(folder)


def recalls(folder, are_copies):
    """The shares of uncropped and of cropped copies that were found, given a test of two stems."""
    stems = ([path.stem for path in folder.rglob(f"*-{kind}.jpg")] for kind in ("copy", "crop"))
    return [f"{np.mean([are_copies(stem, stem[:6]) for stem in some]):.1%}" for some in stems]


def n_others(groups):
    """How many files are grouped with one that was not planted as their copy.

    That need not be an error: by chance, some crops show the same place at nearly the same angle.
    """
    numbers = ((name, {Path(one).stem[:6] for one in group}) for name, group in groups)
    return sum(bool(found - {Path(name).stem[:6]}) for name, found in numbers)


def ours(folder, n_files, scratch):
    store, memory = scratch / f"{n_files}.zarr", ("--memory", "1GB")
    ingest = harness.run(harness.STREAMPCA, "ingest", store, folder, "--size", 64, *memory)
    search = harness.run(harness.STREAMPCA, "duplicates", store, "--json", *memory)
    groups = [json.loads(line)["names"] for line in search.output.splitlines()]
    numbers = {Path(name).stem: n for n, names in enumerate(groups) for name in names}
    seconds = ingest.seconds + search.seconds
    harness.row(
        f"{n_files:,}",
        "streampca",
        seconds,
        ingest.seconds,
        max(ingest.peak_mb, search.peak_mb),
        *recalls(folder, lambda one, other: numbers.get(one, -1) == numbers.get(other)),
        n_others((name, names) for names in groups for name in names),
    )
    return seconds


def peer(python, folder, n_files, scratch, limit_s):
    path = scratch / f"{n_files}.json"
    try:
        run = harness.run("timeout", limit_s, python, PEER, folder, path)
        seconds, peak, others = run.seconds, run.peak_mb, n_others(json.loads(run.output).items())
    except RuntimeError as error:
        if "ended with 124" not in str(error):
            raise
        search_s = float(harness.run(python, PEER, path).output)
        seconds = f"stopped at {limit_s}; its search would take about {search_s:,.0f}"
        peak = others = ""
    hashing = json.loads(path.read_text())
    hashes = {Path(name).stem: int(bits, 16) for name, bits in hashing["hashes"].items()}
    found = recalls(folder, lambda a, b: (hashes[a] ^ hashes[b]).bit_count() <= PEER_BITS)
    harness.row(f"{n_files:,}", "pHash", seconds, hashing["seconds"], peak, *found, others)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer")
    parser.add_argument("--patience", type=int, default=90)
    parser.add_argument("--folder", type=Path, default=data.FOLDER / "copies-100k")
    options = parser.parse_args()
    if not options.folder.exists():
        write(options.folder)
    harness.describe_machine()
    harness.warm(*options.folder.rglob("*.jpg"))
    titles = ("seconds", "of which reading", "peak MB", "uncropped", "cropped", "others grouped")
    harness.header("files", "", *titles)
    times, sizes = [], {PART_FILES: options.folder / "00", N_PARTS * PART_FILES: options.folder}
    with tempfile.TemporaryDirectory() as scratch:
        for n_files, folder in sizes.items():
            times.append(ours(folder, n_files, Path(scratch)))
            if options.peer:
                peer(options.peer, folder, n_files, Path(scratch), options.patience)
    print(f"\nTen times the files took {times[1] / times[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
