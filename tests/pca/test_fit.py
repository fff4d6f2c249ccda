import numpy as np
import pytest

import streampca
from streampca.errors import InputError
from streampca.pca.datasets import ArrayData
from streampca.pca.options import FitOptions
from streampca.pca.solver import fit, stopping
from streampca.runtime.compute import Compute
from streampca.store.models import as_model
from tests.oracles import archive_of, assert_contract, crops, errors, planted, spectrum


@pytest.mark.parametrize(("solver", "rtol"), [("tsqr", 1e-6), ("auto", 1e-6)])
def test_orl_known_answers(tmp_path, orl, solver, rtol):
    archive = archive_of(tmp_path, orl)
    model = archive.fit(0.9, solver=solver)
    assert model.n_components == 111
    known = [2823910.06, 2069739.46, 1097046.14]
    np.testing.assert_allclose(model.explained_variance[:3], known, rtol=rtol)
    assert_contract(model, spectrum(archive.images.compute()))


def test_fashion_known_answers(tmp_path, fashion, by_class):
    archive = archive_of(tmp_path, fashion / "train-images-idx3-ubyte.gz")
    model = archive.fit(0.9)
    assert model.n_components == 84
    assert model.total_variance == pytest.approx(4435836.30, abs=0.01)
    assert_contract(model, by_class[1])
    assert archive.fit(0.95).n_components == 187
    exact = archive.fit(3, solver="tsqr").explained_variance
    np.testing.assert_allclose(exact, [1288132.61, 787596.49, 267002.83], rtol=1e-6)


@pytest.mark.parametrize("tol", [3e-4, 1e-6])
def test_images_sorted_by_class_reach_the_tolerance(tmp_path, by_class, tol):
    images, exact = by_class
    assert_contract(archive_of(tmp_path, images).fit(tol=tol), exact, tol)


@pytest.mark.parametrize("shape", [(12_000, 16, 20), (700, 72, 56)], ids=["tall", "wide"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_photo_crops(tmp_path, shape, shuffled):
    images = crops(*shape)
    if shuffled:
        np.random.default_rng(1).shuffle(images)
    assert_contract(archive_of(tmp_path, images).fit(40), spectrum(images))


def test_plenty_of_images_take_one_full_pass(tmp_path):
    model = archive_of(tmp_path, crops(40_000, 12, 12)).fit(10)
    assert 1 < model.passes < 1.5


def test_detail_that_the_dct_misses_is_still_found(tmp_path):
    images = crops(1500, 48, 48).astype(np.float32)
    chequers = np.indices((48, 48, 3)).sum(axis=0) % 2 - 0.5
    images += np.random.default_rng(0).normal(0, 12, (1500, 1, 1, 1)) * chequers
    assert_contract(archive_of(tmp_path, images).fit(20), spectrum(images))


@pytest.fixture(scope="module")
def common():
    images = np.zeros((20_000, 400), np.float32)
    images[:, :380] = planted(20_000, 380, 1 / np.arange(1, 301) ** 0.5)[0]
    return images


@pytest.mark.parametrize("n_rare", [1, 4, 15, 30, 45, 100])
def test_a_rare_class_in_the_last_chunk(common, n_rare):
    # Just strong enough to be a component, and in pixels that no other image touches.
    images = common.copy()
    images[-n_rare:] = 0
    images[-n_rare:, 380:] = np.sqrt(20_000 * 0.12 / n_rare / 20)
    exact = spectrum(images)
    for seed in range(3):
        model = as_model(fit(ArrayData(images), FitOptions(10, seed=seed), Compute()), (400,))
        assert_contract(model, exact)
        assert np.square(model.components[:, 380:]).sum() > 0.99


def test_a_rare_class_larger_than_the_worst_rows_is_found_with_any_seed(common):
    images = common[:8000].copy()
    images[-40:] = 0
    images[-40:, 380:] = np.sqrt(8000 * 0.12 / 40 / 20)
    for seed in range(60):
        pca = fit(ArrayData(images), FitOptions(10, seed=seed), Compute(workers=1))
        assert np.square(pca.components[:, 380:]).sum() > 0.99


def test_a_fit_that_stops_short_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(stopping, "MAX_PASSES", 2)
    images = np.random.default_rng(0).integers(0, 256, (3000, 900), np.uint8)
    model = archive_of(tmp_path, images).fit(20)
    excess, _ = errors(model, spectrum(images))
    assert 3e-4 < excess < 3 * model.estimated_error
    assert "tolerance was not reached" in model.notes[0]


@pytest.mark.usefixtures("with_int8")
def test_the_same_seed_gives_the_same_model(tmp_path):
    images = crops(9000, 24, 24)
    one = archive_of(tmp_path / "a", images, workers=1)
    two = archive_of(tmp_path / "b", images, workers=2)
    first, again, other = one.fit(10, seed=3), one.fit(10, seed=3), two.fit(10, seed=3)
    np.testing.assert_array_equal(first.components, again.components)
    np.testing.assert_allclose(first.components, other.components, atol=1e-6)
    largest = np.abs(first.components).argmax(axis=1)
    assert (first.components[np.arange(10), largest] > 0).all()


def test_a_second_fit_starts_warm_and_keeps_the_settings(tmp_path):
    images = crops(3000, 16, 16)
    archive = archive_of(tmp_path, images[:-50])
    assert archive.fit(30, tol=1e-5).passes > 2
    archive.ingest(images[-50:])
    model = archive.fit()
    assert model.n_components == 30
    assert model.passes <= 2
    assert_contract(model, spectrum(images), 1e-5)


@pytest.mark.parametrize("shape", [(900, 60), (40, 3000)])
def test_tsqr_finds_planted_axes(tmp_path, shape):
    deviations = np.logspace(2, -2, 12)
    images, axes = planted(*shape, deviations)
    model = archive_of(tmp_path, images + 5).fit(12, solver="tsqr")
    np.testing.assert_allclose(model.explained_variance, deviations**2, rtol=1e-7)
    np.testing.assert_allclose(np.abs(model.components @ axes.T), np.eye(12), atol=1e-7)


@pytest.mark.parametrize("k", [0, -1, 1.5, float("nan"), "ten"])
def test_a_bad_k_is_refused(tmp_path, k):
    with pytest.raises(InputError, match="k must be"):
        streampca.open(tmp_path / "s", create=True).fit(k)
