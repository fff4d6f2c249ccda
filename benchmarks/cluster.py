"""A cluster against threads, S3 with and without latency, and the cost of compression.

    python benchmarks/cluster.py workers|s3|compression [N_IMAGES]

`s3` needs SeaweedFS's `weed` on the path (conda-forge has it), and starts it on loopback.
"""

import harness  # isort: skip

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import data
import numpy as np

import streampca

HOST, K = "127.0.0.1", 100


class Relay:
    """A TCP relay that delays each request and counts bytes. Replies never enter Python."""

    def __init__(self, port):
        self._upstream, self._listener = port, socket.create_server((HOST, 0), backlog=1024)
        self.port, self.delay_s = self._listener.getsockname()[1], 0.0
        self.reset()
        _in_background(self._accept)

    def reset(self):
        self.asked_s, self.sent, self.received = [], [], []

    def _accept(self):
        while True:
            client, server = self._listener.accept()[0], socket.socket()
            server.connect((HOST, self._upstream))
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answered = threading.Event()
            answered.set()
            _in_background(self._up, client, server, answered)
            _in_background(self._down, client, server, answered)

    def _up(self, client, server, answered):
        while chunk := client.recv(1 << 20):
            if answered.is_set():
                answered.clear()
                self.asked_s.append(time.monotonic())
                time.sleep(self.delay_s)
            self.sent.append(len(chunk))
            server.sendall(chunk)
        server.shutdown(socket.SHUT_RDWR)

    def _down(self, client, server, answered):
        source, sink = os.pipe()
        with client, server, open(source), open(sink, "w"):
            while n_bytes := os.splice(server.fileno(), sink, 1 << 16):
                answered.set()
                self.received.append(n_bytes)
                while n_bytes:
                    n_bytes -= os.splice(source, client.fileno(), n_bytes)

    def round_trips(self):
        """The longest chain of requests that could each have waited for the one before."""
        count, free_s = 0, 0.0
        for asked_s in sorted(self.asked_s):
            if asked_s >= free_s:
                count, free_s = count + 1, asked_s + self.delay_s
        return count


def _in_background(function, *arguments):
    def run():
        with contextlib.suppress(OSError):
            function(*arguments)

    threading.Thread(target=run, daemon=True).start()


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
    """Warm fits with their codes. The same seed makes each start from nothing."""
    streampca.Archive(folder / "store").ingest(source)
    times = {
        "2 threads": harness.seconds(lambda: streampca.open(folder / "store", workers=2).fit(K), 3)
    }
    for count in (2, 1):
        with (
            local_cluster(count) as cluster,
            streampca.open(folder / "store", scheduler=cluster.scheduler_address) as archive,
        ):
            times[f"{count} worker{'s' * (count - 1)}"] = harness.seconds(lambda: archive.fit(K), 3)
    harness.header("fit", "seconds", "speed against 1 worker", "time against threads")
    for name, seconds in times.items():
        harness.row(name, seconds, times["1 worker"] / seconds, seconds / times["2 threads"])


@contextlib.contextmanager
def seaweed(folder):
    """Gives the port of its S3 gateway."""
    services = [f"{s}.port{p}" for s in ("s3", "master", "volume", "filer") for p in ("", ".grpc")]
    with contextlib.ExitStack() as stack:
        free = [stack.enter_context(socket.create_server((HOST, 0))) for _ in services]
        ports = [one.getsockname()[1] for one in free]
    command = ["weed", "server", "-s3", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-volume.max=32"]
    command += [f"-{name}.localSocket={folder}/{name}.sock" for name in ("s3", "filer")]
    command += [f"-{service}={port}" for service, port in zip(services, ports, strict=True)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, **quiet) as process:
        try:
            while process.poll() is None and socket.socket().connect_ex((HOST, ports[0])):
                time.sleep(0.2)
            yield ports[0]
        finally:
            process.kill()


def s3(source, folder):
    import fsspec

    os.environ.update(
        AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy", AWS_EC2_METADATA_DISABLED="true"
    )
    with seaweed(folder) as port:
        relay = Relay(port)
        options = {"endpoint_url": f"http://{HOST}:{relay.port}"}
        fsspec.filesystem("s3", **options).mkdir("bench")
        compare_delays(
            relay, source, lambda: streampca.Archive("s3://bench/store", storage_options=options)
        )


def compare_delays(relay, source, archive):
    archive().ingest(source)
    harness.header("fit on S3", "seconds", "share of the speed", "requests", "MB read")
    times = []
    for relay.delay_s in (0.0, 0.02):
        times.append(harness.seconds(lambda: (relay.reset(), archive().fit(K)), 1))
        figures = len(relay.asked_s), sum(relay.received) / 1e6
        harness.row(
            f"{relay.delay_s * 1000:.0f} ms added", times[-1], times[0] / times[-1], *figures
        )
    harness.header("one match, with nothing cached", "round trips", "requests", "MB read")
    relay.delay_s = 0.5  # Far above the time that sending one batch of requests takes.
    for number, query in enumerate(_queries()[::400]):
        relay.reset()
        archive().match(query, 10)
        figures = len(relay.asked_s), sum(relay.received) / 1e6
        harness.row(f"query {number}", relay.round_trips(), *figures)


def _queries():
    return np.load(data.crops(1000, 64, seed=1))


def compression(source, folder):
    harness.header("store", "MB", "ingest, s", "fit, s", "one match, ms", "1,000 matches, s")
    queries = _queries()
    for name in ("plain", "compressed"):
        archive, began_s = streampca.Archive(folder / name), time.perf_counter()
        archive.ingest(source, compress=name == "compressed")
        ingest_s = time.perf_counter() - began_s
        harness.row(
            name,
            sum(path.stat().st_size for path in folder.glob(f"{name}/images/*/*")) / 1e6,
            ingest_s,
            harness.seconds(lambda a=archive: a.fit(K), 1),
            harness.seconds(lambda a=archive: [a.match(q, 10) for q in queries[::20]], 1) * 20,
            harness.seconds(lambda a=archive: a.match(queries, 10), 1),
        )


if __name__ == "__main__":
    harness.describe_machine()
    benchmark = {"workers": workers, "s3": s3, "compression": compression}[sys.argv[1]]
    crops = data.crops(int(sys.argv[2]) if sys.argv[2:] else 100_000, 64)
    with tempfile.TemporaryDirectory(dir=data.FOLDER) as scratch:
        benchmark(crops, Path(scratch))
