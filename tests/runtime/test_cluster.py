"""Every heavy command on a real scheduler with worker processes."""

import contextlib
import logging
import os
import resource
import signal
import socket
import sys

import distributed
import numpy as np
import pytest

import streampca
from streampca.errors import ClusterError, DamagedError
from streampca.runtime import cluster as clusters
from tests.io.s3 import SECRET
from tests.store import crashing, kit

SHAPE = (64, 64)
N_IMAGES = 4200  # Enough for each pass to have several tasks.


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for seed, name in enumerate(("first", "more")):
        kit.save(folder / f"{name}.npy", kit.images(N_IMAGES, seed, SHAPE))
    return folder


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


def build(archive, sources):
    """The models after a fit and after an update, and some matches."""
    fitted = archive.index(sources / "first.npy", 8).model
    archive.remove(f"{sources}/first.npy#17")
    updated = archive.index(sources / "more.npy").model
    results = archive.match(kit.images(3, 9, SHAPE), 5)
    return fitted, updated, [[(m.name, m.distance) for m in result.matches] for result in results]


@pytest.fixture(scope="module")
def on_threads(sources):
    return build(streampca.Archive(sources / "store", workers=2), sources)


def assert_same(found, wanted):
    for ours, theirs in zip(found[:2], wanted[:2], strict=True):
        assert ours.n_images == theirs.n_images
        np.testing.assert_allclose(ours.mean, theirs.mean, rtol=1e-5)
        np.testing.assert_allclose(ours.explained_variance, theirs.explained_variance, rtol=1e-5)
        assert np.linalg.norm(ours.components - theirs.components, axis=1).max() < 1e-5
    assert found[2] == wanted[2]


def test_a_cluster_on_s3_gives_what_threads_on_a_disk_do(cluster, s3, sources, on_threads):
    options = {"scheduler": cluster.scheduler_address, "storage_options": s3.options}
    with streampca.Archive(f"{s3.url}/store", **options) as archive:
        assert_same(build(archive, sources), on_threads)
        assert archive.store.storage.names("scratch") == ["zarr.json"]


@pytest.mark.parametrize("how", ["address", "active client"])
def test_heavy_commands_leave_the_pixels_to_the_workers(cluster, tmp_path, how):
    expected = kit.save(tmp_path / "a.npy", kit.images(600, 0))
    expected |= kit.save(tmp_path / "b.npy", kit.images(50, 1))
    expected |= kit.indexed(tmp_path / "other", tmp_path / "o.npy", seed=2)[1]
    del expected[f"{tmp_path}/a.npy#3"]
    touched, bars = set(), {}

    @contextlib.contextmanager
    def progress(title, total):
        counts = []
        yield counts.append
        bars[title] = (sum(counts), total)

    with contextlib.ExitStack() as stack:
        address = cluster.scheduler_address if how == "address" else None
        if not address:
            stack.enter_context(distributed.Client(cluster))
        archive = streampca.Archive(tmp_path / "store", scheduler=address, progress=progress)
        with (
            archive,
            crashing.listening(lambda kind, path: kind in ("read", "open") and touched.add(path)),
        ):
            archive.index(tmp_path / "a.npy", 4)
            archive.fit(solver="tsqr")
            archive.remove(f"{tmp_path}/a.npy#3")
            archive.index(tmp_path / "b.npy", reindex=True)
            archive.merge(tmp_path / "other")
            archive.compact()
            assert archive.verify().ok
            kit.assert_matches(archive, expected, kit.images(2, 3))
            archive.export(codes=tmp_path / "codes.npy")
    assert any("/log/" in path for path in touched)
    assert [path for path in touched if "/images/" in path and "/c." in path] == []
    assert {"Reading", "Pass 1", "Encoding", "Copying", "Compacting", "Checking"} <= set(bars)
    assert [title for title, (done, total) in bars.items() if done != total] == []
    kit.assert_whole(streampca.open(tmp_path / "store"), expected)


class Killer(distributed.WorkerPlugin):
    """Kills the worker that next starts a task, once for each file that is put at `trigger`."""

    name = "killer"

    def __init__(self, trigger):
        self.trigger = trigger

    def transition(self, key, start, finish, **_):
        if finish == "executing" and not str(key).startswith("basis"):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.trigger)
                os.kill(os.getpid(), signal.SIGKILL)


