"""`k="auto"` takes the components that stand above the noise."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import streampca
from streampca.errors import InputError, NoVarianceError
from streampca.pca.noise import Spectrum
from streampca.pca.solver import sides
from tests.oracles import archive_of, assert_contract, crops, planted, spectrum

pytestmark = pytest.mark.usefixtures("no_fsync")


def noisy(n_images, n_values, rank, seed=0, noise=1.0):
    """The weakest component has twice the largest variance of noise whose own is 1."""
    deviations = np.sqrt(np.geomspace(20, 2, rank)) * (1 + np.sqrt(n_values / n_images))
    rows = planted(n_images, n_values, deviations, seed)[0]
    return np.float32(rows + noise * np.random.default_rng([seed, 1]).standard_normal(rows.shape))


def test_the_example(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["choose_k.py"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "choose_k.py"))
    *_, score, pure = capsys.readouterr().out.splitlines()
    assert score in ("Right in 19 of 20.", "Right in 20 of 20.")
    assert pure.startswith("Pure noise: No component of these 600 images")


@pytest.mark.parametrize("sizes", [(60, 60), (300, 40), (40, 2000)])
def test_white_noise_ends_just_under_its_floor(sizes):
    for seed in range(10):
        variances = spectrum(np.random.default_rng(seed).standard_normal(sizes))[2]
        floor = Spectrum(variances[:30], variances.sum(), sizes[0] - 1, sizes[1]).floor()
        assert floor.n_above == 0
        assert variances[0] < floor.level < 1.3 * variances[0]


@pytest.mark.parametrize(("n_images", "n_values", "rank"), [(3000, 100, 7), (700, 500, 90)])
def test_the_rank_is_found_within_the_contract(tmp_path, n_images, n_values, rank):
    archive = archive_of(tmp_path, rows := noisy(n_images, n_values, rank))
    model, exact = archive.fit("auto"), spectrum(rows)
    assert model.n_components == rank
    assert_contract(model, exact)
    assert exact[2][rank] < model.noise_floor < 1.1 * exact[2][rank]
    assert model.spare_variance[0] == pytest.approx(exact[2][rank], rel=0.1)
    assert archive.info().noise_floor == archive.model.noise_floor == model.noise_floor
    assert archive.fit(3).noise_floor == (
        None if rank > 60 else pytest.approx(model.noise_floor, 0.1)
    )


def test_the_short_side_grows_to_the_rank(tmp_path, monkeypatch):
    monkeypatch.setattr(sides, "LEAST_VALUES", 1)
    monkeypatch.setattr(sides, "is_wide", lambda *_: True)
    model = archive_of(tmp_path, rows := noisy(260, 3000, 60)).fit("auto")
    assert model.n_components == 60
    assert_contract(model, spectrum(rows))


def test_many_equal_components_are_not_taken_for_noise(tmp_path):
    rows = planted(700, 500, np.full(120, 6.0))[0] + noisy(700, 500, 0)
    assert archive_of(tmp_path, np.float32(rows)).fit("auto").n_components == 120


def test_masked_pixels_hold_no_noise(tmp_path):
    images, mask = noisy(500, 400, 6).reshape(500, 20, 20), np.arange(400).reshape(20, 20) < 240
    masked = archive_of(tmp_path, images).fit("auto", mask=mask)
    cropped = archive_of(tmp_path / "cropped", images[:, :12]).fit("auto")
    assert masked.n_components == cropped.n_components == 6
    assert masked.noise_floor == pytest.approx(cropped.noise_floor, rel=1e-3)


def test_noise_that_differs_by_pixel_is_not_taken_for_components(tmp_path):
    weights = np.cos(np.linspace(-1.5, 1.5, 400)).reshape(20, 20)
    archive = archive_of(tmp_path, noisy(2000, 400, 6).reshape(-1, 20, 20))
    assert archive.fit("auto", weights=weights).n_components == 6


@pytest.mark.parametrize("center", [True, False])
def test_constant_pixels_hold_no_noise(tmp_path, center):
    rows = noisy(400, 80, 4)
    model = archive_of(tmp_path, np.pad(rows, [(0, 0), (0, 160)])).fit("auto", center=center)
    assert model.n_components == 4
    assert model.noise_floor == pytest.approx((1 + np.sqrt(80 / 400)) ** 2, rel=0.1)


def test_a_crowd_of_noisy_pixels_is_only_noise(tmp_path):
    rows = noisy(300, 400, 0) * np.sqrt(1 + 9 * np.exp(-np.linspace(0, 12, 400), dtype="f4"))
    with pytest.raises(NoVarianceError, match="No component"):
        archive_of(tmp_path, rows).fit("auto")


@pytest.mark.parametrize("is_wide", [False, True])
def test_standardizing_a_strong_signal_adds_no_components(tmp_path, monkeypatch, is_wide):
    monkeypatch.setattr(sides, "LEAST_VALUES", 1)
    monkeypatch.setattr(sides, "is_wide", lambda *_: is_wide)
    rows = np.float32(planted(600, 400, [100, 80, 60, 40])[0] + noisy(600, 400, 0))
    archive = archive_of(tmp_path, rows[:550])
    model = archive.fit("auto", standardize=True)
    exact = spectrum(rows[:550] / rows[:550].std(axis=0, ddof=1, dtype="f8"))
    assert model.n_components == 4
    assert_contract(model, exact)
    assert exact[2][4] < model.noise_floor < exact[2][3]
    archive.ingest(rows[550:])
    model = archive.update()
    assert (model.n_components, len(model.notes)) == (4, 1)  # No refit.


def test_small_sources_count_and_hot_pixels_only_if_they_come_first(tmp_path):
    rows, rng = noisy(100, 3000, 0), np.random.default_rng(2)
    for start, deviation in ((0, 12), (8, 6), (16, 5)):  # Variances of 1,152, 288 and 200.
        rows[:, start : start + 8] += rng.normal(0, deviation, (100, 1))
    rows[:, -4:] *= [25, 9, 8, 8]
    assert archive_of(tmp_path, rows).fit("auto").n_components == 4


def test_counts_through_anscombe(tmp_path):
    roots = np.linspace(3, 9, 400) + planted(800, 400, [4, 3, 2, 1.5])[0]
    counts = np.random.default_rng(1).poisson(roots**2).astype(np.uint8).reshape(-1, 20, 20)
    assert archive_of(tmp_path, counts).fit("auto", transform="anscombe").n_components == 4


def test_images_with_no_noise_or_no_floor_say_so(tmp_path):
    model = archive_of(tmp_path, noisy(600, 200, 7, noise=0)).fit("auto")
    assert (model.n_components, model.noise_floor) == (7, 0)
    assert "no noise" in model.notes[0]
    model = archive_of(tmp_path / "photographs", crops(300, 12, 12)).fit("auto")
    assert (model.n_components, model.noise_floor) == (100, None)
    assert "no clear noise floor" in model.notes[0]
    assert "k = 100" in model.notes[0]


def test_updates_keep_k_until_the_spectrum_changes(tmp_path):
    archive, rows = streampca.Archive(tmp_path / "s"), noisy(1000, 200, 4)
    indexed = archive.index(noisy(300, 200, 0, seed=5), "auto")
    assert indexed.model is None
    assert "No component" in indexed.ingested.notes[-1]
    with pytest.raises(NoVarianceError, match="give -k a number"):
        archive.fit()
    assert archive.index(rows[:800]).model.n_components == 4
    assert archive.index(rows[:800], "auto").model.notes == ("The model is up to date.",)

    archive.ingest(rows[800:])
    model = archive.update(refit=False)
    assert model.n_components == 4
    assert model.noise_floor == pytest.approx((1 + np.sqrt(200 / 1300)) ** 2, rel=0.05)

    np.save(tmp_path / "new.npy", noisy(300, 200, 2, seed=9))
    model = archive.index(tmp_path / "new.npy").model
    assert model.n_components == 6
    assert "more components now stand" in model.notes[0]
    archive.remove(tmp_path / "new.npy")
    assert archive.update().n_components == 4


def test_other_words_are_refused(tmp_path):
    with pytest.raises(InputError, match="or auto"):
        archive_of(tmp_path, noisy(20, 10, 1)).fit("mle")
