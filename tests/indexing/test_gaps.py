"""Images with missing pixels: masked where all lack them, and otherwise filled with their mean."""

import numpy as np
import pytest

import streampca
from streampca.errors import InputError, NoModelError
from streampca.pca.solver import sides
from streampca.recipe import Recipe
from streampca.sources.preprocess.geometry import resized
from streampca.store import chunks, vectors
from tests.oracles import assert_contract, planted, rows_of, spectrum
from tests.store import kit

pytestmark = pytest.mark.usefixtures("no_fsync")
K = 3


def fields(n_images, seed=0, shape=(12, 20), cloud=0.02):
    """Temperatures in kelvin, with land in a corner and cloud that differs by image."""
    rows = planted(n_images, np.prod(shape), 30 / np.arange(1, 9), seed)[0] + 280
    images = rows.reshape(n_images, *shape).astype(np.float32)
    images[np.random.default_rng(seed).random(images.shape) < cloud] = np.nan
    images[:, :3, :5] = np.nan
    return images


def filled(images, fitted_on):
    seen = np.ma.masked_invalid(rows_of(fitted_on)).mean(axis=0)
    return np.where(seen.mask, 0, np.where(np.isnan(rows_of(images)), seen.data, rows_of(images)))


def indexed(path, images):
    archive = streampca.open(path, create=True)
    return archive, archive.index(images, K)


def test_gaps_are_stored_as_they_are_and_the_fit_says_what_it_did(tmp_path):
    archive, done = indexed(tmp_path / "s", images := fields(40))
    assert (done.ingested.added, done.ingested.with_gaps) == (40, 40)
    np.testing.assert_array_equal(archive.images.compute(scheduler="synchronous"), images)
    model, is_land = done.model, np.isnan(rows_of(images)).all(axis=0)
    assert_contract(model, spectrum(filled(images, images)))
    assert np.abs(model.components[:, is_land]).max() < 1e-12
    share = np.isnan(rows_of(images)[:, ~is_land]).mean()
    assert model.notes[0].startswith("15 pixels were missing in every image")
    assert model.notes[1].startswith(f"{100 * share:.3g}% of the values were missing")
    assert archive.verify().ok


def test_queries_and_updates_use_the_fill_of_the_last_fit(tmp_path):
    archive, done = indexed(tmp_path / "s", images := fields(40))
    more = fields(10, seed=1)
    more[:, 0, 0] = 300  # Land, which stays masked.
    model = archive.index(more[:8], refit=False).model
    stored = filled(np.concatenate([images, more[:8]]), images)
    assert_contract(model, spectrum(stored))
    assert "15 pixels masked then stay masked" in model.notes[0]
    asked = filled(more[8:], images)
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
    assert np.isnan(archive.fit().mean_image).sum() == 14
    archive.rollback(model.version)
    assert np.isnan(archive.model.mean_image).sum() == 15
    assert archive.verify().ok


def test_the_first_gaps_are_filled_from_the_model_and_bring_a_refit(tmp_path):
    whole, cloudy = np.nan_to_num(fields(40, cloud=0), nan=270), fields(9, seed=1)
    archive, _ = indexed(tmp_path / "s", whole)
    wanted = np.square(rows_of(whole) - filled(cloudy[:1], whole)).sum(axis=1).min()
    assert archive.match(cloudy[:1])[0].matches[0].distance == pytest.approx(wanted, rel=1e-5)
    archive.ingest(cloudy)
    assert archive.match(cloudy[:1])[0].matches[0].distance == 0
    model, both = archive.update(), np.concatenate([whole, cloudy])
    assert "some now have missing pixels" in model.notes[0]
    assert_contract(model, spectrum(filled(both, both)))


def test_stores_with_gaps_merge(tmp_path):
    indexed(tmp_path / "a", first := fields(30))
    indexed(tmp_path / "b", second := fields(20, seed=1))
    merged, both = streampca.open(tmp_path / "m", create=True), np.concatenate([first, second])
    assert_contract(
        merged.merge([tmp_path / "a", tmp_path / "b"]).model, spectrum(filled(both, both))
    )