def test_killing_a_worker_changes_nothing(client, tmp_path, sources, on_threads):
    trigger, stages = tmp_path / "trigger", ["Reading", "Pass 1", "Pass 1"]

    @contextlib.contextmanager
    def progress(title, total):
        """The stages are those of the ingest, the fit and the update."""
        if stages and title == stages[0] and (len(stages) > 1 or archive.info().n_components):
            stages.pop(0)
            trigger.touch()
        yield lambda n_images: None
        assert not trigger.exists()

    client.register_plugin(Killer(str(trigger)))
    try:
        archive = streampca.Archive(tmp_path / "store", scheduler=client, progress=progress)
        assert_same(build(archive, sources), on_threads)
    finally:
        client.unregister_worker_plugin("killer")
    assert stages == []
    assert archive.verify().ok


def test_workers_that_cannot_see_the_store_are_reported_first(client, tmp_path):
    kit.save(tmp_path / "a.npy", kit.images(5, 0))
    private = streampca.Archive(f"memory://{tmp_path.name}", scheduler=client)
    with pytest.raises(ClusterError, match="cannot see the store: There is no store at memory:"):
        private.ingest(tmp_path / "a.npy")
    assert len(private) == 0
    streampca.Archive(private.store.name).ingest(tmp_path / "a.npy")
    with pytest.raises(ClusterError, match="cannot see the store"):
        streampca.Archive(tmp_path / "store", scheduler=client).merge(private)


def test_a_worker_with_another_version_is_reported_first(client, tmp_path):
    (tmp_path / "streampca-0.0.1.dist-info").mkdir()
    (tmp_path / "streampca-0.0.1.dist-info" / "METADATA").write_text("Version: 0.0.1\n")
    worker = min(client.nthreads())
    client.run(lambda: sys.path.insert(0, str(tmp_path)), workers=[worker])
    try:
        with pytest.raises(ClusterError, match=f"{worker} has 0.0.1 of streampca"):
            streampca.Archive(tmp_path / "store", scheduler=client).ingest(kit.images(5, 0))
    finally:
        client.run(lambda: sys.path.remove(str(tmp_path)), workers=[worker])


@pytest.mark.skipif(sys.platform != "linux", reason="it concerns glibc")
def test_workers_reuse_the_memory_that_they_free(client, tmp_path):
    def page_faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(50):
            bytearray(b"x") * 2_000_000
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    streampca.Archive(tmp_path / "store", scheduler=client).ingest(kit.images(5, 0))
    assert client.submit(page_faults).result() < 5 * 500  # Each block has about 500 pages.


def test_damage_that_a_worker_meets_is_named_and_no_secret_is_logged(client, s3, caplog):
    caplog.set_level(logging.INFO)
    archive = streampca.Archive(f"{s3.url}/store", scheduler=client, storage_options=s3.options)
    archive.ingest(kit.images(20, 0))
    archive.store.storage.delete(key := archive.snapshot().segments[0].images.key(0))
    with pytest.raises(DamagedError, match=key):
        archive.fit(2)
    logs = repr([client.get_worker_logs(), client.get_scheduler_logs(), client.get_events()])
    assert key in logs
    assert SECRET not in logs + caplog.text


def test_an_unreachable_or_empty_cluster_is_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "WAIT_S", 0.3)
    archive, _ = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ClusterError, match=f"Cannot reach a Dask scheduler at {address}"):
            streampca.open(archive.store.name, scheduler=address).fit()
    options = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=0, dashboard_address="127.0.0.1:0", **options) as empty,
        distributed.Client(empty),
        pytest.raises(ClusterError, match="has no workers"),
    ):
        archive.fit()


@pytest.mark.parametrize("stage", ["Reading", "Pass 1"])
def test_losing_the_scheduler_is_one_line(tmp_path, monkeypatch, stage):
    monkeypatch.setattr(clusters, "WAIT_S", 9)
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    doomed = distributed.LocalCluster(n_workers=1, processes=False, **options)

    @contextlib.contextmanager
    def progress(title, total):
        if title == stage:
            doomed.close()
        yield lambda n_images: None

    expected = kit.save(tmp_path / "a.npy", kit.images(30, 0))
    opening = {"scheduler": doomed.scheduler_address, "progress": progress}
    with (
        doomed,
        streampca.Archive(tmp_path / "store", **opening) as archive,
        pytest.raises(ClusterError, match="connection to the Dask scheduler was lost"),
    ):
        archive.index(tmp_path / "a.npy", 3)
    streampca.open(tmp_path / "store").index(tmp_path / "a.npy", 3)
    kit.assert_whole(streampca.open(tmp_path / "store"), expected)
