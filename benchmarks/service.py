"""The service against the Python call, under load, and on a million images.

    python benchmarks/service.py [latency] [load] [million] [--seconds 60]

`load` checks every answer against brute force on the images of the version that the reply names.
"""

import harness  # isort: skip

import argparse
import contextlib
import http.client
import io
import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import data
import numpy as np
import psutil
from PIL import Image

import streampca

N_IMAGES, SIDE, K, N_MATCHES, N_CLIENTS, N_QUERIES = 100_000, 64, 100, 5, 16, 200
BATCH_IMAGES, PAUSE_S = 200, 1.0
HEADERS = {"Content-Type": "multipart/form-data; boundary=streampca-benchmark"}


@contextlib.contextmanager
def serving(store, *options):
    """The port and the process of `streampca serve`."""
    command = [harness.STREAMPCA, "serve", store, "--port", "0", "--json", *options]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield urlsplit(json.loads(process.stdout.readline())["url"]).port, process
        finally:
            process.terminate()


def png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


def post(connection, file, route=f"match?n={N_MATCHES}"):
    """The status and the reply of a query."""
    head = b'Content-Disposition: form-data; name="image"; filename="query.png"'
    body = b"--streampca-benchmark\r\n%b\r\n\r\n%b\r\n--streampca-benchmark--\r\n" % (head, file)
    connection.request("POST", f"/api/{route}", body, HEADERS)
    reply = connection.getresponse()
    return reply.status, json.loads(reply.read())


def timed(call, *arguments):
    """The milliseconds that a call takes, and its result."""
    start = time.perf_counter()
    result = call(*arguments)
    return 1000 * (time.perf_counter() - start), result


