"""Images with missing pixels: masked where all lack them, and otherwise filled from a model."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import streampca
from streampca.errors import InputError, NoModelError
from streampca.indexing import fit, refilling
from streampca.pca.transforms.gap_model import GapModel
from streampca.recipe import Recipe
from streampca.sources.preprocess.geometry import resized
from streampca.store import chunks, pixels, vectors
from tests.oracles import assert_contract, planted, rows_of, spectrum
from tests.store import kit

pytestmark = pytest.mark.usefixtures("no_fsync")
K = 3


@pytest.fixture
def few_rounds(monkeypatch):
    """For tests of how a fill is used, however good it is."""
    monkeypatch.setattr(refilling, "MAX_ROUNDS", 2)


def fields(n_images, seed=0, shape=(12, 20), cloud=0.02):
    """Temperatures in kelvin, with land in a corner and cloud that differs by image."""
    rows = planted(n_images, np.prod(shape), 30 / np.arange(1, 9), seed)[0] + 280
    images = rows.reshape(n_images, *shape).astype(np.float32)
    images[np.random.default_rng(seed).random(images.shape) < cloud] = np.nan
    images[:, :3, :5] = np.nan
    return images


def regressed(rows, mean, basis, ridges):
    """With each row's gaps filled by a ridge regression, in float64."""
    rows, basis = rows.copy(), np.asarray(basis, float)
    for row in rows:
        seen = ~np.isnan(row)
        matrix = np.vstack([basis[:, seen].T, np.diag(np.sqrt(ridges))])
        code = np.linalg.lstsq(matrix, np.append((row - mean)[seen], 0 * ridges))[0]
        row[~seen] = (mean + code @ basis)[~seen]
    return rows


def filled(images, model):
    """The model's vectors, once they are seen to be those that its transform stands for."""
    rows, gaps = rows_of(images), model.transform.gap_model
    rows = np.where(is_used := ~np.isnan(model.mean_image).ravel(), rows, 0)
    if gaps:
        wanted = regressed(rows, gaps.mean, gaps.basis, gaps.ridges)
    else:
        variances, n_left = model.explained_variance, is_used.sum() - model.n_components
        noise = (model.total_variance - variances.sum()) / n_left
        wanted = regressed(rows, model.mean, model.components, noise / variances)
    vectors = model.vectors(images.reshape(len(images), -1))
    np.testing.assert_allclose(vectors, wanted, atol=2e-4, rtol=0)
    return vectors.astype(float)


def blotched(n_images, rank, missing=0.25, side=24, dtype="float32"):
    """A planted rank in noise of deviation 1: whole, and with blotches missing."""
    rng = np.random.default_rng(rank)
    rows = planted(n_images, side * side, np.geomspace(20, 2, rank) * side)[0]
    whole = (rows + rng.standard_normal(rows.shape)).reshape(-1, side, side).astype(dtype)
    cloud = gaussian_filter(rng.standard_normal(whole.shape), (0, 2, 2), mode="wrap")
    return whole, np.where(cloud > np.quantile(cloud, 1 - missing), np.nan, whole)


def gap_error(model, whole, cloudy):
    errors = model.vectors(cloudy.reshape(len(cloudy), -1)).reshape(whole.shape) - whole
    return np.sqrt(np.square(errors[np.isnan(cloudy)]).mean())


def indexed(path, images):
    archive = streampca.open(path, create=True)
    return archive, archive.index(images, K)


def test_gaps_are_stored_as_they_are_and_the_fit_says_what_it_did(tmp_path):
    archive, done = indexed(tmp_path / "s", images := fields(40))
    assert (done.ingested.added, done.ingested.with_gaps) == (40, 40)
    np.testing.assert_array_equal(archive.images.compute(scheduler="synchronous"), images)
    model, is_land = done.model, np.isnan(rows_of(images)).all(axis=0)
    assert_contract(model, spectrum(filled(images, model)))
    assert np.abs(model.components[:, is_land]).max() < 1e-12
    share = np.isnan(rows_of(images)[:, ~is_land]).mean()
    assert model.notes[0].startswith("15 pixels were missing in every image")
    assert model.notes[1].startswith(f"{100 * share:.3g}% of the values were missing")
    assert "components. The fill settled after" in model.notes[1]
    assert "those of the filled images" in model.notes[1]
    assert model.passes > 2 + archive.snapshot().commit.transform.gap_rounds
    assert archive.verify().ok
    assert kit.orphans(archive) == set()


