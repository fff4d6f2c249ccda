"""Updates and the estimator against scikit-learn, inside one process.

python benchmarks/update.py [rate] [size] [estimator]
"""

import sys
import tempfile
import time
from pathlib import Path

import harness  # isort: skip

import data
import numpy as np
import oracle
from sklearn.decomposition import PCA, IncrementalPCA

import streampca


def timed(call, *arguments):
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def rate(folder):
    """Ours includes storing the images, their codes and the model, durably."""
    harness.header("images a second, k = 100", "D", "batch", "rate", "times the best partial_fit")
    for side in (32, 64):
        images = np.load(data.crops(50_000 if side == 32 else 100_000, side), mmap_mode="r")
        images = images[np.random.default_rng(0).permutation(len(images))[:48_000]]
        rows, best = images.reshape(len(images), -1), 0
        for size in (100, 200, 300, 600):
            pca = IncrementalPCA(100, copy=False).partial_fit(rows[:size].astype(np.float32))
            batches = np.split(rows[size : 5 * size].astype(np.float32), 4)
            speed = size / np.median([timed(pca.partial_fit, batch)[0] for batch in batches])
            harness.row("IncrementalPCA.partial_fit", rows.shape[1], size, speed, "")
            best = max(best, speed)
        archive = streampca.open(folder / f"{side}.zarr", create=True)
        archive.index(images[:30_000], 100)
        for size, start in ((1000, 30_000), (5000, 33_000)):
            batches = np.split(images[start : start + 3 * size], 3)
            speed = size / np.median([timed(archive.index, batch)[0] for batch in batches])
            harness.row("streampca ingest and update", rows.shape[1], size, speed, speed / best)


def size(folder):
    harness.header("adding 1,000 crops of 32x32 to", "seconds", "times the first")
    new, first = np.load(data.crops(5000, 32, color=False, seed=5)), None
    np.random.default_rng(0).shuffle(new)
    for n_images in (100_000, 1_000_000):
        archive = streampca.open(folder / f"{n_images}.zarr", create=True)
        archive.index(data.crops(n_images, 32, color=False), 100)
        seconds = np.median([timed(archive.index, batch)[0] for batch in np.split(new, 5)])
        first = first or seconds
        harness.row(f"{n_images:,}", seconds, seconds / first)


def estimator(_):
    harness.header(
        "fit of float32 in memory, k = 100",
        "shape",
        "seconds",
        "times ours",
        "excess error",
        "variance error",
    )
    for arguments in ((50_000, 32), (20_000, 64)):
        path, ours = data.crops(*arguments), None
        x = np.load(path).reshape(arguments[0], -1).astype(np.float32)
        streampca.StreamPCA(2).fit(x[:20_000])  # Imports what a fit needs.
        for pca in (streampca.StreamPCA(100), PCA(100, random_state=0)):
            seconds = timed(pca.fit, x)[0]
            ours = ours or seconds
            excess, variance = oracle.errors(
                x, oracle.cached_truth(path), pca.components_, pca.explained_variance_
            )
            harness.row(
                type(pca).__name__,
                x.shape,
                seconds,
                seconds / ours,
                f"{excess:.1e}",
                f"{variance:.2%}",
            )


if __name__ == "__main__":
    harness.describe_machine()
    for name in sys.argv[1:] or ("rate", "size", "estimator"):
        with tempfile.TemporaryDirectory(dir=data.FOLDER) as scratch:
            globals()[name](Path(scratch))
