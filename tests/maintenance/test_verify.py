"""Damage is named, never answered from, and each remedy that `verify` gives works."""

import os
import shutil

import numpy as np
import pytest

import streampca
from streampca.errors import DamagedError, StoreError
from streampca.store import chunks
from tests.store import kit

pytestmark = pytest.mark.usefixtures("no_fsync")


def damage(path, how):
    data = bytearray(path.read_bytes())
    path.unlink()
    if how == "flipped":
        data[len(data) // 2] ^= 4
    if how != "deleted":
        path.write_bytes(data if how == "flipped" else data[: len(data) // 2])


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 20 * 48)
    monkeypatch.setattr(chunks, "COMPRESSED_CHUNK_BYTES", 20 * 48)


def test_damage_to_any_file_is_named_and_repaired(tmp_path):
    folder, store = tmp_path / "in", tmp_path / "store"
    archive, expected = kit.indexed(store, folder / "a.npy", 20)
    expected |= kit.save(folder / "b.npy", kit.images(3, 1))
    archive.ingest(folder)
    expected |= kit.save(folder / "b.npy", kit.images(4, 2))
    archive.index(folder, forget=0.5)
    head = archive.snapshot().commit
    old = {f"{path}/zarr.json" for path in archive.store.arrays_in_use(head) - set(head.arrays())}
    files = {p.relative_to(store).as_posix() for p in store.rglob("*") if p.is_file()}
    keys = sorted(files - old - {"log/reserve"})  # That holds nothing.
    assert len(keys) > 40
    for number, key in enumerate(keys):
        copy = shutil.copytree(store, tmp_path / str(number), copy_function=os.link)
        damage(
            copy / key, "cut" if key == "log/latest" else ("flipped", "cut", "deleted")[number % 3]
        )
        hurt = streampca.open(copy, workers=1)
        (problem,) = hurt.verify().problems
        assert problem.path == key
        if "streampca compact" in problem.remedy:
            hurt.compact()
        else:
            assert "streampca verify --repair" in problem.remedy
            assert hurt.verify(repair=True).ok
        if "index the sources again" in problem.remedy:
            hurt.index(folder)
        assert hurt.verify().ok
        kit.assert_holds(hurt, expected)
        kit.assert_matches(hurt, expected, kit.images(1, 3))
        assert (hurt.model.n_images, hurt.history()[-1].kept) == (len(expected), True)
        shutil.rmtree(copy)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("how", ["deleted", "cut", "flipped"])
def test_a_damaged_chunk_stops_every_reader(tmp_path, small_chunks, how, compress):
    archive, expected = kit.indexed(tmp_path / "store", tmp_path / "a.npy", compress=compress)
    key = archive.snapshot().segments[0].images.key(1)
    damage(tmp_path / "store" / key, how)
    archive, names = streampca.open(tmp_path / "store", workers=1), list(expected)
    readers = [
        lambda: archive.fit(5),
        lambda: archive.match(expected[names[30]]),
        lambda: archive.images.compute(),
        lambda: streampca.Archive(tmp_path / "copy").merge(archive),
    ]
    for read in readers:
        with pytest.raises(DamagedError, match=key):
            read()
    # Images in a raw chunk are saved one by one, where they still match their digests.
    lost = {"deleted": names[20:40], "cut": names[30:40], "flipped": names[30:31]}
    assert archive.verify(repair=True).lost == lost["deleted" if compress else how]
    left = {
        name: expected[name] for name in names if name not in lost["deleted" if compress else how]
    }
    kit.assert_whole(archive, left)
    archive.index(tmp_path / "a.npy")
    kit.assert_whole(archive, expected)


@pytest.mark.parametrize(
    ("field", "fault"), [("images", "holds the wrong pixels"), ("codes", "does not fit the pixels")]
)
def test_whole_chunks_in_the_wrong_place_are_found(tmp_path, small_chunks, field, fault):
    archive, expected = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    ref = getattr(archive.snapshot().segments[0], field)
    shutil.copy(tmp_path / "store" / ref.key(0), tmp_path / "store" / ref.key(1))
    assert [problem[:2] for problem in archive.verify().problems] == [(ref.path, fault)]
    assert archive.verify(repair=True).ok
    archive.index(tmp_path / "a.npy")
    kit.assert_whole(archive, expected)


def test_a_repair_keeps_what_was_forgotten_and_removed(tmp_path, small_chunks):
    archive, expected = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    expected |= kit.save(tmp_path / "b.npy", kit.images(10, 1))
    archive.remove(gone := [str(tmp_path / "a.npy#50")])
    archive.index(tmp_path / "b.npy", forget=0.25)
    archive.remove(f"{tmp_path}/b.npy#2")
    damage(tmp_path / "store" / archive.snapshot().segments[0].images.key(0), "deleted")
    gone += [str(tmp_path / "b.npy#2"), *archive.verify(repair=True).lost]
    left = {name: image for name, image in expected.items() if name not in gone}
    kit.assert_holds(archive, left)
    kit.assert_models(archive.model, left, [0.25] * 39 + [1] * 9)


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [("uint16", 1, 60_000), ("float64", 0.01, 1e8), ("float32", 1e-30, 0), ("float32", 1e30, 0)],
)
def test_rounding_is_not_taken_for_damage(tmp_path, dtype, gain, offset):
    archive = streampca.open(tmp_path / "store", create=True)
    pixels = kit.images(50, 0).astype(float)
    archive.index(np.concatenate([pixels, pixels[:1] * 0]).astype(dtype) * gain + offset, 48)
    assert archive.verify().problems == []


def test_a_last_commit_that_has_no_copy_can_be_deleted(tmp_path):
    archive, expected = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    log = tmp_path / "store" / "log"
    archive.remove(next(iter(expected)))
    (log / "latest").unlink()
    damage(log / "4.json", "flipped")
    with pytest.raises(DamagedError, match=r"log/4\.json .* delete it"):
        streampca.open(tmp_path / "store")
    (log / "4.json").unlink()
    kit.assert_whole(streampca.open(tmp_path / "store"), expected)


def test_a_store_without_its_log_is_not_taken_for_an_empty_one(tmp_path):
    kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    shutil.rmtree(tmp_path / "store" / "log")
    with pytest.raises(StoreError, match="log is missing"):
        streampca.Archive(tmp_path / "store").compact(grace_s=0)