def test_queries_and_updates_use_the_fill_of_the_last_fit(tmp_path, few_rounds):
    archive, done = indexed(tmp_path / "s", images := fields(40))
    more = fields(10, seed=1)
    more[8:, 0, 0] = 300  # Land, which stays masked in a query.
    model = archive.index(more[:8], refit=False).model
    stored = filled(np.concatenate([images, more[:8]]), done.model)
    assert_contract(model, spectrum(stored))
    asked = filled(more[8:], done.model)
    for result, query in zip(archive.match(more[8:], 3), asked, strict=True):
        wanted = np.sort(np.square(stored - query).sum(axis=1))[:3]
        np.testing.assert_allclose([match.distance for match in result.matches], wanted, rtol=1e-5)
    codes = (asked - model.mean) @ model.components.T
    np.testing.assert_allclose([one.code for one in archive.project(more[8:])], codes, atol=1e-3)
    np.testing.assert_allclose(archive.model.project(more[8:]), codes, atol=1e-3)
    (rebuilt,) = archive.reconstruct(more[9:])
    np.testing.assert_array_equal(
        np.isnan(rebuilt.pixels).ravel(), np.isnan(done.model.mean_image).ravel()
    )
    assert np.isnan(archive.index(more[8:], refit=False).model.mean_image).sum() == 14
    archive.rollback(model.version)
    assert np.isnan(archive.model.mean_image).sum() == 15
    assert archive.verify().ok


@pytest.mark.parametrize("is_masked", [False, True])
def test_values_where_no_image_had_any_bring_a_refit(tmp_path, few_rounds, is_masked):
    images = kit.images(30, 0).astype(np.float32)
    images[:20, 0, 0], mask = np.nan, np.ones(kit.SHAPE)
    mask[0, 0] = not is_masked
    archive = streampca.open(tmp_path / "s", create=True)
    archive.index(images[:20], 2, mask=mask)
    model = archive.index(images[20:]).model
    assert any("Refitted" in note for note in model.notes) != is_masked
    assert np.isnan(archive.reconstruct(images[29:])[0].pixels).sum() == is_masked


def test_the_first_gaps_are_filled_from_the_model_and_bring_a_refit(tmp_path, few_rounds):
    whole, cloudy = np.nan_to_num(fields(40, cloud=0), nan=270), fields(9, seed=1)
    archive, done = indexed(tmp_path / "s", whole)
    wanted = np.square(rows_of(whole) - filled(cloudy[:1], done.model)).sum(axis=1).min()
    assert archive.match(cloudy[:1])[0].matches[0].distance == pytest.approx(wanted, rel=1e-5)
    archive.ingest(cloudy)
    assert archive.match(cloudy[:1])[0].matches[0].distance == 0
    model, both = archive.update(), np.concatenate([whole, cloudy])
    assert "some now have missing pixels" in model.notes[0]
    assert_contract(model, spectrum(filled(both, model)))


def test_stores_with_gaps_merge(tmp_path, few_rounds):
    indexed(tmp_path / "a", first := fields(30))
    indexed(tmp_path / "b", second := fields(20, seed=1))
    merged, both = streampca.open(tmp_path / "m", create=True), np.concatenate([first, second])
    model = merged.merge([tmp_path / "a", tmp_path / "b"]).model
    assert_contract(model, spectrum(filled(both, model)))


def test_a_merge_unmasks_the_pixels_that_the_other_store_has(tmp_path, few_rounds):
    archive, _ = indexed(tmp_path / "a", first := fields(30))
    indexed(tmp_path / "b", second := np.nan_to_num(fields(20, seed=1), nan=280))
    model, both = archive.merge([tmp_path / "b"]).model, np.concatenate([first, second])
    assert not np.isnan(model.mean_image).any()
    assert_contract(model, spectrum(filled(both, model)))


