"""A cluster against threads, S3 with and without latency, and the cost of compression.

    python benchmarks/cluster.py workers|s3|compression [N_IMAGES]

`s3` uses a stand-in server that answers from memory. General servers spend so much of the same
cores on each request that they hide the latency, and flatter the result.
"""

import harness  # isort: skip

import contextlib
import multiprocessing
import os
import re
import sys
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import data
import numpy as np

import streampca

sys.path.append(str(Path(__file__).parents[1]))
from tests.io.s3 import HOST, Exchange, round_trips

K = 100


def once(call):
    began_s = time.perf_counter()
    call()
    return time.perf_counter() - began_s


class _Bucket(BaseHTTPRequestHandler):
    """Just the S3 calls that a store makes, for one writer."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def answer(self):
        began_s, url = time.monotonic(), urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(self.server.delay_s.value)
        status, reply = self._outcome(
            url.path.removeprefix("/bench/"), dict(parse_qsl(url.query)), body
        )
        self.send_response_only(status)
        self.send_header("Content-Length", len(reply))
        self.end_headers()
        self.server.log.put(Exchange(self.command, url.path, began_s, time.monotonic(), len(reply)))
        self.wfile.write(b"" if self.command == "HEAD" else reply)

    do_GET = do_HEAD = do_PUT = do_DELETE = answer

    def _outcome(self, key, query, body):
        objects = self.server.objects
        if "prefix" in query:
            return 200, self._listing(query["prefix"], query.get("delimiter"))
        if self.command == "PUT" and "If-None-Match" in self.headers and key in objects:
            return 412, b"<Error><Code>PreconditionFailed</Code></Error>"
        if self.command == "PUT":
            objects[key] = memoryview(body)
            return 200, b""
        if key not in objects:
            return 404, b"<Error><Code>NoSuchKey</Code></Error>"
        if self.command == "DELETE":
            del objects[key]
            return 204, b""
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return 206, objects[key][int(span[1]) : int(span[2]) + 1]
        return 200, objects[key]

    def _listing(self, prefix, delimiter):
        entries = set()
        for key, value in list(self.server.objects.items()):
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            if key.startswith(prefix) and delimiter and slash:
                entries.add(f"<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>")
            elif key.startswith(prefix):
                entries.add(f"<Contents><Key>{key}</Key><Size>{len(value)}</Size></Contents>")
        found = f"<KeyCount>{len(entries)}</KeyCount>{''.join(sorted(entries))}"
        return f"<ListBucketResult>{found}</ListBucketResult>".encode()


class Server(ThreadingHTTPServer):
    """It answers in a process of its own."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__((HOST, 0), _Bucket)
        context = multiprocessing.get_context("fork")
        self.objects, self.delay_s, self.log = {}, context.RawValue("d"), context.Queue()
        context.Process(target=self.serve_forever, daemon=True).start()

    def archive(self, **options):
        keys = {
            "endpoint_url": f"http://{HOST}:{self.server_port}",
            "key": "dummy",
            "secret": "dummy",
        }
        return streampca.Archive("s3://bench/store", storage_options=keys, **options)

    def exchanges(self):
        """Those since the last call."""
        time.sleep(0.2)
        return [self.log.get() for _ in range(self.log.qsize())]


def local_cluster(n_workers):
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host=HOST,
        dashboard_address=f"{HOST}:0",
        scheduler_kwargs={"dashboard": False},
        env={"OPENBLAS_NUM_THREADS": "1"},
    )


def workers(source, folder):
    """The better of two fits with their codes. The same seed makes each start from nothing."""
    streampca.Archive(folder / "store").ingest(source)
    np.save(few := folder / "few.npy", _queries())
    times = {}
    for name, count in {"2 threads": 0, "2 workers": 2, "1 worker": 1}.items():
        with local_cluster(count) if count else contextlib.nullcontext() as cluster:
            options = {"scheduler": cluster and cluster.scheduler_address, "workers": 2}
            with streampca.Archive(folder / name, **options) as warming:
                warming.index(few)
            with streampca.open(folder / "store", **options) as archive:
                times[name] = min(once(lambda a=archive: a.fit(K)) for _ in range(2))
    harness.header("fit", "seconds", "speed against 1 worker", "time against threads")
    for name, seconds in times.items():
        harness.row(name, seconds, times["1 worker"] / seconds, seconds / times["2 threads"])


def s3(source, _):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    server, times = Server(), []
    server.archive().index(source, K)
    harness.header("fit on S3", "seconds", "share of the speed", "requests", "MB read")
    for delay_ms in (0, 20):
        server.delay_s.value = delay_ms / 1000
        server.exchanges()
        times.append(once(lambda: server.archive().fit(K)))
        traffic = _traffic(server.exchanges())
        harness.row(f"{delay_ms} ms added", times[-1], times[0] / times[-1], *traffic)
    harness.header("one match, with nothing cached", "round trips", "requests", "MB read")
    server.delay_s.value = 0.5  # Above the time that sending one batch of requests takes.
    for number, query in enumerate(_queries()[100::400]):
        server.archive().match(query, 10)
        exchanges = server.exchanges()
        harness.row(f"query {number}", round_trips(exchanges), *_traffic(exchanges))


def _traffic(exchanges):
    return len(exchanges), sum(one.n_bytes for one in exchanges) / 1e6


def _queries():
    return np.load(data.crops(1000, 64, seed=1))


def compression(source, folder):
    harness.header("store", "MB", "ingest, s", "fit, s", "one match, ms", "1,000 matches, s")
    queries = _queries()
    for name in ("plain", "compressed"):
        archive = streampca.Archive(folder / name)
        ingest_s = once(lambda a=archive, n=name: a.ingest(source, compress=n == "compressed"))
        harness.row(
            name,
            sum(path.stat().st_size for path in folder.glob(f"{name}/images/*/*")) / 1e6,
            ingest_s,
            once(lambda a=archive: a.fit(K)),
            harness.seconds(lambda a=archive: [a.match(q, 10) for q in queries[::20]], 1) * 20,
            once(lambda a=archive: a.match(queries, 10)),
        )


if __name__ == "__main__":
    harness.describe_machine()
    benchmark = {"workers": workers, "s3": s3, "compression": compression}[sys.argv[1]]
    crops = data.crops(int(sys.argv[2]) if sys.argv[2:] else 100_000, 64)
    with tempfile.TemporaryDirectory(dir=data.FOLDER) as scratch:
        benchmark(crops, Path(scratch))
