"""The format that docs/format.md specifies, read without our own code."""

import hashlib
import json
import shutil
import warnings
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
import xxhash
import zarr

import streampca
from streampca.errors import StoreError
from streampca.store import chunks
from streampca.store.commit import Commit, Extra, StoredTransform
from tests.store import kit

pytestmark = pytest.mark.usefixtures("no_fsync")
FORMAT_PAGE = Path(__file__).parents[2] / "docs" / "format.md"


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", ">u2", "int16", "int64", "float32", "float64"])
def test_plain_zarr_agrees_with_our_reader(tmp_path, monkeypatch, dtype, compress):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(chunks, "COMPRESSED_CHUNK_BYTES", 2000)
    images = kit.images(47, 0, (4, 5, 3)).astype(dtype)
    images[:20] = 0  # Whole chunks of the fill value must still be written.
    archive = streampca.open(tmp_path / "store", create=True)
    archive.index(images, 3, compress=compress)
    snapshot = archive.snapshot()
    with warnings.catch_warnings(action="error"):
        group = zarr.open(tmp_path / "store", mode="r")
        assert set(snapshot.commit.arrays()) < {path for path, _ in group.members(max_depth=None)}
        for path, ref in snapshot.commit.arrays().items():
            np.testing.assert_array_equal(group[path][:], snapshot.load(ref)[0], strict=True)
    np.testing.assert_array_equal(group[snapshot.segments[0].images.path], images)


def test_compression_loses_nothing_and_saves_room(tmp_path):
    expected, sizes = kit.save(tmp_path / "a.npy", kit.images(300, 0, (32, 32)) // 32), []
    for compress in (False, True):
        archive = streampca.open(tmp_path / f"{compress}", create=True)
        archive.index(tmp_path / "a.npy", 3, compress=compress)
        archive.remove(f"{tmp_path}/a.npy#299")
        archive.compact()
        kit.assert_whole(archive, dict(list(expected.items())[:-1]))
        sizes.append(sum(p.stat().st_size for p in tmp_path.glob(f"{compress}/images/*/c.*")))
    assert sizes[1] < sizes[0] / 2


def test_the_documented_reader_and_definitions_hold(tmp_path, monkeypatch):
    expected = kit.save(tmp_path / "a.npy", kit.images(200, 0, kit.WIDE))
    archive = streampca.Archive(tmp_path / "faces.zarr")
    archive.index(tmp_path / "a.npy", 4)
    archive.remove(expected.popitem()[0])
    archive.update(reindex=True)
    monkeypatch.chdir(tmp_path)
    scope = {}
    exec(FORMAT_PAGE.read_text().split("```python\n")[1].partition("```")[0], scope)
    assert list(scope["images"]) == list(expected)
    np.testing.assert_array_equal(list(scope["images"].values()), list(expected.values()))

    data, commit, load = Path("faces.zarr/log/5.json").read_bytes(), scope["commit"], scope["load"]
    assert json.loads(data)["crc32c"] == f"{google_crc32c.value(data[30:-2]):08x}"
    (segment,), model, index = commit["segments"], commit["model"], commit["index"]
    digest = xxhash.xxh3_64_intdigest(load(segment["images"])[0].tobytes())
    assert load(segment["rows"]).view(np.uint64)[0, 3] == digest

    rows = kit.rows_of(expected)
    coordinates = (rows - load(index["mean"])) @ load(index["basis"]).T
    left = rows - load(index["mean"]) - coordinates @ load(index["basis"])
    flat = rows - rows.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(left, axis=1), rows.mean(axis=1) * 180**0.5, np.linalg.norm(flat, axis=1)
    codes = load(segment["codes"])[:-1] * index["scale"]
    np.testing.assert_allclose(codes, np.column_stack([coordinates, *norms]), atol=0.01)

    stream = np.frombuffer(hashlib.shake_128(b"streampca probes").digest(2 * 180), np.uint8)
    probes = 2.0 * np.unpackbits(stream).reshape(16, 180) - 1
    centred, basis = rows - load(model["mean"]), load(model["basis"]).astype(float)
    error = centred.T @ centred - basis.T * load(model["scatters"]) @ basis
    sketch = probes @ error
    assert np.abs(load(model["sketch"]) - sketch).max() < 0.01 * np.abs(sketch).max()


def test_every_field_is_documented(tmp_path):
    archive, _ = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    archive.index(kit.images(5, 1))
    commit: Commit = archive.snapshot().commit
    names = [*commit.model.metadata, *commit.target, *commit.recipe.to_json()]
    stored = json.loads(commit.to_bytes())["commit"]
    names += [*stored, *StoredTransform._fields]
    names += [*stored["segments"][0], *stored["model"], *stored["index"], "arrays"]
    assert [name for name in names if f"`{name}`" not in FORMAT_PAGE.read_text()] == []


def test_a_newer_format_is_refused_naming_both_versions(tmp_path, monkeypatch):
    archive, _ = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    shutil.copytree(tmp_path / "store", tmp_path / "newer")
    root = tmp_path / "newer" / "zarr.json"
    root.write_text(root.read_text().replace('"format": 2', '"format": 3'))
    with monkeypatch.context() as later_release:
        later_release.setattr("streampca.store.commit.FORMAT_VERSION", 3)
        archive.remove(f"{tmp_path}/a.npy#0")
    for store in ("store", "newer"):
        with pytest.raises(StoreError, match=r"format version 3, .* up to version 2"):
            streampca.open(tmp_path / store, create=True)


@pytest.mark.parametrize("entry", ["", "notes.txt", "zarr.json", "log/1.json"])
def test_a_path_that_holds_something_else_is_left_alone(tmp_path, entry):
    path = tmp_path / "place" / entry
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{}")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(StoreError, match=r"not a store|other than a streampca store"):
        streampca.Archive(tmp_path / "place").ingest(kit.images(2, 0))
    assert (sorted(tmp_path.rglob("*")), path.read_text()) == (before, "{}")


def test_a_store_made_again_under_a_reader_is_not_taken_for_the_old_one(tmp_path):
    reader, _ = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    shutil.rmtree(tmp_path / "store")
    kit.assert_whole(reader, kit.indexed(tmp_path / "store", tmp_path / "a.npy", seed=1)[1])
    shutil.rmtree(tmp_path / "store")
    assert reader.ingest(kit.images(3, 0)).added == 3


def test_expiry_deletes_nothing_outside_the_store_whatever_a_commit_says(tmp_path):
    archive, _ = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    (outside := tmp_path / "fffffffffff-ab").write_text("mine")
    ref = chunks.ArrayRef(f"models/../../{outside.name}", (1,), "uint8", 1)
    archive.store.commit("odd", lambda change: change.set(extras={"odd": Extra({"a": ref}, {})}))
    archive.rollback(3)
    archive.compact(grace_s=0)
    assert outside.exists()