def test_the_short_side_reads_filled_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(refilling, "MAX_ROUNDS", 3)
    runs, take_run = [], pixels.take_run
    monkeypatch.setattr(pixels, "take_run", lambda *given: take_run(*(runs.append(1) or given)))
    archive, done = indexed(tmp_path / "s", images := fields(14, shape=(256, 260)))
    assert archive.plan().is_wide
    assert runs
    assert_contract(done.model, spectrum(filled(images, done.model)))
    assert archive.match(images[3], 1)[0].matches[0].distance == 0
    assert archive.verify().ok
    assert kit.orphans(archive) == set()


def test_a_mask_too_large_for_the_cache_is_read_once_for_all_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 64)
    archive, done = indexed(tmp_path / "s", images := fields(9, cloud=0))
    snapshot, storage = archive.snapshot(), archive.store.storage
    archive.store.cache.resize(4000)
    asked, read = [], storage.read_many
    monkeypatch.setattr(storage, "read_many", lambda spans: read(asked.extend(spans) or spans))
    runs = [
        vectors.take_run(snapshot, np.arange(9), slice(at, at + 16)) for at in range(0, 240, 16)
    ]
    np.testing.assert_allclose(np.hstack(runs), filled(images, done.model), rtol=1e-7)
    stored = snapshot.commit.transform
    assert len(asked) == stored.factors.n_chunks > 2


def test_every_command_takes_gaps_or_says_why_not(tmp_path, few_rounds):
    archive, images = streampca.open(tmp_path / "s", create=True), fields(40).round()
    archive.ingest(images, labels=list("ab" * 20))
    archive.report(tmp_path / "before.html")
    with pytest.raises(NoModelError, match="missing pixel"):
        archive.match(images[:1])
    archive.fit(K)
    archive.report(tmp_path / "after.html")
    archive.match(images[:2], sheet=tmp_path / "sheet.png")
    assert archive.classify(images[1:2], method="subspace")[0].label in "ab"
    assert np.isfinite([one.score for one in archive.outliers()]).all()
    archive.export(tmp_path / "model.npz")
    assert archive.match(images[:1], 1, metric="correlation")[0].matches[0].position == 0
    with pytest.raises(InputError, match="other units"):
        archive.match(images[:1] / 300)
    with pytest.raises(InputError, match="missing pixels"):
        archive.locate(np.full((40, 50), 280, np.float32))


def test_masked_pixels_have_no_part_in_the_threshold_of_duplicates(tmp_path):
    images = fields(20, cloud=0)
    images[:, :6] = np.nan
    images[7] = images[3] + 0.01
    archive, _ = indexed(tmp_path / "s", images)
    assert [group.positions for group in archive.duplicates(threshold=0.011)] == [[3, 7]]
    assert archive.duplicates(threshold=0.009) == []


def test_a_fit_that_fails_leaves_no_fill_behind(tmp_path, few_rounds, monkeypatch):
    archive, done = indexed(tmp_path / "s", fields(9)[:1])
    assert done.model is None
    assert kit.orphans(archive) == set()

    def interrupt(*_):
        raise KeyboardInterrupt

    archive.ingest(fields(30, seed=1))
    monkeypatch.setattr(fit, "_solved", interrupt)
    with pytest.raises(KeyboardInterrupt):
        archive.fit(K, weights=np.full((12, 20), 2.0))
    assert kit.orphans(archive) == set()


@pytest.mark.parametrize("field", ["gap_mean", "gap_basis"])
def test_a_damaged_fill_is_repaired_by_a_fit(tmp_path, few_rounds, field):
    archive = streampca.Archive(tmp_path / "s")
    model = archive.index(fields(40), K, weights=np.full((12, 20), 2.0)).model
    (tmp_path / "s" / getattr(archive.snapshot().commit.transform, field).key(0)).unlink()
    assert archive.verify(repair=True).lost == []
    np.testing.assert_array_equal(archive.model.mean_image, model.mean_image)
    assert archive.verify().ok
    assert kit.orphans(archive) == set()


