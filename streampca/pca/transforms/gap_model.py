"""What an image's missing values become."""

from dataclasses import dataclass

import numpy as np

from streampca.arrays import Array, Rows, Values

_LEAST_RIDGE = 1e-6  # Float32 components are orthonormal to about this.


@dataclass(frozen=True, eq=False)
class GapModel:
    """A vector's missing values take those of the likeliest code, given its other values.

    That is a ridge regression on the components, as in the probabilistic PCA of Tipping and Bishop
    (1999). With no components, they take the mean.
    """

    mean: Values
    basis: Rows | None = None  # (k, D), orthonormal.
    ridges: Array | None = None  # (k,): the noise's variance over each component's.

    @classmethod
    def of(cls, mean: Values, basis: Rows, variances: Array, total_variance: float) -> "GapModel":
        k, n_values = basis.shape
        noise_variance = (total_variance - variances.sum()) / max(n_values - k, 1)
        return cls(mean, basis, np.maximum(noise_variance / variances, _LEAST_RIDGE))

    @property
    def is_pixelwise(self) -> bool:
        """Whether it can fill a run of the columns alone."""
        return self.basis is None

    def fill(self, vectors: Array, run: slice = slice(None)) -> None:
        """Overwrite the NaNs of that run of (n, D) vectors."""
        is_gap, mean = np.isnan(vectors), self.mean[run]
        np.copyto(vectors, mean, where=is_gap, casting="same_kind")
        if self.basis is None or self.ridges is None:
            return
        basis = np.asarray(self.basis, np.float64)
        for row in np.flatnonzero(is_gap.any(axis=1)):
            unseen = basis[:, is_gap[row]]
            gram = np.diag(1 + self.ridges) - unseen @ unseen.T
            code = np.linalg.solve(gram, basis @ (vectors[row] - mean))
            vectors[row, is_gap[row]] += code @ unseen

    def in_memory(self) -> "GapModel":
        basis = None if self.basis is None else np.asarray(self.basis)
        return GapModel(self.mean[:], basis, self.ridges)
