"""`classify` against scikit-learn, and `duplicates` against FAISS and against its own size.

python benchmarks/recognition.py [classify] [duplicates] [scaling] [tight]
"""

import harness  # isort: skip

import json
import sys
import time

import data
import numpy as np
from match import cached, flat_index

import streampca

N_COPIES = 1000
THRESHOLD = 10  # 4% of the range of 8-bit pixels.
FAISS_QUERIES = 2000  # Its time is in proportion to the queries, so it is scaled up from these.


def classify():
    from sklearn.neighbors import KNeighborsClassifier

    (train, labels), (test, truth) = data.fashion("train"), data.fashion("t10k")
    archive = streampca.open(data.FOLDER / "fashion-labelled.zarr", create=True)
    if not archive.info().n_components:
        archive.ingest(train, labels=labels)
        archive.fit(100)
    peer = KNeighborsClassifier(1, algorithm="brute")
    peer.fit(train.reshape(len(train), -1).astype(np.float32), labels)
    floats = test.reshape(len(test), -1).astype(np.float32)

    def ours(**options):
        opened = streampca.open(archive.store.name)  # Nothing is carried over between runs.
        return [int(verdict.label) for verdict in opened.classify(test, **options)]

    harness.header("10,000 Fashion-MNIST images", "seconds", "accuracy", "ratio")
    peer_seconds = None
    for title, call in (
        ("scikit-learn, brute force", lambda: peer.predict(floats)),
        ("streampca, pixels", ours),
        ("streampca, 100 components", lambda: ours(space="subspace")),
    ):
        accuracy, seconds = np.mean(call() == truth), harness.seconds(call, 1)
        peer_seconds = peer_seconds or seconds
        harness.row(title, seconds, f"{accuracy:.2%}", peer_seconds / seconds)


def with_copies(n_images):
    """Grey 32x32 crops, of which the last N_COPIES are noisy copies of evenly spaced others."""
    path = data.FOLDER / f"copies-{n_images}.npy"
    if not path.exists():
        crops = np.load(data.crops(n_images, 32, color=False))
        noise = np.random.default_rng(0).normal(0, 3, (N_COPIES, 32, 32))
        crops[-N_COPIES:] = (crops[originals(n_images)] + noise).clip(0, 255).round()
        np.save(path, crops)
    return path


def originals(n_images):
    return np.arange(N_COPIES) * ((n_images - N_COPIES) // N_COPIES)


def find(n_images, repeats, threshold, *options):
    """A whole process of `duplicates --threshold`: its run, and the copies found."""
    options = ("--threshold", str(threshold), *options)
    store = cached(data.store(with_copies(n_images), 100))
    run = harness.run(harness.STREAMPCA, "duplicates", store, "--json", *options, repeats=repeats)
    groups, numbers = [json.loads(line) for line in run.output.splitlines()], np.arange(n_images)
    for group in groups:
        rows = [int(name.rpartition("#")[2]) for name in group["names"]]
        numbers[rows] = rows[0]
    return run, (numbers[-N_COPIES:] == numbers[originals(n_images)]).sum()


def duplicates():
    run, n_found = find(100_000, 3, THRESHOLD)
    rows = np.load(with_copies(100_000)).reshape(100_000, -1).astype(np.float32)
    index, queries = flat_index(rows), rows[:: len(rows) // FAISS_QUERIES].copy()
    start = time.perf_counter()
    index.range_search(queries, THRESHOLD**2 * rows.shape[1])
    theirs = (time.perf_counter() - start) * len(rows) / len(queries)
    harness.header("duplicates", "streampca, s", "FAISS range search, s", "ratio", "copies found")
    harness.row("100,000 x 1,024", run.seconds, theirs, theirs / run.seconds, n_found)


def scaling(threshold=THRESHOLD):
    harness.header(
        f"--threshold {threshold}", "seconds", "peak MB", "copies found", "against 100,000"
    )
    first = None
    for n_images, repeats in ((100_000, 3), (1_000_000, 3)):
        run, n_found = find(n_images, repeats, threshold, "--memory", "512MB")
        first = first or run.seconds
        harness.row(f"{n_images:,} x 1,024", run.seconds, run.peak_mb, n_found, run.seconds / first)


def tight():
    """The lowest whole threshold that finds every copy."""
    scaling(4)


if __name__ == "__main__":
    harness.describe_machine()
    parts = {part.__name__: part for part in (classify, duplicates, scaling, tight)}
    for name in sys.argv[1:] or parts:
        parts[name]()
