"""The best approximation of M'M within the rows of W = Q M, found from their Gram matrix."""

from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import tall
from streampca.pca.linalg.estimate import N_PROBES
from streampca.pca.solver.wide.passes import Combined


class Ritz(NamedTuple):
    """The eigenpairs of W'W. M'M exceeds it by M'(I - Q'Q)M, which is positive semidefinite.

    The combined rows are W, then `probes @ M'(I - Q'Q)M`, then any earlier states' sketch. The
    fields whose names end in `_of` are coefficients in those.
    """

    combined: Combined
    eigenvalues: Array  # (l,)
    basis_of: Array
    sketch_of: Array  # Of all that those eigenpairs leave of M'M.
    inherited_of: Array  # The earlier states' sketch, or zeros.
    probed: Array  # (N_PROBES, l): the probes' products with the basis.
    kept_rows: Array  # The 2 l strongest rows on the short side, for the next pass to begin with.
    kept_of: Array  # Their products with M.

    @classmethod
    def of(cls, rows: Array, combined: Combined, probed: Array, width: int) -> "Ritz":
        """For Q = `rows`, and `probed` = `probes @ M.T`."""
        n_rows, n_combined = len(rows), len(combined.gram)
        values, vectors = tall.eigen(combined.gram[:n_rows, :n_rows])
        rank = min(width, int((values > tall.resolution(combined.rows) * values[0]).sum()))
        turned, turned_of = vectors @ rows, np.pad(vectors, [(0, 0), (0, n_combined - n_rows)])
        along, roots = probed @ turned.T, np.sqrt(values[:rank])
        return cls(
            combined,
            eigenvalues=values[:rank],
            basis_of=turned_of[:rank] / roots[:, None],
            sketch_of=np.eye(N_PROBES, n_combined, n_rows) + along[:, rank:] @ turned_of[rank:],
            inherited_of=np.eye(N_PROBES, n_combined, n_rows + N_PROBES),
            probed=along[:, :rank] / roots,
            kept_rows=turned[: 2 * width],
            kept_of=turned_of[: 2 * width],
        )
