"""How many edited copies `duplicates` finds, and how many different pictures it groups.

    python benchmarks/copies.py [report|tuning]

The thresholds were set on "tuning". "report" has other photographs and another seed.
"""

import collections
import functools
import json
import sys
import tempfile
from pathlib import Path

import harness  # isort: skip
import data
import numpy as np
import scipy.fft
from PIL import Image
from scipy.sparse.csgraph import connected_components

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.copies import corpus

TILE, MOST_TILES = (320, 240), 200  # From one photograph.
SETS = {"tuning": (1, 500, 20), "report": (2, 1000, 50)}  # Seed, pictures, look-alikes of a kind.
N_NEAR_MISSES = 20  # Pairs of each kind, at the same size and again resized.
PHASH_BITS = 10  # The most by which copies differ: imagededup's default.


def photographs(which):
    """A third of the wallpapers are for tuning, and the rest for the report.

    Some come in several sizes or shades. Only one file of each is used.
    """
    largest = {}
    for path in sorted(data.photographs(), key=lambda path: path.stat().st_size):
        largest[path.parts[4] if "contents" in path.parts else path.stem.split("_by")[0]] = path
    paths = [largest[key] for key in sorted(largest) if not key.startswith("Elephants_")]
    return [path for place, path in enumerate(paths) if (place % 3 == 0) == (which == "tuning")]


def kept(write):
    """The folder that `write(folder, which)` fills, which is kept between runs."""

    @functools.wraps(write)
    def folder_of(which):
        if not (folder := data.FOLDER / f"{write.__name__}-{which}").exists():
            (partial := folder.with_suffix(".part")).mkdir(parents=True, exist_ok=True)
            write(partial, which)
            partial.rename(folder)
        return folder

    return folder_of


@kept
def copies(folder, which):
    seed, n_pictures, n_lookalikes = SETS[which]
    rng, tiles = np.random.default_rng(seed), []
    for path in photographs(which):
        with Image.open(path) as photograph:
            found = list(corpus.tiles(photograph.convert("RGB"), TILE))
        tiles += [found[place] for place in rng.permutation(len(found))[:MOST_TILES]]
    chosen = rng.permutation(len(tiles))[: n_pictures + n_lookalikes]
    corpus.write(folder, [tiles[place] for place in chosen], seed, n_lookalikes)


@kept
def near_misses(folder, which):
    """Each pair has a photograph of its own. The second of a pair is a JPEG of quality 30 to 90."""
    rng = np.random.default_rng(SETS[which][0])
    for number, kind in enumerate(corpus.NEAR_MISSES * 2 * N_NEAR_MISSES):
        with Image.open(copies(which) / f"{number}-original.jpg") as photograph:
            one, other = corpus.near_miss(kind, photograph.convert("RGB"), rng)
        other, size = (corpus.resized(other, rng), "resized") if number % 2 else (other, "same")
        for side, picture, quality in (("a", one, 90), ("b", other, rng.integers(30, 91))):
            path = folder / f"{kind}-{size}-{number}-{side}.jpg"
            path.write_bytes(corpus.jpeg(picture, quality))


def by_streampca(folder):
    """The groups of files' names, with every member whether it is confirmed or not."""
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "store.zarr")
        harness.run(harness.STREAMPCA, "ingest", store, folder, "--size", "64x64")
        lines = harness.run(harness.STREAMPCA, "duplicates", store, "--json").output.splitlines()
    return [[Path(name).name for name in json.loads(line)["names"]] for line in lines]


def discarded(folder):
    """The names of the files that `--discard` lists."""
    with tempfile.TemporaryDirectory() as scratch:
        store, listed = Path(scratch, "store.zarr"), Path(scratch, "copies.txt")
        harness.run(harness.STREAMPCA, "ingest", store, folder, "--size", "64x64")
        harness.run(harness.STREAMPCA, "duplicates", store, "--discard", listed)
        return [Path(line).name for line in listed.read_text().splitlines()]


def by_phash(folder):
    """The lowest 8x8 frequencies of a 32x32 thumbnail, each against their median."""
    paths, bits = sorted(folder.iterdir()), []
    for path in paths:
        with Image.open(path) as picture:
            small = picture.convert("L").resize((32, 32), Image.Resampling.LANCZOS)
        low = scipy.fft.dctn(np.asarray(small, float))[:8, :8].ravel()
        bits.append(np.where(low > np.median(low), 1.0, -1.0))
    distances = (64 - np.array(bits) @ np.array(bits).T) / 2
    groups = collections.defaultdict(list)
    for path, group in zip(paths, connected_components(distances <= PHASH_BITS)[1], strict=True):
        groups[group].append(path.name)
    return [group for group in groups.values() if len(group) > 1]


def picture_of(name):
    return first if (first := name.partition("-")[0]).isdecimal() else name


def share_found(groups, folder, ending):
    place = {name: number for number, group in enumerate(groups) for name in group}
    names = [path.name for path in folder.glob(f"*-{ending}.jpg")]
    found = [place.get(name, -1) == place.get(f"{picture_of(name)}-original.jpg") for name in names]
    return f"{np.mean(found):.1%} of {len(names)}"


def n_mixed(groups):
    """The different pictures that share a group with another."""
    sizes = (len({picture_of(name) for name in group}) for group in groups)
    return sum(size for size in sizes if size > 1)


def n_joined(groups, prefix):
    return sum(name.startswith(prefix) and "-b." in name for group in groups for name in group)


def main(which="report"):
    folder, contestants = copies(which), (by_streampca, by_phash)
    found = [groups(folder) for groups in contestants]
    harness.header(f"the {which} set", "streampca", "pHash")
    for title, ending in (("copies found, uncropped", "copy"), ("cropped by up to 10%", "crop")):
        harness.row(title, *(share_found(groups, folder, ending) for groups in found))
    harness.row("different pictures grouped", *map(n_mixed, found))
    found = [groups(near_misses(which)) for groups in contestants]
    harness.header(f"of {N_NEAR_MISSES} near misses, grouped", "streampca", "pHash")
    for kind in corpus.NEAR_MISSES:
        for size, title in (("same", kind), ("resized", f"{kind}, one resized")):
            harness.row(title, *(n_joined(groups, f"{kind}-{size}-") for groups in found))
    harness.header("--discard", "files listed")
    harness.row("of the copies", len(discarded(folder)))
    harness.row("of the near misses", len(discarded(near_misses(which))))


if __name__ == "__main__":
    main(*sys.argv[1:])