def test_the_example_fills_blotches_to_within_the_noise(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gaps.py", "200", "24"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gaps.py"))
    printed = capsys.readouterr().out
    assert "filled from 10 components. The fill settled" in printed
    assert 1 <= float(re.search(r"with the model: (\S+)", printed)[1]) < 1.5
    assert float(re.search(r"with the mean alone: (\S+)", printed)[1]) > 10


def test_the_fill_is_as_good_for_a_share_of_the_variance_with_no_mean(tmp_path):
    whole, cloudy = blotched(150, 4)
    model = streampca.Archive(tmp_path / "s").index(cloudy, 0.9, center=False).model
    assert gap_error(model, whole, cloudy) < 1.15


def test_a_small_k_does_not_limit_the_fill(tmp_path):
    whole, cloudy = blotched(300, 36, missing=0.04, side=16)
    assert gap_error(indexed(tmp_path / "s", cloudy)[1].model, whole, cloudy) < 1.5


def test_pixels_that_are_mostly_missing_are_filled_too(tmp_path):
    whole, _ = blotched(300, 3, side=12)
    is_gap = np.random.default_rng(0).random(whole.shape) < np.linspace(0, 0.9, 12)
    model = streampca.Archive(tmp_path / "s").index(np.where(is_gap, np.nan, whole), "auto").model
    assert gap_error(model, whole, np.where(is_gap, np.nan, whole)) < 1.2
    assert model.n_components == 3


def test_locate_takes_a_store_whose_gaps_were_removed(tmp_path):
    whole, cloudy = blotched(12, 4)
    archive, _ = indexed(tmp_path / "s", whole)
    np.save(tmp_path / "cloudy.npy", cloudy[:2])
    archive.ingest(tmp_path / "cloudy.npy")
    with pytest.raises(InputError, match="missing pixels"):
        archive.locate(scene := np.pad(whole[5], 8))
    archive.remove(tmp_path / "cloudy.npy")
    assert archive.locate(scene)[0].detections[0].position == 5


def test_a_fit_that_conflicts_starts_again_and_leaves_nothing_behind(
    tmp_path, few_rounds, monkeypatch
):
    archive, images = streampca.Archive(tmp_path / "s"), fields(30, cloud=0.01)
    archive.ingest(images[:20])
    version, solved, seen = archive.info().version, fit._solved, []
    archive.ingest(images[20:])

    def rolled_back_meanwhile(job, *rest):
        seen.append(job.snapshot.n_images)
        if len(seen) == 1:
            archive.rollback(version)
        return solved(job, *rest)

    monkeypatch.setattr(fit, "_solved", rolled_back_meanwhile)
    model = archive.fit(K, mask=np.ones((12, 20)))
    assert seen == [30, 20]
    assert_contract(model, spectrum(filled(images[:20], model)))
    assert archive.verify().ok
    assert kit.orphans(archive) == set()


def test_a_large_store_settles_on_a_sample_and_a_cluster_agrees(tmp_path, monkeypatch, cluster):
    monkeypatch.setattr(refilling, "_LEAST_SAMPLE", 100)
    whole, cloudy = blotched(400, 3)
    with streampca.Archive(tmp_path / "s", scheduler=cluster.scheduler_address) as archive:
        model = archive.index(cloudy, "auto", center=False).model
        assert (model.n_components, model.mean.any()) == (3, False)
        assert archive.match(cloudy[7], 1)[0].matches[0].distance == 0
    assert gap_error(model, whole, cloudy) < 1.1
    assert streampca.open(tmp_path / "s").verify().ok


def test_images_that_are_almost_all_missing_stay_near_the_others(tmp_path):
    whole, cloudy = blotched(100, 4)
    cloudy[:3] = np.nan
    cloudy[1, 0, :2], cloudy[2, 0] = whole[1, 0, :2], whole[2, 0]
    model = indexed(tmp_path / "s", cloudy)[1].model
    vectors, mean = filled(cloudy[:3], model), model.transform.gap_model.mean
    np.testing.assert_allclose(vectors[0], mean, atol=1e-5)
    assert np.linalg.norm(vectors[1] - mean) < np.linalg.norm(rows_of(whole) - mean, axis=1).max()
    assert gap_error(model, whole[2:3], cloudy[2:3]) < 2
    assert gap_error(model, whole[3:], cloudy[3:]) < 1.15


