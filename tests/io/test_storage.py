"""One contract for every back end."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

import streampca
from streampca.errors import StoreError
from streampca.io.remote import open_storage
from streampca.io.storage import Span
from tests.store import kit

# Nothing may take it for a pattern. Windows allows no "*" in a name.
NAME = "a [1] b.zarr" if os.name == "nt" else "a [1] *.zarr"


@pytest.fixture(params=["disk", "disk without hard links", "s3", "memory"])
def place(request, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param == "s3":
        s3 = request.getfixturevalue("s3")
        return s3.url, s3.options
    if "without" in request.param:
        monkeypatch.setattr(os, "link", refuse)
    return (f"memory://{os.urandom(4).hex()}" if request.param == "memory" else tmp_path), None


@pytest.fixture
def storage(place):
    return open_storage(f"{place[0]}/{NAME}", place[1])


def test_reads_give_what_was_written(storage):
    storage.write_many({"x/a": b"0123456789", "x/empty": b""})
    storage.sync("x")
    spans = {
        Span("x/a"): b"0123456789",
        Span("x/a", 2, 5): b"234",
        Span("x/a", 8, 20): b"89",
        Span("x/a", 15, 20): b"",
        Span("x/empty"): b"",
        Span("x/empty", 0, 4): b"",
        Span("x/b"): None,
        Span("x/b", 0, 4): None,
        Span("y/z/a"): None,
    }
    assert storage.read_many(list(spans)) == list(spans.values())
    assert [storage.read_many([span])[0] for span in spans] == list(spans.values())
    assert storage.read_many([]) == []


def test_create_never_overwrites_and_replace_does(storage):
    storage.create("log/1", b"first")
    with pytest.raises(FileExistsError):
        storage.create("log/1", b"second")
    assert storage.read("log/1") == b"first"
    storage.replace("log/1", b"third")
    assert storage.read("log/1") == b"third"
    assert storage.names("log") == ["1"]


def test_one_of_many_racing_creates_wins(storage):
    barrier = Barrier(8)

    def race(key, data):
        barrier.wait()
        try:
            storage.create(key, data)
        except FileExistsError:
            return None
        return data

    with ThreadPoolExecutor(8) as pool:
        for key in ("log/1", "log/2", "log/3", "log/4"):
            results = pool.map(race, [key] * 8, [bytes([n]) * 50_000 for n in range(8)])
            assert list(filter(None, results)) == [storage.read(key)]


def test_listing_and_deleting_stay_inside_their_folder(place, storage):
    neighbour = open_storage(f"{place[0]}/a 1 b.zarr", place[1])
    neighbour.write("x/a/1", b"theirs")
    storage.write_many(dict.fromkeys(["x/a/1", "x/a/2", "x/ab/1", "x/c", "x/cd"], b"ours"))
    assert storage.names("x") == ["a", "ab", "c", "cd"]
    assert storage.names("") == ["x"]
    assert storage.names("absent") == []
    storage.delete("x/a", "x/c", "x/absent")
    assert storage.names("x") == ["ab", "cd"]
    assert neighbour.read("x/a/1") == b"theirs"


def test_the_check_for_writing_leaves_nothing(storage):
    storage.check_writable()
    assert storage.names("") == []


def test_a_store_lives_its_life(place, tmp_path):
    archive = streampca.open(f"{place[0]}/{NAME}", create=True, storage_options=place[1])
    expected = kit.save(tmp_path / "a.npy", kit.images(30, 0))
    archive.index(tmp_path / "a.npy", 3)
    archive.remove(expected.popitem()[0])
    assert archive.compact(grace_s=0).reclaimed_images == 1
    assert kit.orphans(archive) == set()
    kit.assert_whole(streampca.open(f"{place[0]}/{NAME}", storage_options=place[1]), expected)


def test_a_back_end_that_cannot_create_if_absent_is_read_only(tmp_path):
    _, expected = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    options = {"simplecache": {"cache_storage": str(tmp_path / "cache")}}
    archive = streampca.open(f"simplecache::file://{tmp_path}/store", storage_options=options)
    kit.assert_matches(archive, expected, kit.images(1, 5))
    with pytest.raises(StoreError, match="only if it is absent"):
        archive.remove(next(iter(expected)))
    kit.assert_whole(streampca.open(tmp_path / "store"), expected)
    assert kit.orphans(archive) == set()