def unseen_queries():
    return np.load(data.crops(1000, SIDE, seed=1))[:: 1000 // N_QUERIES]


def latency(store, _seconds):
    archive, queries = streampca.open(store), unseen_queries()
    files = [png(query) for query in queries]
    with serving(store) as (port, _):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        contestants = {
            "Python, from an array": lambda i: archive.match(queries[i], N_MATCHES),
            "Python, from the PNG": lambda i: archive.match(files[i], N_MATCHES),
            "HTTP, from the PNG": lambda i: post(connection, files[i]),
        }
        times = {name: [] for name in contestants}
        for _ in range(4):  # The first round warms up.
            for name, call in contestants.items():
                times[name] += [timed(call, i)[0] for i in range(N_QUERIES)]
    medians = {name: statistics.median(ms[N_QUERIES:]) for name, ms in times.items()}
    harness.header("exact match", "median ms", "HTTP takes more, ms")
    for name, median in medians.items():
        harness.row(name, median, medians["HTTP, from the PNG"] - median)


def squared_distances(queries, images):
    """Exact: float64 holds every sum of these integers."""
    a = queries.reshape(len(queries), -1).astype(np.float64)
    blocks = []
    for first in range(0, len(images), 2000):
        b = images[first : first + 2000].reshape(-1, a.shape[1]).astype(np.float64)
        blocks.append(np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * a @ b.T)
    return np.concatenate(blocks, axis=1)


def arrivals(number):
    """New images, some so near a query that they change its answer."""
    rng = np.random.default_rng(number)
    images = np.load(data.crops(20_000, SIDE, seed=0), mmap_mode="r")
    batch = images[np.sort(rng.choice(len(images), BATCH_IMAGES))].transpose(0, 2, 1, 3).copy()
    batch[:20] = rng.choice(unseen_queries(), 20) ^ rng.integers(0, 4, batch[:20].shape, np.uint8)
    return batch


def write(store, folder, stop):
    archive = streampca.open(store)
    for number in range(10**6):
        np.save(path := Path(folder, f"{number:06}.npy"), arrivals(number))
        archive.ingest(path)
        archive.update()
        if stop.wait(PAUSE_S):
            return


def ask(port, files, seed, until):
    """(query, milliseconds, status, reply) of requests made back to back."""
    connection, rng = http.client.HTTPConnection("127.0.0.1", port), np.random.default_rng(seed)
    results = []
    while time.monotonic() < until:
        query = rng.integers(len(files))
        ms, reply = timed(post, connection, files[query])
        results.append((query, ms, *reply))
    return results


def count_wrong(results, store, sources):
    stacks = [np.load(path, mmap_mode="r") for path in sources]
    squares = np.concatenate([squared_distances(unseen_queries(), s) for s in stacks], axis=1)
    names = [
        f"{p}#{i}" for p, stack in zip(sources, stacks, strict=True) for i in range(len(stack))
    ]
    counts = {v.version: v.summary["n_images"] for v in streampca.open(store).history()}
    order = np.argsort(squares, axis=1, kind="stable")[:, : N_MATCHES + len(names) - N_IMAGES]
    n_wrong = 0
    for query, _, status, reply in results:
        if status == 200:
            best = order[query][order[query] < counts[reply["version"]]][:N_MATCHES]
            found = [(match["name"], match["distance"]) for match in reply["matches"]]
            n_wrong += found != [(names[i], squares[query, i]) for i in best]
    return n_wrong


def load(store, seconds):
    files, context = (
        [png(query) for query in unseen_queries()],
        multiprocessing.get_context("spawn"),
    )
    data.crops(20_000, SIDE, seed=0)
    with tempfile.TemporaryDirectory(dir=data.FOLDER) as folder:
        # A store never changes a file in place, so links are as good as a copy.
        copy = shutil.copytree(store, Path(folder, "store.zarr"), copy_function=os.link)
        writer = context.Process(target=write, args=(copy, folder, stop := context.Event()))
        with serving(copy) as (port, server), ThreadPoolExecutor(N_CLIENTS) as pool:
            ask(port, files, 0, time.monotonic() + 2)
            writer.start()
            until = time.monotonic() + seconds
            clients = [pool.submit(ask, port, files, seed, until) for seed in range(N_CLIENTS)]
            sizes_mb = []
            while time.monotonic() < until:
                sizes_mb.append(server.memory_info().rss / 1e6)
                time.sleep(0.25)
            stop.set()
            results = [result for client in clients for result in client.result()]
        writer.join()
        assert writer.exitcode == 0
        sources = [data.crops(N_IMAGES, SIDE), *sorted(Path(folder).glob("*.npy"))]
        n_wrong = count_wrong(results, copy, [path.resolve() for path in sources])
    times = [ms for _, ms, _, _ in results]
    harness.header(f"{N_CLIENTS} clients for {seconds:g} s, beside ingests and updates", "")
    harness.row("requests a second", len(results) / seconds)
    harness.row("median ms", statistics.median(times))
    harness.row("99th percentile ms", float(np.percentile(times, 99)))
    harness.row("errors", sum(status != 200 for _, _, status, _ in results))
    harness.row("wrong answers", n_wrong)
    harness.row("versions seen", len({reply.get("version") for *_, reply in results}))
    sixths = (f"{part.max():.0f}" for part in np.array_split(np.array(sizes_mb), 6))
    harness.row("the server's peak MB in each sixth", ", ".join(sixths))


def million(_store, _seconds):
    """The requests that the page makes, on a million 32x32 grey crops."""
    for memory in ("1GB", "2GB"):
        browse(data.store(data.crops(1_000_000, 32, color=False), K), memory)


def browse(store, memory):
    with serving(store, "--memory", memory) as (port, _):
        connection = http.client.HTTPConnection("127.0.0.1", port)

        def fetch(method, url):
            while True:
                connection.request(method, url)
                reply = connection.getresponse()
                body = reply.read()
                if reply.status != 202:
                    assert reply.status == 200, body
                    return body

        image = json.loads(fetch("GET", "/api/images?start=500000&n=1"))["images"][0]["id"]
        harness.header(f"1,000,000 images, --memory {memory}", "first ms", "then, median ms")
        for title, method, url in (
            ("match", "POST", f"/api/match?n=12&stored={image}"),
            ("thumbnail", "GET", f"/api/images/{image}/thumbnail"),
            ("scatter", "GET", "/api/scatter"),
            ("scatter, zoomed", "GET", "/api/scatter?box=0&box=0&box=500&box=200"),
            ("outliers", "GET", "/api/outliers"),
        ):
            first, *rest = (timed(fetch, method, url)[0] for _ in range(8))
            harness.row(title, first, statistics.median(rest))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, load, million)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts), default=list(parts))
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    harness.describe_machine()
    for name in arguments.parts:
        parts[name](data.store(data.crops(N_IMAGES, SIDE), K), arguments.seconds)
