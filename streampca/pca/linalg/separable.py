"""A basis of outer products, with one factor for each axis of an image.

The factors are those of the higher-order SVD (De Lathauwer, De Moor and Vandewalle, 2000). They
have so few entries that a small sample settles them. On photographs they come close to cosines.
"""

import math

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import slabs, tall

_CACHED_VALUES = 1 << 17


def separable_basis(images: Array, shape: tuple[int, ...], n_rows: int) -> Array:
    """The `n_rows` orthonormal products along which the centred (n, D) `images` vary most."""
    height = max(1, _CACHED_VALUES // images.shape[1])
    strips = list(slabs.runs(len(images), height))
    factors = []
    for axis, side in enumerate(shape):
        gram = np.zeros((side, side))
        for run in strips:
            stacked = images[run].reshape(-1, side, math.prod(shape[axis + 1 :]))
            lines = stacked.transpose(1, 0, 2).reshape(side, -1)
            gram += lines @ lines.T
        factors.append(tall.eigen(gram)[1].astype(images.dtype))

    def energies(run: slice) -> Array:
        coefficients = images[run].T
        for factor in factors:  # Each product moves the axis that it transforms to the end.
            coefficients = coefficients.reshape(len(factor), -1).T @ factor.T
        squares: Array = np.square(coefficients).reshape(-1, images.shape[1]).sum(axis=0)
        return squares

    strongest = np.argsort(-sum(slabs.shared(energies, strips)), kind="stable")[:n_rows]
    rows = np.ones((n_rows, 1), images.dtype)
    for factor, chosen in zip(factors[::-1], np.unravel_index(strongest, shape)[::-1], strict=True):
        rows = (factor[chosen, :, None] * rows[:, None]).reshape(n_rows, -1)
    return rows
