import math
import time

import numpy as np
import pytest

import streampca
from streampca.errors import InputError
from streampca.io.storage import TEMPORARY
from streampca.store import retention, rewrite
from streampca.store.commit import Commit
from tests.store import crashing, kit

pytestmark = pytest.mark.usefixtures("no_fsync")


def test_compact_reclaims_removed_images_for_good(tmp_path):
    archive, expected = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    for seed in (1, 2):
        expected |= kit.save(tmp_path / f"{seed}.npy", kit.images(5, seed))
        archive.ingest(tmp_path / f"{seed}.npy")
    names = list(expected)[58:65]
    gone = [expected.pop(name) for name in names]
    archive.remove(names)
    done = archive.compact(grace_s=0)
    assert (done.segments_before, done.segments_after, done.reclaimed_images) == (3, 1, 7)
    kit.assert_whole(archive, expected)
    stored = b"".join(p.read_bytes() for p in (tmp_path / "store").rglob("*") if p.is_file())
    assert next(iter(expected.values())).tobytes() in stored
    assert not any(image.tobytes() in stored for image in gone)


def test_compact_leaves_full_segments_and_the_users_files_alone(tmp_path):
    store, shape = tmp_path / "store", (256, 256)
    archive = streampca.open(store, create=True, workers=1)
    for seed, n_images in enumerate((2, 2, 128, 2, 2)):
        archive.ingest(np.random.default_rng(seed).integers(0, 256, (n_images, *shape), np.uint8))
    full = archive.snapshot().segments[2].images
    own = ["notes.txt", "images/notes.txt", "00000000001-ab", f"{TEMPORARY}mine"]
    leftovers = [f"log/{TEMPORARY}00000000001-ab", "scratch/00000000001-ab"]
    for name in own + leftovers:
        (store / name).write_text("x")
    archive.compact()
    assert [segment.n_rows for segment in archive.snapshot().segments] == [4, 128, 4]
    assert archive.snapshot().segments[1].images == full
    assert [name for name in own + leftovers if (store / name).exists()] == own


@pytest.mark.parametrize("grace_s", [-1, math.inf, math.nan])
def test_a_grace_that_is_no_length_of_time_is_refused(tmp_path, grace_s):
    with pytest.raises(InputError, match="--grace"):
        streampca.open(tmp_path / "store", create=True).compact(grace_s=grace_s)


def test_a_reader_goes_on_when_its_version_is_compacted_away(tmp_path):
    archive, expected = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    archive.remove(expected.popitem()[0])
    reader, compactions = streampca.open(tmp_path / "store", workers=1), []

    def compact_once(kind, path):
        if "/images/" in path and not compactions:
            time.sleep(0.002)
            compactions.append(archive.compact(grace_s=0))

    with crashing.listening(compact_once):
        kit.assert_matches(reader, expected, kit.images(3, 1))
    assert compactions[0].reclaimed_images == 1


def test_many_small_updates_leave_a_store_that_is_small_and_quick_to_open(tmp_path):
    archive, expected = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    n_arrays = []
    for seed in range(1, 91):
        expected |= kit.save(tmp_path / f"{seed}.npy", kit.images(1, seed))
        archive.index(tmp_path / f"{seed}.npy")
        assert len(archive.snapshot().segments) <= 4
        n_arrays.append(len(list((tmp_path / "store").glob("*/*-*"))))
    assert max(n_arrays[45:]) <= 1.1 * max(n_arrays[:45])
    assert len(archive.snapshot().commit.kept) <= 1.5 * retention.RECENT
    assert kit.orphans(archive) == set()
    kit.assert_whole(archive, expected)
    reads = []
    with crashing.listening(lambda _, path: reads.append(path)):
        streampca.open(tmp_path / "store")
    assert len(reads) <= 5


@pytest.mark.parametrize("batch", [1, 30, 2000])
def test_joining_copies_an_image_only_a_few_times(tmp_path, batch):
    archive = streampca.open(tmp_path / "store", create=True)
    archive.ingest(np.zeros((1, 64, 64, 3), np.uint8))
    commit = archive.snapshot().commit
    (one,), segments, n_copied = commit.segments, [], 0

    def segment(start, n_rows):
        return one._replace(start=start, rows=one.rows._replace(shape=(n_rows, 6)))

    for number in range(1000):
        segments.append(segment(number * batch, batch))
        if tail := rewrite.small_tail(Commit(recipe=commit.recipe, segments=tuple(segments))):
            segments[-len(tail) :] = [segment(tail[0].start, sum(s.n_rows for s in tail))]
            n_copied += segments[-1].n_rows
    # Up to a megabyte is joined whatever it costs.
    assert n_copied <= 1000 * (5 * batch + 85 // 3)
    assert len(segments) <= 10 + 1000 * batch / rewrite.full_rows(commit)
