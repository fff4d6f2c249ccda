"""The error estimate against a float64 oracle. `benchmarks/accuracy.py hard` runs a wider set."""

import numpy as np
import pytest

from streampca.pca.linalg import estimate
from streampca.pca.linalg.krylov import nystrom
from tests.oracles import planted_matrix
from tests.pca.hard import Case, judge

CASES = [
    # The components leave so little that float32 can neither reach it nor measure it.
    Case("low_rank 1e-06", "tall", "float32", 20, 3e-4, 814411),
    Case("low_rank 1e-07", "wide", "float32", 10, 3e-4, 933520),
    Case("low_rank 1e-05", "few", "float32", 20, 3e-4, 121493),
    Case("low_rank 1e-05", "tall", "float64", 10, 1e-6, 969111),
    Case("low_rank 0.0001", "few", "float32", 20, 3e-4, 1028377),
    Case("low_rank 1e-05", "wide", "uint16", 20, 1e-6, 682055),
    # The sketch's rounding looks like a residual of the weak components.
    Case("power_law 2", "few", "float32", 20, 1e-6, 977335),
    Case("steep 1e-05", "tall", "uint8", 50, 3e-4, 358397),
    # Strong directions that the start barely touches: fewer than k, as many, and more.
    Case("hot_pixels -3", "tall", "float32", 10, 3e-4, 59219),
    Case("hot_pixels -3", "wide", "float32", 20, 1e-2, 354265),
    Case("hot_pixels 0", "large", "uint16", 50, 3e-4, 1029521),
    Case("hot_pixels 5", "tall", "float64", 20, 1e-6, 96562),
    Case("rare_class 3", "tall", "float32", 5, 1e-2, 752218),
    # After several passes the variances need measuring.
    Case("saturated 1e-05", "wide", "float32", 20, 1e-6, 631493),
    Case("plateau 200", "wide", "float32", 5, 1e-6, 411557),
    # A flat spectrum needs every row in every pass.
    Case("noise", "large", "float32", 50, 3e-4, 480331),
    Case("feature_scales 1e+16", "few", "float64", 20, 3e-4, 189003),
    Case("textures 40", "wide", "uint8", 20, 3e-4, 0),
    Case("faint_texture", "wide", "uint16", 10, 3e-4, 0),
    Case("grain grass", "tall", "uint8", 20, 3e-4, 0),
    Case("gap 0.7", "few", "uint8", 10, 3e-4, 0),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(map(str, case[:5])))
def test_the_tolerance_is_met_and_the_estimate_is_near_the_truth(case):
    verdict = judge(case)
    assert verdict.faults == [], verdict


N_VALUES, K, WIDTH = 300, 10, 30
NO_OUTSIDE = estimate.Outside(0.0, np.empty((0, N_VALUES)))


def errors_of(matrix, values, basis, outside=NO_OUTSIDE):
    sketch = estimate.residual_sketch(estimate.probes(N_VALUES) @ matrix, values, basis)
    total = np.trace(matrix)
    left = total - values.sum()
    return estimate.estimate(values, basis, K, sketch, outside, total=total, left=left)


@pytest.mark.parametrize("power", [0.5, 1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_the_estimate_follows_the_true_error_as_iteration_shrinks_it(power, seed):
    spectrum = np.arange(1.0, N_VALUES + 1) ** -power
    matrix, _ = planted_matrix(spectrum, N_VALUES, seed)
    basis = np.linalg.qr(matrix @ np.random.default_rng(99).normal(size=(N_VALUES, WIDTH)))[0].T
    for _ in range(3):
        values, basis = nystrom(basis, basis @ matrix, WIDTH)
        held = np.vecdot(basis[:K] @ matrix, basis[:K])
        found = errors_of(matrix, values, basis)
        excess = (spectrum[:K].sum() - held.sum()) / spectrum[K:].sum()
        assert 1 / 3 < found.excess / excess < 3
        assert 1 < found.shortfall / (held - values[:K]).sum() < 6  # It errs high by design.


def test_exact_eigenpairs_have_no_error():
    spectrum = 1 / np.arange(1, N_VALUES + 1)
    matrix, axes = planted_matrix(spectrum, N_VALUES)
    found = errors_of(matrix, spectrum[:WIDTH], axes[:WIDTH])
    assert max(found.excess, found.variance) < 1e-20


@pytest.mark.parametrize("seen_by", ["the sketch", "the worst rows"])
def test_a_missed_direction_counts_though_no_residual_shows_it(seen_by):
    # Beside a strong tail, the sketch alone cannot single the direction out.
    tail = 0.001 if seen_by == "the sketch" else 0.9
    spectrum = np.r_[np.linspace(2, 1, K), np.full(N_VALUES - K - 1, tail), 3]
    matrix, axes = planted_matrix(spectrum, N_VALUES)
    outside = NO_OUTSIDE._replace(eigenvalue=3 * (seen_by == "the worst rows"))
    found = errors_of(matrix, spectrum[:WIDTH], axes[:WIDTH], outside)
    # It is 2 above the last component. The probes see its size of 3 with a standard error of 18%.
    assert found.excess * spectrum[K:].sum() == pytest.approx(2, abs=2 * 0.18 * 3)
    assert found.is_bound


def test_a_gain_is_the_rise_of_a_two_by_two_eigenvalue():
    couplings, gaps = np.array([0.3, 2, 1e-3]), np.array([1, 0, 5])
    rises = [np.linalg.eigvalsh([[0, c], [c, -g]])[1] for c, g in zip(couplings, gaps, strict=True)]
    np.testing.assert_allclose(estimate.gains_from(couplings**2, gaps), rises, rtol=1e-8)
