"""Nystrom and block Krylov, on matrices with planted eigenpairs."""

import numpy as np
import pytest

from streampca.pca.linalg.krylov import Krylov, nystrom
from tests.oracles import planted_matrix

N_VALUES, WIDTH = 200, 20


def random_rows(n_rows=WIDTH):
    return np.linalg.qr(np.random.default_rng(1).standard_normal((N_VALUES, n_rows)))[0].T


def iterated(matrix, n_passes, room, *, definite=True, background=0.0):
    """The eigenpairs after so many passes, and the most rows that were held."""
    krylov = Krylov(N_VALUES, "float64", definite=definite, background=background)
    rows, most = random_rows(), 0
    for _ in range(n_passes):
        krylov.add(rows, rows @ matrix)
        values, basis = krylov.finish(WIDTH)
        most = max(most, len(krylov))
        rows = krylov.next_rows(basis, basis[:0], room)
    return values, basis, most


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("float64", 1e-12)])
def test_nystrom_is_exact_once_the_rows_outnumber_the_rank(dtype, error):
    spectrum = np.linspace(5, 1, 8)
    matrix, axes = planted_matrix(spectrum, N_VALUES)
    rows = random_rows()
    values, basis = nystrom(rows.astype(dtype), (rows @ matrix).astype(dtype), WIDTH)
    np.testing.assert_allclose(values, spectrum, rtol=error)
    np.testing.assert_allclose(np.abs(basis @ axes[:8].T), np.eye(8), atol=error)


def test_nystrom_is_its_formula_and_lies_between_ritz_and_the_truth():
    spectrum = 1 / np.arange(1, N_VALUES + 1)
    matrix, rows = planted_matrix(spectrum, N_VALUES)[0], random_rows()
    products = rows @ matrix
    values, basis = nystrom(rows, products, WIDTH)
    formula = products.T @ np.linalg.solve(rows @ products.T, products)
    np.testing.assert_allclose(basis.T * values @ basis, formula, atol=1e-14)
    assert (np.linalg.eigvalsh(rows @ products.T)[::-1] < values).all()
    assert (values < spectrum[:WIDTH]).all()


def test_nystrom_finds_faint_values_of_features_on_their_own_scales():
    spectrum = np.logspace(0, -20, 6)
    rows = np.eye(8, N_VALUES)
    values, _ = nystrom(rows, rows * np.pad(spectrum, (0, N_VALUES - 6)), 8)
    np.testing.assert_allclose(values, spectrum, rtol=1e-12)


def test_earlier_blocks_speed_convergence_and_a_restart_bounds_them():
    spectrum = np.arange(1, N_VALUES + 1) ** -0.3
    matrix, _ = planted_matrix(spectrum, N_VALUES)
    errors = []
    for room in (0, 2 * WIDTH, N_VALUES):
        values, _, most = iterated(matrix, 8, room)
        assert most == min(room + WIDTH, 8 * WIDTH)
        errors.append(np.abs(values[:10] / spectrum[:10] - 1).max())
    assert errors[0] > 100 * errors[1] > 100 * errors[2]
    assert errors[2] < 1e-9


@pytest.mark.parametrize("definite", [True, False])
def test_eigenpairs_converge_with_the_background_added(definite):
    spectrum = 1 / np.arange(1, N_VALUES + 1)
    if not definite:  # As after a removal.
        spectrum[-5:] = -0.3
    matrix, axes = planted_matrix(spectrum, N_VALUES)
    values, basis, _ = iterated(matrix, 10, 2 * WIDTH, definite=definite, background=0.5)
    np.testing.assert_allclose(values[:8], spectrum[:8] + 0.5, rtol=1e-9)
    np.testing.assert_allclose(np.abs(basis[:8] @ axes[:8].T), np.eye(8), atol=1e-6)
