"""The best approximation of M'M within the rows of W = Q M, found from their Gram matrix."""

from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import tall
from streampca.pca.linalg.estimate import N_PROBES
from streampca.pca.solver.wide.passes import Long


class Ritz(NamedTuple):
    """The eigenpairs of W'W. M'M exceeds it by M'(I - Q'Q)M, which is positive semidefinite.

    The long rows are W, then `probes @ M'(I - Q'Q)M`, then any others. Rows of D values are given
    here as weights of those.
    """

    long: Long
    eigenvalues: Array  # (l,)
    basis: Array  # (l, long rows)
    sketch: Array  # (N_PROBES, long rows), of all that those eigenpairs leave of M'M.
    probed: Array  # (N_PROBES, l): the probes' products with the basis.
    kept_rows: Array  # The 2 l strongest rows on the short side, for the next pass to begin with.
    kept_weights: Array  # Their products with M.

    @classmethod
    def of(cls, rows: Array, long: Long, probed: Array, width: int) -> "Ritz":
        """For Q = `rows`, and `probed` = `probes @ M.T`."""
        n_rows, n_long = len(rows), len(long.gram)
        values, vectors = tall.eigen(long.gram[:n_rows, :n_rows])
        rank = min(width, int((values > tall.resolution(long.rows) * values[0]).sum()))
        turned, weights = vectors @ rows, np.pad(vectors, [(0, 0), (0, n_long - n_rows)])
        along, roots = probed @ turned.T, np.sqrt(values[:rank])
        sketch = np.eye(N_PROBES, n_long, n_rows) + along[:, rank:] @ weights[rank:]
        basis, kept = weights[:rank] / roots[:, None], slice(2 * width)
        probed = along[:, :rank] / roots
        return cls(long, values[:rank], basis, sketch, probed, turned[kept], weights[kept])
