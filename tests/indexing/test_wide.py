"""Stores of far fewer images than values, which are solved on the short side."""

import functools
import json
import pickle

import numpy as np
import pytest
import zarr

import streampca
from streampca.errors import ConflictError, DamagedError
from streampca.pca.linalg.estimate import probes
from streampca.pca.solver import sides
from streampca.store import long_rows, pixels, scratch
from streampca.store.models import load_pca
from streampca.store.workspace import StoreWorkspace
from tests.oracles import assert_contract, crops, rows_of, spectrum
from tests.runtime.test_resuming import opened
from tests.store import kit

K = 4
SHAPE = (250, 270)  # Neither side is a whole number of bins, nor D of runs.
pytestmark = pytest.mark.usefixtures("no_fsync")


@functools.cache
def frames():
    """Enough that a fit of the first 110 starts from binned images."""
    light = crops(130, *SHAPE)[..., 1].astype(np.uint16)
    rng = np.random.default_rng(0)
    return rng.permutation(60_000 + 8 * light + rng.integers(0, 30, light.shape, np.uint16))


@functools.cache
def exact(n_images):
    return spectrum(frames()[:n_images])


@pytest.fixture
def in_runs(monkeypatch):
    """Every wide model counts as too large to hold."""
    monkeypatch.setattr(long_rows, "_is_held", lambda store, ref: not ref.chunk_columns)


def fitted(path, n_images=110, **options):
    archive = streampca.open(path, create=True, **options)
    archive.index(frames()[:n_images], K)
    assert archive.plan().is_wide
    return archive


def assert_sketch_is_exact(archive, images, weights=None):
    pca, (_, x, _) = load_pca(archive.snapshot()), spectrum(images, weights)
    signs, basis = probes(x.shape[1]), np.asarray(pca.basis, float)
    whole = signs @ x.T @ x * (pca.weight * (len(x) - 1) / len(x))
    wanted = whole - signs @ basis.T * pca.eigenvalues @ basis
    assert np.linalg.norm(np.asarray(pca.sketch) - wanted) < 2e-6 * np.linalg.norm(whole)


