"""On a full disk, `remove` and `compact` make room, and lose nothing."""

import errno
import os
import shutil

import numpy as np
import pytest

import streampca
from streampca.errors import StoreError
from streampca.io import disk
from streampca.maintenance import compaction
from streampca.store import layout, rewrite, scratch
from streampca.store.chunks import write_array
from tests.store import crashing, kit

pytestmark = pytest.mark.usefixtures("no_fsync")

BLOCK = 4096
SHAPE = (32, 32)


class Quota:
    """Counts the blocks of a folder's real files, and cuts short the write that passes a limit."""

    def __init__(self, root, monkeypatch):
        self.root, self.limit = root, None
        write_file = disk._write_file

        def write(path, data):
            data = bytes(data)
            if self.limit is not None:
                write_file(path, b"")
                if len(data) > (room := self.limit - self.used()):
                    write_file(path, data[: max(room, 0)])
                    raise OSError(errno.EDQUOT, "Disk quota exceeded")
            write_file(path, data)

        monkeypatch.setattr(disk, "_write_file", write)

    def used(self):
        total = 0
        for top, _, names in os.walk(self.root):
            total += sum(-(-os.path.getsize(f"{top}/{name}") // BLOCK) for name in names)
        return total * BLOCK

    def fill(self):
        self.limit = self.used()


@pytest.fixture
def quota(tmp_path, monkeypatch):
    monkeypatch.setattr(rewrite, "full_rows", lambda commit: 100)  # Small segments stay apart.
    return Quota(tmp_path / "store", monkeypatch)


def stacks(tmp_path, sizes, k=4):
    """A store with a model, and a segment for each of the files 0.npy, 1.npy, ..."""
    archive, expected = streampca.open(tmp_path / "store", create=True, workers=1), {}
    for seed, size in enumerate(sizes):
        expected |= kit.save(tmp_path / f"{seed}.npy", kit.images(size, seed, SHAPE))
        archive.ingest(tmp_path / f"{seed}.npy")
    archive.fit(k)
    return archive, expected


def remove(archive, expected, names):
    assert archive.remove(names) == len(names)
    for name in names:
        del expected[name]


def of_file(expected, number):
    return [name for name in expected if f"{number}.npy#" in name]


def compact(archive, grace_s=3600):
    return compaction.compact(archive.store, grace_s, archive.compute)


def test_removing_and_compacting_make_room_for_new_images(tmp_path, quota):
    """No copy fits at first, nor does an update of the model."""
    archive, expected = stacks(tmp_path, [900, 600, 600])
    quota.fill()
    remove(archive, expected, of_file(expected, 0))
    remove(archive, expected, list(expected)[::10])
    done = compact(archive)
    assert (done.reclaimed_images, done.versions_given_up[0]) == (1020, 1)
    assert quota.limit - quota.used() > 1020 * 32 * 32
    assert kit.orphans(archive) == set()
    kit.assert_whole(archive, expected)
    expected |= kit.save(tmp_path / "new.npy", kit.images(200, 9, SHAPE))
    archive.index(tmp_path / "new.npy")
    kit.assert_whole(archive, expected)


def test_a_removal_on_a_full_disk_can_be_undone(tmp_path, quota):
    archive, expected = stacks(tmp_path, [100])
    quota.fill()
    assert archive.remove(tmp_path / "0.npy") == 100
    quota.limit = None
    archive.rollback(3)
    kit.assert_whole(archive, expected)


@pytest.mark.parametrize("waste", ["history", "orphans"])
def test_a_store_with_no_reserve_is_told_to_compact_first(tmp_path, quota, waste):
    archive, expected = stacks(tmp_path, [100])
    if waste == "history":
        archive.fit(3)
    else:
        write_array(archive.store.storage, "images", kit.images(100, 1, SHAPE))
    archive.store.storage.delete(layout.RESERVE)
    quota.fill()
    with pytest.raises(StoreError, match=r"nothing was removed.*`streampca compact` first"):
        archive.remove(next(iter(expected)))
    if waste == "orphans":
        with pytest.raises(StoreError, match=r"nothing more.*--grace 0"):
            compact(archive)
    done = compact(archive, 3600 if waste == "history" else 0)
    assert done.orphans_deleted == (waste == "orphans")
    remove(archive, expected, list(expected)[:1])
    kit.assert_holds(archive, expected)
    assert archive.verify().problems == []


def test_where_nothing_can_be_freed_nothing_changes(tmp_path, quota):
    archive, expected = stacks(tmp_path, [100])
    quota.fill()
    history = archive.history()
    with pytest.raises(StoreError, match=r"^The disk of .* is full.*Delete other files.*again\.$"):
        compact(archive)
    assert (archive.history(), quota.used()) == (history, quota.limit)
    kit.assert_whole(archive, expected)


@pytest.mark.parametrize("obstacle", ["no whole segment goes", "the model has weights"])
def test_the_model_stays_where_it_could_not_come_back(tmp_path, quota, obstacle):
    archive, expected = stacks(tmp_path, [900, 600])
    names = list(expected)[::10]
    if obstacle == "the model has weights":
        expected |= kit.save(tmp_path / "more.npy", kit.images(100, 5, SHAPE))
        archive.index(tmp_path / "more.npy", forget=0.5)
        compact(archive)
        names = of_file(expected, 0)
    quota.fill()
    remove(archive, expected, names)
    with pytest.raises(
        StoreError, match=r"no room to reclaim the removed .* Free about (\d+)MB"
    ) as e:
        compact(archive)
    assert archive.snapshot().commit.model is not None
    assert kit.orphans(archive) == set()
    quota.limit += int(str(e.value).partition("about ")[2].partition("MB")[0]) * 10**6
    assert compact(archive).reclaimed_images == len(names)
    kit.assert_holds(archive, expected)
    assert (archive.info().n_pending, archive.verify().problems) == (0, [])


def test_another_writers_work_is_not_taken_for_the_failed_copies(tmp_path, quota):
    archive, expected = stacks(tmp_path, [900, 600])
    remove(archive, expected, of_file(expected, 0))
    theirs = write_array(archive.store.storage, "catalogue", np.array([3]))
    quota.fill()
    assert compact(archive).orphans_spared == 1
    assert kit.orphans(archive) == {theirs.path}


def test_a_kill_while_room_is_made(tmp_path, quota):
    """The disk is as full for the rerun as the kill left it."""
    archive, expected = stacks(tmp_path, [900, 200])
    quota.fill()
    remove(archive, expected, of_file(expected, 0) + of_file(expected, 1)[:9])
    stops = []

    def stop_here(kind, path):
        if kind not in ("read", "open") and "/log/" in path and os.path.exists(path):
            stop = tmp_path / f"stop{len(stops)}"
            stops.append(shutil.copytree(tmp_path / "store", stop))

    with crashing.listening(stop_here):
        compact(archive)
    assert len(stops) > 15
    for quota.root in stops:
        archive = streampca.open(quota.root, workers=1)
        assert archive.verify().problems == []
        kit.assert_holds(archive, expected)
        compact(archive, 0)
        assert archive.snapshot().commit.n_rows == len(expected)
        kit.assert_models(archive.model, expected)
        shutil.rmtree(quota.root)


def test_a_checkpoint_that_does_not_fit_stops_no_job(tmp_path, quota, monkeypatch):
    archive, _ = stacks(tmp_path, [20])
    monkeypatch.setattr(scratch, "CHECKPOINT_AFTER_S", -1)
    quota.fill()
    assert scratch.Checkpoints(archive.store, "job").recall([], lambda: [7]) == [7]
    assert quota.used() == quota.limit
