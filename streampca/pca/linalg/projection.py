"""Projecting rows that are in memory, (n, D), onto a basis, (k, D), about a mean, (D,).

The mean's dtype sets the precision.
"""

import numpy as np

from streampca.arrays import Array, Rows
from streampca.pca.linalg.blocks import Centering, Centred, Coordinates

_BLOCK_ROWS = 1024


def project(rows: Array, mean: Array, basis: Rows) -> Coordinates:
    """For any number of rows, with no converted copy of all the rows or of the basis."""
    centering = Centering(mean, 1.0, mean.dtype.name)
    codes, squares = np.empty((len(rows), len(basis)), mean.dtype), np.empty(len(rows))
    for start in range(0, len(rows), _BLOCK_ROWS):
        run = slice(start, start + _BLOCK_ROWS)
        codes[run], squares[run] = Centred(rows[run], centering).project(basis, centering.dtype)
    return Coordinates(codes, squares)


class Decomposition:
    """For one block, centred whole. Its codes alone cost less than `project` does."""

    def __init__(self, rows: Array, mean: Array, basis: Array) -> None:
        self._centred, self._basis = np.subtract(rows, mean, dtype=mean.dtype), basis
        self.codes: Array = self._centred @ basis.T

    def residuals(self) -> Array:
        """`Coordinates.residuals` by a second product, so that small ones do not cancel."""
        left: Array = np.square(self._centred - self.codes @ self._basis).sum(axis=1)
        return left
