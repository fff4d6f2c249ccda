"""What other systems and mounts do differently, acted out on this one."""

import errno
import os
import stat
import sys

import psutil
import pytest

import streampca
from streampca.errors import StoreError
from streampca.io import system
from streampca.io.disk import DiskStorage
from streampca.runtime.processes import process_pool
from tests.store import crashing, kit

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such call")


def failing_fsync(monkeypatch, is_kind, number):
    def fsync(descriptor):
        if is_kind(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOTSUP, errno.EBADF])
def test_a_mount_that_cannot_sync_a_folder_is_written_to(tmp_path, monkeypatch, number):
    failing_fsync(monkeypatch, stat.S_ISDIR, number)
    kit.assert_whole(*kit.indexed(tmp_path / "store", tmp_path / "a.npy"))


@posix_only
@pytest.mark.parametrize(
    ("is_kind", "number"), [(stat.S_ISDIR, errno.EIO), (stat.S_ISREG, errno.EINVAL)]
)
def test_any_other_failure_to_sync_stops_the_commit(tmp_path, monkeypatch, is_kind, number):
    archive, _ = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    failing_fsync(monkeypatch, is_kind, number)
    with pytest.raises(StoreError, match=os.strerror(number)):
        archive.remove(f"{tmp_path}/a.npy#1")
    assert len(archive) == 60


@posix_only
@pytest.mark.parametrize("supported", [True, False])
def test_macos_flushes_the_drive_once_on_each_side_of_a_commit(tmp_path, monkeypatch, supported):
    archive, _ = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    events = []

    def fcntl(descriptor, command):
        assert command == 51
        if not supported:
            raise OSError(errno.ENOTSUP, "Operation not supported")
        events.append("F")

    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("fcntl.fcntl", fcntl)
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append("s"))
    with crashing.listening(lambda kind, _: kind == "os.link" and events.append("L")):
        archive.fit(3)
    # The arrays' syncs, a flush, the link, its folders' syncs, a flush, and the commit's copy.
    assert "".join(events).lstrip("s") == ("FLssFs" if supported else "Lssss")


def test_a_file_that_is_in_use_for_a_moment_is_waited_for(tmp_path, monkeypatch):
    """On Windows, each of these fails while another process has the file."""
    monkeypatch.setattr(system, "_PAUSES_S", (0, 0))
    storage, heard = DiskStorage(str(tmp_path)), []
    storage.write_many({"x/a": b"old", "y/b": b"old"})

    def refuse_twice(kind, path):
        if kind != "open" and os.path.isfile(path):
            heard.append((kind, path))
            if heard.count((kind, path)) <= 2:
                raise PermissionError(errno.EACCES, "Access is denied")

    with crashing.listening(refuse_twice):
        storage.replace("x/a", b"new")
        storage.delete("y")
        assert storage.read("x/a") == b"new"
    assert storage.names("") == ["x"]
    assert {kind for kind, _ in heard} == {"read", "os.rename", "os.remove"}


def test_files_that_a_reader_keeps_open_stop_no_writer(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "_PAUSES_S", ())
    store = tmp_path / "store"
    archive = streampca.open(store, create=True, workers=1)
    for seed in (0, 1):
        archive.ingest(kit.images(5, seed))
    chunk = store / archive.snapshot().segments[0].images.key(0)
    with open(store / "log/latest"), open(store / "log/2.json"), open(chunk):
        assert archive.compact(grace_s=0).segments_after == 1
        assert streampca.open(store).verify().version == 4
    archive.compact(grace_s=0)
    assert kit.orphans(archive) == set()


def test_bytes_that_mean_something_in_a_text_file_stay_as_they_are(tmp_path):
    storage = DiskStorage(str(tmp_path))
    storage.write("a", b"..\r\n\x1a\r\n.\x1a")
    storage.sync("")
    descriptor, buffer = system.open_to_read(str(tmp_path / "a")), bytearray(5)
    assert system.pread(descriptor, 5, 2) == b"\r\n\x1a\r\n"
    assert system.preadv(descriptor, [memoryview(buffer)], 5) == 4
    assert buffer == b"\r\n.\x1a\0"
    os.close(descriptor)


def keep_a_worker(connection):
    with process_pool(1) as pool:
        connection.send(pool.submit(os.getpid).result())
        connection.recv()


def test_a_worker_ends_when_its_parent_is_killed():
    context = kit.processes()
    ours, theirs = context.Pipe()
    parent = context.Process(target=keep_a_worker, args=(theirs,))
    parent.start()
    try:
        assert ours.poll(60)
        worker = psutil.Process(ours.recv())
    finally:
        parent.kill()
        parent.join()
    _, alive = psutil.wait_procs([worker], timeout=30)
    running = [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    for process in running:
        process.kill()
    assert running == []
