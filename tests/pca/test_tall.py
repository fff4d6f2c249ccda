"""The orthogonalisations, on rows with planted singular values."""

import numpy as np
import pytest

from streampca.pca.linalg import tall
from tests.oracles import planted

N_VALUES = 5000  # More than one run of columns.
PRECISIONS = pytest.mark.parametrize(("dtype", "error"), [("float32", 2e-6), ("float64", 1e-14)])


def assert_orthonormal(rows, error):
    rows = rows.astype(np.float64)
    np.testing.assert_allclose(rows @ rows.T, np.eye(len(rows)), atol=error, rtol=0)


@PRECISIONS
def test_cholesky_qr_is_gram_schmidt(dtype, error):
    noise, axes = planted(13, N_VALUES, np.full(12, 0.1))
    rows = (axes + noise[:12]).astype(dtype)
    q, r = np.linalg.qr(rows.astype(np.float64).T)
    assert tall.cholesky_qr(rows) is rows
    assert_orthonormal(rows, error)
    np.testing.assert_allclose(rows, (q * np.sign(np.diag(r))).T, atol=error)


@PRECISIONS
def test_orth_gives_the_axes_in_order_and_drops_rounding(dtype, error):
    rows, axes = planted(30, N_VALUES, np.logspace(0, -2, 9))
    basis = tall.orth(rows.astype(dtype))
    assert_orthonormal(basis, error)
    np.testing.assert_allclose(np.abs(basis @ axes.T), np.eye(9), atol=1e3 * error)
    assert len(tall.orth(rows.astype(dtype), most=4)) == 4


@PRECISIONS
def test_an_extension_keeps_what_is_nearly_in_the_span_and_drops_what_is_in_it(dtype, error):
    axes = planted(13, N_VALUES, np.ones(12))[1]
    basis, small = axes[:10].astype(dtype), np.sqrt(error)
    rows = [axes[0] + small * axes[10], 1e-12 * axes[11], basis[3] - basis[4], 0 * axes[0]]
    whole = tall.extended(basis, np.array(rows, dtype))
    assert len(whole) == 12
    assert_orthonormal(whole, error)
    np.testing.assert_allclose(np.linalg.norm(whole[10:] @ axes[10:].T, axis=0), 1, atol=small)


def test_an_extension_stops_at_the_whole_space():
    rows = np.random.default_rng(0).standard_normal((9, 6))
    whole = tall.extended(np.eye(4, 6), rows)
    assert len(whole) == 6
    assert_orthonormal(whole, 1e-14)


def test_a_triangle_holds_singular_values_that_a_gram_matrix_loses():
    deviations = np.logspace(0, -10, 6)
    rows = planted(7, N_VALUES, deviations)[0]
    found = tall.right_singular(tall.combined_triangle(np.eye(7) / np.sqrt(6), rows))[0]
    np.testing.assert_allclose(found[:6], deviations, rtol=1e-5)
