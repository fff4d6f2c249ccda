"""What grows with a store, and what does not.

    python benchmarks/scale.py growth|billion|commits

`growth` measures a cluster's client and traffic at 1x and 10x the images. `billion` gives a store
the commit of a billion images, without their pixels, and times all that the client does with it.
`commits` compares a store after 1,000 one-image updates with a fresh one.
"""

import harness  # isort: skip

import contextlib
import operator
import pickle
import socket
import sys
import tempfile
import threading
from pathlib import Path

import data
import numpy as np
import psutil
from cluster import HOST, K, local_cluster, once
from distributed import Client

import streampca
from streampca.io.storage import new_name
from streampca.pca.datasets import split
from streampca.runtime.compute import Job
from streampca.store.datasets import StoredRange

BILLION = 10**9


class Relay:
    """A TCP relay that counts the bytes that go each way."""

    def __init__(self, upstream):
        listener = socket.create_server((HOST, 0))
        self.port, self.sent, self.received = listener.getsockname()[1], [], []
        threading.Thread(target=self._accept, args=(listener, upstream), daemon=True).start()

    def _accept(self, listener, upstream):
        while True:
            client, server = listener.accept()[0], socket.create_connection((HOST, upstream))
            for way in ((client, server, self.sent), (server, client, self.received)):
                threading.Thread(target=self._copy, args=way, daemon=True).start()

    def _copy(self, source, sink, counts):
        with contextlib.suppress(OSError):
            while chunk := source.recv(1 << 20):
                counts.append(len(chunk))
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)


def _counters(client, relay):
    """Tasks, then bytes: to the scheduler, back from it, between workers, and read by workers."""
    each = client.run(
        lambda dask_worker: (
            dask_worker.state.executed_count,
            dask_worker.transfer_outgoing_bytes_total,
            psutil.Process().io_counters().read_chars,
        )
    )
    n_tasks, between, read = np.sum(list(each.values()), axis=0)
    return np.array([n_tasks, sum(relay.sent), sum(relay.received), between, read])


def growth(folder):
    columns = ("graphs sent, MB", "results, MB", "between workers, MB", "workers read, MB")
    harness.header("command", "images", "client peak, MB", "tasks", *columns)
    with local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        relay = Relay(cluster.scheduler.port)
        address = f"tcp://{HOST}:{relay.port}"
        np.save(query := folder / "query.npy", np.load(data.crops(1000, 64, seed=1))[500])
        with streampca.Archive(folder / "warm", scheduler=address) as archive:
            archive.index(data.crops(1000, 64, seed=1))
        for n_images in (10_000, 100_000):
            given = {"ingest": [data.crops(n_images, 64)], "fit": ["-k", K], "match": [query]}
            for command, arguments in given.items():
                before, store = _counters(client, relay), folder / str(n_images)
                run = harness.run(
                    harness.STREAMPCA, command, store, *arguments, "--scheduler", address
                )
                n_tasks, *moved = _counters(client, relay) - before
                harness.row(command, f"{n_images:,}", run.peak_mb, n_tasks, *np.divide(moved, 1e6))


def _inflated(commit, n_segments):
    """The commit as it would be with a billion images. Its segments' arrays do not exist."""
    n_rows, (like, *_) = BILLION // n_segments, commit.segments

    def ref(old):
        path = f"{old.path.partition('/')[0]}/{new_name()}"
        return old._replace(path=path, shape=(n_rows, *old.shape[1:]))

    segments = tuple(
        like._replace(
            start=number * n_rows,
            first=(f"s3://photos/shards/{number:06}-00.tar", -1),
            last=(f"s3://photos/shards/{number:06}-99.tar", -1),
            **{name: ref(getattr(like, name)) for name in ("images", "rows", "strings", "codes")},
        )
        for number in range(n_segments)
    )
    return {"segments": segments, "model": commit.model._replace(stop=segments[-1].stop)}


def _client_costs(store, n_segments, address):
    archive, images = streampca.Archive(store, workers=2), np.load(data.crops(1000, 64, seed=1))
    archive.index(images, K)
    archive.store.commit("inflate", lambda change: change.set(**_inflated(change.base, n_segments)))
    snapshot = archive.snapshot()
    jobs = [Job(part, 1) for part in split(StoredRange(snapshot, 0, snapshot.commit.n_rows), 4096)]
    on_cluster = streampca.open(store, scheduler=address).compute
    empty_pass = ("", lambda _, part: part.n_images, jobs, operator.add, int)
    # Enough commits for old versions to expire.
    ingests = [once(lambda n=n: archive.ingest(images[n : n + 2])) for n in range(32)]
    return {
        "a commit, MB": len(snapshot.commit.to_bytes()) / 1e6,
        "the log, MB": sum(path.stat().st_size for path in store.glob("log/*")) / 1e6,
        "`info` as a process, s": harness.run(harness.STREAMPCA, "info", store).seconds,
        "`info`'s peak, MB": harness.run(harness.STREAMPCA, "info", store).peak_mb,
        "a small ingest with its commit (mean), s": float(np.mean(ingests)),
        "one pass's 4,096 tasks, MB": sum(len(pickle.dumps(job)) for job in jobs) / 1e6,
        "scheduling that pass with no work in it, s": once(lambda: on_cluster.reduce(*empty_pass)),
    }


def billion(folder, *counts):
    counts = [int(count) for count in counts] or [
        3_000
    ]  # Ingest's largest segments make this many.
    with local_cluster(2) as cluster:
        address = cluster.scheduler_address
        costs = [_client_costs(folder / str(count), count, address) for count in counts]
    harness.header("a billion 64x64x3 images", *(f"in {count:,} segments" for count in counts))
    for name in costs[0]:
        harness.row(name, *(one[name] for one in costs))


def commits(folder):
    images = np.load(data.crops(21_000, 32))
    queries = images[::1000] // 2 + 60
    fed, fresh = streampca.Archive(folder / "fed"), streampca.Archive(folder / "fresh")
    fresh.index(images, K)
    fed.index(np.delete(images, np.s_[::21], axis=0), K)
    for image in images[::21]:
        fed.index(image[None])
    harness.header("store", "commits", "segments", "MB", "open and match, ms", "warm match, ms")
    for archive in (fresh, fed):
        path, commit = Path(archive.store.name), archive.snapshot().commit
        calls = (
            lambda p=path: [streampca.open(p).match(query, 10) for query in queries],
            lambda a=archive: [a.match(query, 10) for query in queries],
        )
        size_mb = sum(file.stat().st_blocks * 512 for file in path.rglob("*")) / 1e6
        times_ms = [harness.seconds(call) * 1000 / len(queries) for call in calls]
        harness.row(path.name, commit.version, len(commit.segments), size_mb, *times_ms)


if __name__ == "__main__":
    harness.describe_machine()
    data.FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=data.FOLDER) as scratch:
        benchmark = {"growth": growth, "billion": billion, "commits": commits}[sys.argv[1]]
        benchmark(Path(scratch), *sys.argv[2:])
