"""A fit with its codes, against the peers, as whole processes.

python benchmarks/fit.py [CASE[=SETTING,...]]...
Ours reads its store and commits the model and the codes. Peers load a `.npy`, and save theirs.
"""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import harness  # isort: skip

import data
import numpy as np
import oracle

import streampca

RANDOMIZED = "sklearn sklearn:randomized:200:2"
COVARIANCE = "sklearn:covariance_eigh faiss"
# name: (arguments of data.crops or a function that gives the path, k, the peers' settings)
CASES = {
    "main": (
        (100_000, 64),
        100,
        "sklearn sklearn:randomized:200:2 fbpca:200:2 torch:200:2 "
        "sklearn:randomized:150:3 daskml:1 incremental:300",
    ),
    "tiny": (
        (400, 101, False),
        100,
        "sklearn sklearn:full sklearn:arpack fbpca:200:2 torch:200:2 faiss",
    ),
    "fashion": (None, 100, f"sklearn fbpca:200:2 {COVARIANCE}"),
    "small": ((50_000, 32), 100, f"{RANDOMIZED} fbpca:200:2 torch:200:2 {COVARIANCE}"),
    "small-k500": ((50_000, 32), 500, f"sklearn sklearn:randomized:800:2 {COVARIANCE}"),
    "uint16-k10": (
        (30_000, 48, True, 1, "uint16"),
        10,
        "sklearn sklearn:randomized:40:1 torch:40:1",
    ),
    "float32": ((20_000, 56, True, 2, "float32"), 100, f"{RANDOMIZED} torch:200:2"),
    "wide": ((10_000, 128), 100, f"{RANDOMIZED} torch:200:2"),
    "widest": ((2000, 256), 100, f"{RANDOMIZED} sklearn:randomized:200:3"),
    "movie": (
        partial(data.movie, 3000, 512),
        100,
        "sklearn sklearn:randomized:150:3 sklearn:randomized:150:4 sklearn:randomized:200:3",
    ),
    "movie-k20": (
        partial(data.movie, 3000, 512),
        20,
        "sklearn sklearn:randomized:50:2 sklearn:randomized:50:3",
    ),
    # No profile was taken of these three.
    "film": (
        partial(data.movie, 1500, 600, "Megamind", 200),
        50,
        "sklearn sklearn:randomized:100:2 sklearn:randomized:100:3",
    ),
    "dim": (
        partial(data.movie, 1200, 400, "tree", 5),
        40,
        "sklearn sklearn:randomized:200:4 sklearn:randomized:120:7 faiss",
    ),
    "deep": (
        (1500, 200, True, 3, "float32"),
        60,
        "sklearn sklearn:randomized:120:2 sklearn:randomized:120:3",
    ),
    "tall": ((5_000_000, 16, False), 10, f"sklearn {COVARIANCE}"),
}


def source_of(arguments):
    if callable(arguments):
        return arguments()
    if arguments is not None:
        names = ("n_images", "side", "color", "seed", "dtype")
        return data.crops(**dict(zip(names, arguments, strict=False)))
    if not (path := data.FOLDER / "fashion.npy").exists():
        data.FOLDER.mkdir(parents=True, exist_ok=True)
        np.save(path, data.fashion()[0])
    return path


def ours(source, k, folder, *options, program=(harness.STREAMPCA,)):
    """A fit of a store that has no model yet."""
    store = folder / "store.zarr"
    shutil.rmtree(store, ignore_errors=True)
    shutil.copytree(data.store(source), store, copy_function=lambda a, b: Path(b).hardlink_to(a))
    harness.warm(*store.rglob("c.*"))
    run = harness.run(*program, "fit", store, "-k", k, *options)
    model = streampca.open(store).model
    return run, model.components, model.explained_variance


def peer(setting, source, k, folder):
    command = (
        sys.executable,
        Path(__file__).with_name("peers.py"),
        setting,
        source,
        k,
        folder / "out.npz",
    )
    harness.warm(source)
    run = harness.run(*command)
    with np.load(folder / "out.npz") as saved:
        return run, saved["components"], saved["variances"]


def in_turns(contestants):
    """Each one's median run. They take turns, as the machine's speed drifts.

    There are 3 rounds, or 9 where ours takes under half a second. A peer drops out after the first
    if it took over twice as long as the fastest, unless it is scikit-learn at its defaults.
    """
    runs = {name: [contest()] for name, contest in contestants.items()}
    first = {name: found[0][0].seconds for name, found in runs.items()}
    fastest = min((s for name, s in first.items() if "streampca" not in name), default=np.inf)
    for _ in range(8 if first["streampca"] < 0.5 else 2):
        for name, contest in contestants.items():
            if name in ("streampca", "sklearn") or first[name] < 2 * fastest:
                runs[name].append(contest())
    return {
        name: sorted(found, key=lambda one: one[0])[len(found) // 2] for name, found in runs.items()
    }


def compare(name, settings, folder):
    arguments, k, usual = CASES[name]
    source = source_of(arguments)
    images, exact = np.load(source, mmap_mode="r"), oracle.cached_truth(source)
    title = f"{len(images):,} x {images[0].size:,} {images.dtype}, k = {k}"
    harness.header(title, "seconds", "times ours", "peak MB", "excess error", "variance error")
    contestants = {"streampca": partial(ours, source, k, folder)}
    if name == "main":
        contestants["streampca --memory 512MB"] = partial(
            ours, source, k, folder, "--memory", "512MB"
        )
    for setting in usual.split() if settings is None else settings:
        contestants[setting] = partial(peer, setting, source, k, folder)
    found = in_turns(contestants)
    for setting, (run, components, variances) in found.items():
        excess, variance = oracle.errors(images, exact, components, variances)
        ratio = run.seconds / found["streampca"][0].seconds
        harness.row(setting, run.seconds, ratio, run.peak_mb, f"{excess:.1e}", f"{variance:.2%}")


if __name__ == "__main__":
    harness.describe_machine()
    data.FOLDER.mkdir(parents=True, exist_ok=True)
    for word in sys.argv[1:] or CASES:
        case, equals, chosen = word.partition("=")
        with tempfile.TemporaryDirectory(dir=data.FOLDER) as scratch:
            compare(case, list(filter(None, chosen.split(","))) if equals else None, Path(scratch))
