"""The solver on the short side, on arrays in memory."""

import numpy as np
import pytest

from streampca.errors import NoVarianceError
from streampca.pca import solver
from streampca.pca.datasets import ArrayData
from streampca.pca.linalg import tall
from streampca.pca.options import FitOptions
from streampca.pca.solver import sides
from streampca.pca.solver.wide.binning import Binning
from streampca.runtime.compute import Compute
from streampca.store.models import as_model
from tests.oracles import assert_contract, planted, spectrum
from tests.pca.hard import Case, judge


@pytest.fixture(autouse=True)
def small_images_count_as_wide(monkeypatch):
    monkeypatch.setattr(sides, "LEAST_VALUES", 0)


def fit(rows, k, **options):
    data, options = ArrayData(rows), FitOptions(k, solver="krylov", **options)
    assert solver.first_plan(data, options, Compute())[1]
    return solver.fit(data, options, Compute(workers=1))


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("noise", "uint8"),
        ("faint_texture", "float32"),
        ("rare_class 40", "float32"),
        ("hot_pixels 5", "uint16"),
        ("low_rank 1e-06", "float32"),
        ("feature_scales 1e+16", "float64"),
    ],
)
def test_hard_spectra_meet_the_contract_with_honest_estimates(kind, dtype):
    assert judge(Case(kind, "short", dtype, 10, 3e-4, 1)).faults == []


@pytest.mark.parametrize(
    ("gain", "offset", "dtype"), [(1e-30, 0, "float32"), (1e30, 0, "float32"), (1, 1e8, "float64")]
)
def test_scale_and_offset_change_nothing(gain, offset, dtype):
    rows = (planted(150, 1500, 50 / np.arange(1, 140))[0] * gain + offset).astype(dtype)
    assert_contract(as_model(fit(rows, 5), (1500,)), spectrum(rows))


@pytest.mark.parametrize(("share", "k"), [(0.9, 108), (1.0, 120)])
def test_a_share_of_the_variance_widens_the_basis(share, k):
    deviations = np.r_[np.linspace(1.02, 1, 107), np.full(13, 0.99)] if share < 1 else np.ones(120)
    pca = fit(planted(200, 1600, deviations)[0], share)
    assert pca.k == k
    np.testing.assert_allclose(pca.variances, deviations[:k] ** 2, rtol=0.01)


@pytest.mark.parametrize("n_images", [1, 3, 200])
def test_nothing_varies(n_images):
    with pytest.raises(NoVarianceError):
        fit(np.full((n_images, 1600), 7, np.uint8), 3)


@pytest.mark.parametrize("seed", range(20))
def test_every_value_falls_in_exactly_one_bin(seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(1, 200, 2), rng.integers(1, 7))[: 1 + seed % 3]
    rows = rng.integers(0, 9, (2, np.prod(shape))).astype(float)
    binning = Binning.of(shape, max(1, rows.shape[1] // rng.integers(1, 70)), "float64")
    sums = binning.sums(rows)
    assert sums.shape == (2, binning.n_bins(rows.shape[1]))
    np.testing.assert_array_equal(sums.sum(axis=1), rows.sum(axis=1))


def test_a_gram_matrix_s_root_keeps_short_rows_beside_long_ones():
    lengths = np.array([1e12, 1, 1e-12, 0])
    rows = np.random.default_rng(0).standard_normal((4, 50)) * lengths[:, None]
    root = tall.gram_root(rows @ rows.T)
    np.testing.assert_allclose(root @ root.T, rows @ rows.T, rtol=1e-9)


@pytest.mark.parametrize(("share", "k"), [(0.99, 148), (1.0, 149)])
def test_a_share_is_reached_after_the_first_pass_has_spanned_every_image(share, k):
    assert fit(planted(150, 1600, np.ones(149))[0], share).k == k


def test_the_side_that_fits_the_budget_is_taken():
    images = ArrayData(np.broadcast_to(np.uint8(0), (8192, 65536)))
    plans = [solver.first_plan(images, FitOptions(100), Compute(mb * 10**6)) for mb in (450, 1000)]
    assert [is_wide for _, is_wide in plans] == [False, True]