def test_a_merge_unmasks_the_pixels_that_the_other_store_has(tmp_path):
    archive, _ = indexed(tmp_path / "a", first := fields(30))
    indexed(tmp_path / "b", second := np.nan_to_num(fields(20, seed=1), nan=280))
    model, both = archive.merge([tmp_path / "b"]).model, np.concatenate([first, second])
    assert not np.isnan(model.mean_image).any()
    assert_contract(model, spectrum(filled(both, both)))


def test_the_short_side_reads_filled_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(sides, "LEAST_VALUES", 0)
    archive, done = indexed(tmp_path / "s", images := fields(20, shape=(130, 140)))
    assert archive.plan().is_wide
    assert_contract(done.model, spectrum(filled(images, images)))
    assert archive.verify().ok


def test_a_fill_too_large_for_the_cache_is_read_once_for_all_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 256)
    archive, _ = indexed(tmp_path / "s", images := fields(9))
    snapshot, storage = archive.snapshot(), archive.store.storage
    archive.store.cache.resize(4000)
    asked, read = [], storage.read_many
    monkeypatch.setattr(storage, "read_many", lambda spans: read(asked.extend(spans) or spans))
    runs = [
        vectors.take_run(snapshot, np.arange(9), slice(at, at + 16)) for at in range(0, 240, 16)
    ]
    np.testing.assert_allclose(np.hstack(runs), filled(images, images), rtol=1e-7)
    stored = snapshot.commit.transform
    assert len(asked) == stored.gap_mean.n_chunks + stored.factors.n_chunks > 2


def test_every_command_takes_gaps_or_says_why_not(tmp_path):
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
    with pytest.raises(InputError, match="masked pixels"):
        archive.match(images[:1], metric="correlation")
    with pytest.raises(InputError, match="other units"):
        archive.match(images[:1] / 300)
    with pytest.raises(InputError, match="missing pixels"):
        archive.locate(np.full((40, 50), 280, np.float32))


def test_masked_pixels_have_no_part_in_the_threshold_of_duplicates(tmp_path):
    images = fields(20, cloud=0)
    images[:, :6] = np.nan
    images[7] = images[3] + 0.01
    archive, _ = indexed(tmp_path / "s", images)
    sea, _ = indexed(tmp_path / "sea", images[:, 6:])
    assert [(g.positions, g.threshold) for g in archive.duplicates()] == [
        (g.positions, g.threshold) for g in sea.duplicates()
    ]
    assert [group.positions for group in archive.duplicates(threshold=0.011)] == [[3, 7]]
    assert archive.duplicates(threshold=0.009) == []


def test_a_fit_that_fails_leaves_no_fill_behind(tmp_path):
    archive, done = indexed(tmp_path / "s", fields(9)[:1])
    assert done.model is None
    assert kit.orphans(archive) == set()


def test_a_damaged_fill_is_repaired_by_a_fit(tmp_path):
    archive, done = indexed(tmp_path / "s", fields(40))
    (tmp_path / "s" / archive.snapshot().commit.transform.gap_mean.key(0)).unlink()
    assert archive.verify(repair=True).lost == []
    np.testing.assert_array_equal(archive.model.mean_image, done.model.mean_image)
    assert archive.verify().ok
    assert kit.orphans(archive) == set()


def test_resizing_neither_spreads_gaps_nor_darkens_their_neighbours():
    small = resized(
        np.where(np.isnan(fields(9, shape=(24, 40))), np.nan, 280), Recipe((12, 20), "f8")
    )
    assert np.isnan(small[:, 0, :2]).all()
    np.testing.assert_allclose(small[:, 3:, 4:][~np.isnan(small[:, 3:, 4:])], 280, rtol=1e-6)
    assert np.isnan(small[:, 3:, 4:]).mean() < 0.005
