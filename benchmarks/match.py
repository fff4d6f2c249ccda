"""`match` against FAISS's flat index, from a cold start, and after many small commits.

python benchmarks/match.py [pixels] [subspace] [cold] [commits] [trips]
"""

import harness  # isort: skip

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import data
import numpy as np
from peers import import_faiss
from PIL import Image

import streampca
from streampca.io.disk import DiskStorage

N_NEAREST = 10


def flat_index(rows):
    index = import_faiss().IndexFlatL2(rows.shape[1])
    index.add(rows)
    return index


def cached(store):
    """Bring a store into the page cache, since its rivals start with their data in memory."""
    for path in Path(store).rglob("c.*"):
        path.read_bytes()
    return store


def compare(title, index, floats, match, queries):
    """The time of one query is the mean over many, since some cost far more than others."""
    answers = []
    theirs = harness.seconds(lambda: [index.search(row[None], N_NEAREST) for row in floats[:3]], 1)
    start = time.perf_counter()
    their_distances = index.search(floats, N_NEAREST)[0]
    their_batch = time.perf_counter() - start
    our_batch = harness.seconds(lambda: answers.append(match(queries)), 3)
    ours = harness.seconds(lambda: [match(query) for query in queries[::5]], 1)
    one, their_one = ours / len(queries[::5]), theirs / 3
    harness.header(title, "streampca, ms", "FAISS flat, ms", "ratio")
    harness.row("one query", 1e3 * one, 1e3 * their_one, their_one / one)
    harness.row(
        f"{len(queries):,} queries", 1e3 * our_batch, 1e3 * their_batch, their_batch / our_batch
    )
    # FAISS's batch path rounds in float32, relative to the squared lengths.
    distances = np.array([[m.distance for m in answer.matches] for answer in answers[-1]])
    lengths = np.square(floats, dtype=float).sum(axis=1, keepdims=True) + distances
    apart = (np.abs(distances - their_distances) / lengths).max()
    print(f"\nDistances differ by at most {apart:.1e} of the query's squared length.")


def pixels():
    source, queries = data.crops(100_000, 64), np.load(data.crops(1000, 64, seed=1))
    store = data.store(source, 100)
    index = flat_index(np.load(source, mmap_mode="r").reshape(100_000, -1))
    archive, floats = streampca.open(cached(store)), queries.reshape(1000, -1).astype(np.float32)
    compare(
        "100,000 x 12,288, pixels", index, floats, lambda q: archive.match(q, N_NEAREST), queries
    )


def subspace():
    source = data.crops(1_000_000, 32, color=False)
    queries = np.load(data.crops(1000, 32, color=False, seed=1))
    archive = streampca.open(data.store(source, 100), memory="2GB")
    model, rows = archive.model, np.load(source, mmap_mode="r")
    codes = [
        model.project(rows[i : i + 50_000]).astype(np.float32) for i in range(0, 10**6, 50_000)
    ]
    compare(
        "1,000,000 x 100, subspace",
        flat_index(np.concatenate(codes)),
        model.project(queries).astype(np.float32),
        lambda q: archive.match(q, N_NEAREST, space="subspace"),
        queries,
    )


def cold():
    store = cached(data.store(data.crops(100_000, 64), 100))
    ours, floors = [], []
    with tempfile.TemporaryDirectory() as folder:
        # Both sides run from bytecode, as installed packages do. The first run writes it.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = folder
        for query in np.load(data.crops(1000, 64, seed=1))[25::50]:
            Image.fromarray(query).save(f"{folder}/query.png")
            ours.append(harness.run(harness.STREAMPCA, "match", store, f"{folder}/query.png"))
            floors.append(harness.run(sys.executable, "-c", "import numpy").seconds)
    del os.environ["PYTHONPYCACHEPREFIX"]
    seconds, floor = np.median([run.seconds for run in ours]), np.median(floors)
    harness.header("a whole process", "match, ms", "import numpy, ms", "ratio", "peak MB")
    peak_mb = max(run.peak_mb for run in ours)
    harness.row("100,000 x 12,288", 1e3 * seconds, 1e3 * floor, seconds / floor, peak_mb)


def commits():
    source, extra = data.crops(50_000, 32), np.load(data.crops(1000, 32, seed=2))
    fresh, fed = data.FOLDER / "commits-fresh.zarr", data.FOLDER / "commits-fed.zarr"
    for store, batches in ((fresh, [extra]), (fed, np.split(extra, len(extra)))):
        if not store.exists():
            partial = shutil.copytree(data.store(source, 100), f"{store}.{os.getpid()}")
            with streampca.open(partial) as archive:
                for batch in batches:
                    archive.ingest(batch)
                archive.update()
            os.rename(partial, store)
    queries = np.load(data.crops(1000, 32, seed=1))[::25]

    def open_and_match(store):
        cached(store)
        calls = harness.seconds(
            lambda: [streampca.open(store).match(query) for query in queries], 3
        )
        return 1e3 * calls / len(queries)

    one, many = open_and_match(fresh), open_and_match(fed)
    harness.header("open and match", "one commit, ms", "1,000 commits, ms", "ratio")
    harness.row("50,000 + 1,000 x 3,072", one, many, many / one)


class CountingStorage(DiskStorage):
    """A disk that is read as an object store would be, 512 requests at a time."""

    remote, n_trips = True, 0

    def read_many(self, spans):
        self.n_trips += -(-len(spans) // 512)
        return super().read_many(spans)


def trips():
    """An upper limit: requests that two threads make side by side are counted one after another."""
    store, counts = data.store(data.crops(100_000, 64), 100), []
    for query in np.load(data.crops(1000, 64, seed=1))[::10]:
        archive = streampca.Archive(store)
        archive.store.storage = storage = CountingStorage(str(store))
        archive.match(query)
        counts.append(storage.n_trips)
    harness.header("round trips from a cold start", "median", "95th percentile", "most")
    harness.row("100,000 x 12,288", *np.percentile(counts, [50, 95, 100]).tolist())


if __name__ == "__main__":
    harness.describe_machine()
    parts = {part.__name__: part for part in (pixels, subspace, cold, commits, trips)}
    for name in sys.argv[1:] or parts:
        parts[name]()
