"""The first rows on the short side: the leading ones of the binned images."""

from collections.abc import Callable, Sequence

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import slabs, tall
from streampca.pca.solver.start import shift_for
from streampca.pca.solver.state import PrecisionError
from streampca.pca.solver.wide.matrix import Weighting
from streampca.pca.solver.wide.state import WideState

_SLAB_BINS = 512
_N_STEPS = 3  # Calibrated on a noisy movie and on crops of photographs: one pass then suffices.


def start(state: WideState, weighting: Weighting, binned: Sequence[Array]) -> Array:
    """Orthonormal rows at right angles to the mean's direction."""
    units, n_rows, dtype = weighting.units, len(weighting.roots), state.centering.dtype
    if state.plan.is_complete:
        return np.asarray(np.linalg.qr(units.T, mode="complete")[0]).T[len(units) :]
    # One image from each of `width` equal parts of the archive.
    ranks = ((np.arange(state.width) + state.rng.random()) * n_rows / state.width).astype(np.int64)
    products = weighting.centred(_times(binned, lambda slab: slab[ranks], state.width))
    rows = tall.orth(products)
    for _ in range(_N_STEPS):
        rows = weighting.widened(rows, state.width, state.rng)
        coefficients = weighting.coefficients(rows).astype(dtype)
        products = weighting.centred(_times(binned, coefficients.__matmul__, state.width))
        rows = tall.orth(products - shift_for(tall.inner(rows, products)) * rows)
    # They are nearly eigenvectors, so the rows of W will be nearly at right angles, and combining
    # those will cancel few digits.
    return weighting.widened(rows, state.width, state.rng)


def _times(binned: Sequence[Array], combine: Callable[[Array], Array], width: int) -> Array:
    """`B @ combine(B).T` for the binned rows B, where `combine` gives `width` rows."""
    n_rows, n_bins = sum(map(len, binned)), binned[0].shape[1]

    def product(run: slice) -> Array:
        total = np.zeros((n_rows, width), binned[0].dtype)
        for first in range(run.start, min(run.stop, n_bins), _SLAB_BINS):
            columns = slice(first, min(first + _SLAB_BINS, run.stop))
            slab = np.concatenate([block[:, columns] for block in binned])
            total += slab @ combine(slab).T
        return total

    products: Array = sum(slabs.over(product, n_bins, n_rows * width), np.zeros((n_rows, width)))
    if not np.isfinite(products).all():
        raise PrecisionError
    return products / (np.abs(products).max() or 1)
