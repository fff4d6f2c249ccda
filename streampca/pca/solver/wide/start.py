"""The first rows on the short side: the leading ones of the binned images."""

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import tall
from streampca.pca.linalg.krylov import nystrom
from streampca.pca.solver.wide.matrix import Weighting
from streampca.pca.solver.wide.plan import WideState

_N_STEPS = 3  # Calibrated on a noisy movie and on crops of photographs: one pass then suffices.
_SHIFT = 0.9  # Times the least Ritz value.


def start(state: WideState, weighting: Weighting, binned: Array) -> Array:
    """Orthonormal rows at right angles to the mean's direction."""
    unit, n_rows = weighting.unit[None], len(binned)
    if state.plan.is_complete:
        return np.linalg.qr(unit.T, mode="complete")[0].T[1:]

    def times_gram(rows: Array) -> Array:
        combined = tall.combine_rows(weighting.shares(rows), binned)
        return weighting.centred(tall.inner(binned, combined))

    def widened(rows: Array) -> Array:
        return weighting.widened(tall.extension(unit, rows), state.width, state.rng)

    # One image from each of `width` equal parts of the archive.
    ranks = ((np.arange(state.width) + state.rng.random()) * n_rows / state.width).astype(np.int64)
    rows = weighting.centred(tall.inner(binned, binned[ranks])).astype(binned.dtype)
    rows = widened(np.linalg.qr(rows.T)[0].T.astype(np.float64))
    for _ in range(_N_STEPS):
        products = times_gram(rows)
        # Iterating with G - shift * I damps the eigenvalues just below the rows' own.
        shift = _SHIFT * max(float(np.linalg.eigvalsh(tall.inner(rows, products))[0]), 0)
        shifted = (products - shift * rows).astype(binned.dtype)
        rows = widened(nystrom(rows.astype(binned.dtype), shifted, len(rows))[1].astype(np.float64))
    return rows