def test_no_image_keeps_the_error_of_its_first_fill(tmp_path):
    noise = np.random.default_rng(1).normal(0, 0.03, (40, 12, 20)).astype(np.float32)
    model = indexed(tmp_path / "s", cloudy := fields(40, seed=1) + noise)[1].model
    errors = filled(cloudy, model) - rows_of(fields(40, seed=1, cloud=0) + noise)
    assert np.nanmax(np.abs(errors)) < 10 * 0.03


def test_notes_tell_of_a_fill_by_the_mean_and_of_one_that_has_not_settled(tmp_path, monkeypatch):
    whole, cloudy = blotched(60, 4)
    noise = np.where(np.isnan(cloudy), np.nan, np.random.default_rng(0).normal(size=whole.shape))
    assert "took its pixel's mean" in indexed(tmp_path / "a", noise)[1].model.notes[0]
    monkeypatch.setattr(refilling, "MAX_ROUNDS", 3)
    assert "had not settled after 3 rounds" in indexed(tmp_path / "b", cloudy)[1].model.notes[0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_image_gets_the_same_fill_in_any_batch_and_run(dtype):
    _, cloudy = blotched(70, 40, missing=0.5, side=70, dtype=dtype)
    rows, rng = cloudy.reshape(70, -1), np.random.default_rng(0)
    basis = np.linalg.qr(rng.standard_normal((rows.shape[1], 40)))[0].T.astype(dtype)
    model = GapModel(rng.standard_normal(rows.shape[1]), basis, rng.uniform(1e-3, 1, 40))
    model.fill(together := rows.copy())
    for part in (slice(0, 1), slice(5, 8), slice(30, 70)):
        model.fill(apart := rows[part].copy())
        np.testing.assert_array_equal(apart, together[part])
    model.fill(run := rows[:, 100:4500].copy(), slice(100, 4500), model.codes(rows))
    np.testing.assert_array_equal(run, together[:, 100:4500])


def test_land_alone_costs_one_read_and_needs_no_gap_model(tmp_path):
    archive, done = indexed(tmp_path / "s", images := fields(40, cloud=0))
    _, masked = indexed(tmp_path / "m", np.nan_to_num(images))
    assert done.model.passes == masked.model.passes + 1
    assert done.model.transform.gap_model is None
    assert "Refitted" not in str(archive.index(fields(9, seed=1, cloud=0), refit=False).model.notes)
    stored = filled(np.concatenate([images, fields(9, seed=1, cloud=0)]), archive.model)
    (query,) = filled(cloudy := fields(9, seed=2)[:1], archive.model)
    wanted = np.square(stored - query).sum(axis=1).min()
    assert archive.match(cloudy)[0].matches[0].distance == pytest.approx(wanted, rel=1e-5)


def test_cloud_after_land_and_a_doubling_each_bring_a_new_gap_model(tmp_path, few_rounds):
    archive, _ = indexed(tmp_path / "s", first := fields(30, cloud=0))
    archive.ingest(cloudy := fields(9, seed=1))
    assert archive.match(cloudy[:1])[0].matches[0].distance == 0
    model = archive.update(refit=False)
    assert "gaps outside the mask" in model.notes[0]
    assert_contract(model, spectrum(filled(np.concatenate([first, cloudy]), model)))
    assert "have doubled" in archive.index(fields(39, seed=2)).model.notes[0]


def test_resizing_neither_spreads_gaps_nor_darkens_their_neighbours():
    small = resized(
        np.where(np.isnan(fields(9, shape=(24, 40))), np.nan, 280), Recipe((12, 20), "f8")
    )
    assert np.isnan(small[:, 0, :2]).all()
    np.testing.assert_allclose(small[:, 3:, 4:][~np.isnan(small[:, 3:, 4:])], 280, rtol=1e-6)
    assert np.isnan(small[:, 3:, 4:]).mean() < 0.005
