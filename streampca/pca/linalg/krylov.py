"""The leading eigenpairs of a symmetric operator, from its products with blocks of rows.

Block Krylov (Musco and Musco, 2015) with thick restarts, finished by the Nystrom step (Halko,
Martinsson and Tropp, 2011) or, where the operator may be indefinite, by Rayleigh-Ritz.
"""

import contextlib

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import tall


def nystrom(rows: Array, products: Array, width: int) -> tuple[Array, Array]:
    """(values, basis): the top eigenpairs of `Z.T (Q Z.T)^+ Z`, for Z = `products` and Q = `rows`.

    In float64 it also finds values that are lost in the rounding of the largest, provided that
    some of the rows are already at right angles to the strong directions.
    """
    gram = tall.inner(rows, products)
    # Of an entry and its mirror image, the one from the weaker product has less rounding.
    strength = np.abs(np.diag(gram))
    gram = np.where(strength[None, :] <= strength[:, None], gram, gram.T)
    noise, is_precise = tall.resolution(rows), rows.dtype == np.float64
    # The Gram matrix is scaled to a unit diagonal, so that weak rows count as much as strong ones.
    # A row whose q . z is under `faintest * least` of the largest is dropped.
    least = 100 * noise
    faintest = tall.QR_RESOLUTION / least if is_precise else noise
    scales = 1 / np.sqrt(np.maximum(strength, faintest * strength.max(initial=0) + 1e-300))
    whiten = _whitening(gram * np.outer(scales, scales), np.argsort(-strength), least) * scales
    values, vectors = _leading(tall.combined_gram(whiten, products), width, noise)
    if is_precise and 0 < len(values) < min(width, len(rows)):
        return _faint_too(whiten, products, width)
    return values, _basis(values, vectors, whiten, products)


def _basis(values: Array, vectors: Array, whiten: Array, products: Array) -> Array:
    weights = vectors / np.sqrt(values)[:, None] @ whiten
    return tall.cholesky_qr(tall.combine_rows(weights, products))


def _faint_too(whiten: Array, products: Array, width: int) -> tuple[Array, Array]:
    """`nystrom`'s last step by QR and SVD, for features on very different scales.

    A component is rounding if it is faint beside the features that it is made of. How large
    other features are does not matter.
    """
    roots, vectors = tall.right_singular(tall.combined_triangle(whiten, products))
    values = np.square(roots)
    values = values[values > tall.QR_RESOLUTION * values[0]][:width]
    basis = _basis(values, vectors[: len(values)], whiten, products)
    of_features = np.einsum("i,ij,ij->j", values, basis, basis)
    is_real = values > tall.GRAM_RESOLUTION * np.einsum("j,ij,ij->i", of_features, basis, basis)
    return (values, basis) if is_real.all() else (values[is_real], basis[is_real])


def _whitening(gram: Array, order: Array, least: float) -> Array:
    """W such that `W.T @ W` inverts `gram`, but for its eigenvalues under `least`.

    Each way keeps weak rows apart from strong ones, whose rounding would swamp them: Cholesky by
    taking them in `order`, and the slower, rank-revealing one by being symmetric.
    """
    with contextlib.suppress(np.linalg.LinAlgError):
        inverse = tall.inverse_root(gram[np.ix_(order, order)])
        if np.square(inverse).sum() < 1 / least:
            return inverse[:, np.argsort(order)]
    values, vectors = tall.eigen(gram)
    keep = values > least
    root: Array = (vectors[keep].T / np.sqrt(values[keep])) @ vectors[keep]
    return root


def _leading(matrix: Array, width: int, noise: float) -> tuple[Array, Array]:
    values, vectors = tall.eigen((matrix + matrix.T) / 2)
    rank = min(width, int((values > noise * np.abs(values).max(initial=0)).sum()))
    return values[:rank], vectors[:rank]


class Krylov:
    """Orthonormal rows with known products. The operator adds `background` times the identity."""

    def __init__(self, n_values: int, dtype: str, *, definite: bool, background: float) -> None:
        self._rows = self._products = np.empty((0, n_values), dtype)
        self._definite, self._background = definite, background

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, rows: Array, products: Array) -> None:
        if len(self._rows):
            self._rows = np.concatenate([self._rows, rows])
            self._products = np.concatenate([self._products, products])
        else:
            self._rows, self._products = rows, products

    def _ritz(self, width: int) -> tuple[Array, Array]:
        gram = tall.inner(self._rows, self._products) + self._background * np.eye(len(self._rows))
        return _leading(gram, width, tall.resolution(self._rows))

    def finish(self, width: int) -> tuple[Array, Array]:
        """(values, basis), at most `width` of each."""
        if self._definite:
            values, basis = nystrom(self._rows, self._products, width)
            return values + self._background, basis
        values, vectors = self._ritz(width)
        return values, tall.cholesky_qr(tall.combine_rows(vectors, self._rows))

    def next_rows(self, basis: Array, augmentation: Array, room: int) -> Array:
        """What to multiply next, given the latest `basis` and other promising rows.

        Restarts first, so that no more than `room` earlier rows are held.
        """
        if not self._definite:
            basis = tall.combine_rows(self._ritz(len(basis))[1], self._products)
        if not room:
            self._rows = self._products = np.empty((0, basis.shape[1]), basis.dtype)
            return tall.extended(basis, augmentation)
        if len(self._rows) > room:
            vectors = self._ritz(room)[1]
            self._rows = tall.combine_rows(vectors, self._rows)
            self._products = tall.combine_rows(vectors, self._products)
        return tall.extension(self._rows, np.concatenate([basis, augmentation]))