def test_a_fit_meets_the_contract_in_one_pass_and_answers_in_runs(tmp_path, in_runs):
    archive, images, queries = fitted(tmp_path / "s"), frames()[:110], frames()[110:112]
    model = archive.model
    assert not isinstance(model.basis, np.ndarray)
    assert_contract(model, exact(110))
    assert model.passes == 2  # The preview, and one pass.
    assert (model.components.max(axis=1) > -model.components.min(axis=1)).all()
    assert_sketch_is_exact(archive, images)
    assert archive.verify().problems == []  # It encodes every image again.
    assert archive.store.storage.names("scratch") == ["zarr.json"]

    basis = model.components.astype(float)
    codes = (rows_of(queries) - model.mean) @ basis.T
    np.testing.assert_allclose([found.code for found in archive.project(queries)], codes)
    rebuilt = [found.pixels.ravel() for found in archive.reconstruct(queries)]
    np.testing.assert_allclose(rebuilt, model.mean + codes @ basis)
    kit.assert_matches(archive, kit.contents(archive), queries)
    (found,) = archive.match(queries[:1], 1, metric="correlation", space="subspace")
    stored = model.reconstruct(model.project(images[found.matches[0].position]))
    wanted = 1 - np.corrcoef(rebuilt[0], stored.ravel())[0, 1]
    assert found.matches[0].distance == pytest.approx(wanted, rel=1e-3)
    archive.export(tmp_path / "model.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "model.npz")["components"], model.components)
    assert str(tmp_path).encode() not in pickle.dumps(model)


def test_zarr_reads_a_wide_model_and_the_index_shares_its_components(tmp_path):
    archive = fitted(tmp_path / "s", 80)
    commit = json.loads((tmp_path / "s/log/latest").read_bytes())["commit"]
    group, stored = zarr.open_group(tmp_path / "s", mode="r"), commit["model"]
    assert stored["basis"] == commit["index"]["basis"]
    np.testing.assert_array_equal(group[stored["basis"][0]][:], archive.model.components)
    both = np.concatenate([group[stored[name][0]][:] for name in ("basis", "spare")])
    np.testing.assert_allclose(both @ both.T, np.eye(47), atol=2e-6)


def test_updates_read_only_new_images_and_keep_signs_sums_and_the_sketch(tmp_path, in_runs):
    archive = fitted(tmp_path / "s")
    before, old = archive.model.components, archive.snapshot().segments[0].images
    (chunk := tmp_path / "s" / old.key(0)).rename(hidden := tmp_path / "hidden")
    model = archive.index(frames()[110:113], forget=0.9, refit=False).model
    hidden.rename(chunk)
    weights = np.r_[np.full(110, 0.9), np.ones(3)]
    assert_contract(model, spectrum(frames()[:113], weights))
    assert (np.vecdot(model.components, before) > 0.9).all()
    assert_sketch_is_exact(archive, frames()[:113], weights)
    new = rows_of(frames()[110:113]) - exact(110)[0]
    explained = np.square(new @ before.T).sum() / np.square(new).sum()
    assert model.drift.new_explained == pytest.approx(explained, rel=1e-4)
    assert archive.verify().problems == []


def test_a_new_index_of_an_unchanged_model_spares_the_earlier_versions(tmp_path):
    archive = fitted(tmp_path / "s", 20)
    archive.update(reindex=True)
    archive.fit(K + 1)
    assert archive.verify().problems == []
    assert kit.orphans(archive) == set()


def test_wide_stores_merge(tmp_path):
    fitted(tmp_path / "a", 20)
    streampca.open(tmp_path / "b", create=True).index(frames()[20:45], K)
    merged = streampca.open(tmp_path / "both", create=True)
    merged.merge([tmp_path / "a", tmp_path / "b"])
    assert merged.model.notes == ()
    assert_contract(merged.model, exact(45))
    assert_sketch_is_exact(merged, frames()[:45])
    assert merged.verify().problems == []


@pytest.mark.parametrize("has_room", [True, False])
def test_images_are_removed_on_the_long_side_or_by_a_refit(tmp_path, monkeypatch, has_room):
    archive = fitted(tmp_path / "s", 21)
    archive.remove(archive.snapshot().describe([20])[0].name)
    monkeypatch.setattr(sides, "long_side_bytes", lambda *_: 0 if has_room else 10**12)
    model = archive.update()
    assert ["less memory" in note for note in model.notes] == ([] if has_room else [True])
    assert_contract(model, exact(20))
    assert archive.verify().problems == []


@pytest.mark.parametrize("how", ["compress", "link"])
def test_images_that_are_read_whole_go_wide_where_nothing_else_fits(tmp_path, monkeypatch, how):
    monkeypatch.setattr(sides, "long_side_bytes", lambda *_: 10**12)
    archive = streampca.open(tmp_path / "s", create=True)
    np.save(tmp_path / "x.npy", frames()[:20])
    archive.index(tmp_path / "x.npy", K, **{how: True})
    assert archive.plan().is_wide
    assert_contract(archive.model, exact(20))


@pytest.mark.parametrize("group", ["images", "basis"])
def test_a_flipped_bit_is_named(tmp_path, in_runs, group):
    archive = fitted(tmp_path / "s", 20)
    commit = archive.snapshot().commit
    key = commit.segments[0].images.key(0) if group == "images" else commit.model.basis.key(3)
    data = bytearray((path := tmp_path / "s" / key).read_bytes())
    data[1000] ^= 1
    path.write_bytes(data)
    with pytest.raises(DamagedError, match=key):
        archive.fit(K + 1) if group == "images" else archive.project(frames()[:1])
    assert [problem.path for problem in archive.verify().problems] == [key]
    assert kit.orphans(archive) == set()


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_run_of_columns_is_read_by_byte_range(tmp_path, s3, place):
    location, options = (f"{s3.url}/s", s3.options) if place == "s3" else (tmp_path / "s", None)
    archive = streampca.open(location, create=True, storage_options=options)
    archive.ingest(frames()[:40])
    snapshot, positions, run = archive.snapshot(), np.array([0, 3, 25, 39]), slice(60_000, 67_500)
    wanted = frames()[positions].reshape(4, -1)[:, run]
    np.testing.assert_array_equal(pixels.take_run(snapshot, positions, run), wanted)
    archive.store.storage.write(key := snapshot.segments[0].images.key(0), b"short")
    with pytest.raises(DamagedError, match=f"{key} is cut short"):
        pixels.take_run(snapshot, positions, run)


def test_a_cluster_on_s3_gives_what_threads_on_a_disk_do(tmp_path, cluster, s3, monkeypatch):
    monkeypatch.setattr(sides, "_LEAST_BANDS", 0)
    options = {"scheduler": cluster.scheduler_address, "storage_options": s3.options}
    with fitted(f"{s3.url}/s", 12, **options) as remote:
        theirs = remote.index(frames()[12:14]).model
        assert remote.store.storage.names("scratch") == ["zarr.json"]
    ours = fitted(tmp_path / "s", 12).index(frames()[12:14]).model
    assert np.linalg.norm(ours.components - theirs.components, axis=1).max() < 1e-5
    assert_contract(theirs, exact(14))


@pytest.mark.parametrize(("stop_at", "n_made"), [("Pass 2", 1), ("Writing", None)])
def test_a_fit_resumes_from_its_last_pass(tmp_path, monkeypatch, stop_at, n_made):
    monkeypatch.setattr(scratch, "CHECKPOINT_AFTER_S", 0)
    noise, rest = np.random.default_rng(0).integers(0, 256, (100, 256, 256), np.uint8), []
    with pytest.raises(KeyboardInterrupt):
        opened(tmp_path / "s", [], stop_at).index(noise, K)
    model = (archive := opened(tmp_path / "s", rest)).index(noise, K).model
    assert "Pass 1" not in rest
    assert f"{n_made or ''} of its passes" in model.notes[0]
    assert_contract(model, spectrum(noise))
    assert kit.orphans(archive) == set()


def test_a_checkpoint_s_verdict_does_not_hold_for_another_tolerance(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "CHECKPOINT_AFTER_S", 0)
    with pytest.raises(KeyboardInterrupt):
        opened(tmp_path / "s", [], "Writing").index(frames()[:100], K, tol=1e-2)
    assert opened(tmp_path / "s", []).fit(K, tol=1e-7).estimated_error <= 1e-7


def test_a_model_of_the_long_side_is_stored_in_runs_too(tmp_path, in_runs):
    archive = streampca.open(tmp_path / "s", create=True)
    archive.index(frames()[:10], K, solver="tsqr")
    assert not isinstance(archive.model.basis, np.ndarray)
    assert_contract(archive.index(frames()[10:12]).model, exact(12))


def test_a_model_that_was_cleared_away_is_not_called_damaged(tmp_path, in_runs):
    archive = fitted(tmp_path / "s", 10)
    model = archive.model
    archive.fit(K + 1)
    archive.compact()
    with pytest.raises(ConflictError, match=r"take `archive\.model` again"):
        model.project(frames()[0])


def test_failed_and_killed_jobs_leave_nothing_once_the_command_is_repeated(tmp_path):
    archive = fitted(tmp_path / "s", 10)
    with pytest.raises(KeyboardInterrupt):
        opened(tmp_path / "s", [], "Encoding").index(frames()[10:12])
    assert kit.orphans(archive) == set()
    left = StoreWorkspace(archive.store, "update").empty([1], 9, "float32", lasting=False)
    left[:, 0:] = np.ones((1, 9))
    assert len(kit.orphans(archive)) == 1
    archive.update()
    assert kit.orphans(archive) == set()
