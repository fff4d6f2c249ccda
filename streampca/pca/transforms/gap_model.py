"""What an image's missing values become.

An image must get the same fill alone as in any batch, or it would not be its own match at distance
0. BLAS orders its sums by the batch's shape, so each factor here is first rounded to so few bits
that float64 holds every partial sum exactly.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.arrays import Array, Rows, Values
from streampca.pca.linalg import slabs

_LEAST_RIDGE = 1e-12  # The vectors are rounded to about its root.
# Derived. Unit rows in steps of 2^-26 leave 27 of float64's 53 bits for the other factor's norm,
# which over a run of 4,096 values is at most 2^6 times its largest.
_BASIS_BITS, _OTHER_BITS, _RUN = 26, 20, 4096
_CACHED_ROWS, _GRAMS_BYTES = 32, 4 << 20


def ridges_for(noise_variance: float, variances: Array) -> Array:
    ridges: Array = np.maximum(noise_variance / variances, _LEAST_RIDGE)
    return ridges


@dataclass(frozen=True, eq=False)
class GapModel:
    """A vector's missing values take those of the likeliest code, given its other values.

    That is a ridge regression on the components, as in the probabilistic PCA of Tipping and Bishop
    (1999). The less of an image is seen, the nearer its fill is to the mean. With no components,
    it is the mean.
    """

    mean: Values
    basis: Rows | None = None  # (k, D), orthonormal.
    ridges: Array | None = None  # (k,): the noise's variance over each component's.

    @classmethod
    def of(
        cls, mean: Values, basis: Rows, variances: Array, total_variance: float, n_masked: int
    ) -> "GapModel":
        """From a model of whole images. The noise is what its components leave."""
        k, n_values = len(basis), basis.shape[1] - n_masked
        if not k:
            return cls(mean)
        # Components that leave nothing have taken in the noise, and the weakest shows its size.
        left = max(total_variance - variances.sum(), variances[-1])
        return cls(mean, basis, ridges_for(left / max(n_values - k, 1), variances))

    @property
    def is_pixelwise(self) -> bool:
        """Whether it can fill a run of the columns alone."""
        return self.basis is None

    def fill(self, vectors: Array, run: slice = slice(None), codes: Array | None = None) -> None:
        """Overwrite the NaNs of that run of (n, D) vectors. Less than all D needs their `codes`."""
        mean = self.mean[run]
        if self.basis is None:
            np.copyto(vectors, mean, where=np.isnan(vectors), casting="same_kind")
            return
        codes, first = self.codes(vectors) if codes is None else codes, run.start or 0
        for own in slabs.runs(len(mean), _RUN):
            columns = slice(first + own.start, first + min(own.stop, len(mean)))
            piece = _columns(self.basis, columns)
            for rows in slabs.runs(len(vectors), _CACHED_ROWS):
                if (is_gap := np.isnan(block := vectors[rows, own])).any():
                    fills = codes[rows] @ piece.T
                    fills += mean[own]
                    np.copyto(block, fills, where=is_gap, casting="same_kind")

    def codes(self, vectors: Array) -> Array:
        """The (n, k) codes from which vectors are filled. They are 0 for those with no gap."""
        assert self.basis is not None
        assert self.ridges is not None
        k, which = len(self.basis), np.flatnonzero(np.isnan(vectors.min(axis=1)))
        codes, mean = np.zeros((len(vectors), k)), self.mean[:]
        for group in slabs.runs(len(which), max(1, _GRAMS_BYTES // (8 * k * k))):
            rows = vectors[group] if len(which) == len(vectors) else vectors[which[group]]
            grams, sums = normal_equations(rows, mean, self.basis)
            grams += np.diag(self.ridges)
            codes[which[group]] = np.linalg.solve(grams, sums[..., None])[..., 0]
        return _rounded(codes)

    def in_memory(self) -> "GapModel":
        """But for a basis that is too large to hold, which stays where it is, as a model's does."""
        return replace(self, mean=self.mean[:])

    def __getstate__(self) -> dict[str, Any]:
        """Pickled, it stands alone."""
        basis = None if self.basis is None else np.asarray(self.basis)
        return vars(self) | {"mean": self.mean[:], "basis": basis}


def normal_equations(vectors: Array, mean: Array, basis: Rows) -> tuple[Array, Array]:
    """(n, k, k) `B @ B.T` and (n, k) `B @ (x - mean)`, over the values that each vector x has."""
    (n, n_values), k = vectors.shape, len(basis)
    is_gap = np.isnan(vectors)
    # Where the gaps are the fewer, their sum is taken from that over all values. That is not quite
    # the identity, and a weak component would take up what a strong one's rounding left.
    by_gaps = np.array([2 * np.count_nonzero(row) < n_values for row in is_gap])
    grams, sums = np.zeros((n, k, k)), np.zeros((n, k))
    whole = np.zeros((k, k))
    for run in slabs.runs(n_values, _RUN):
        piece = _columns(basis, run)
        whole += piece.T @ piece
        for rows in slabs.runs(n, _CACHED_ROWS):
            centred = np.subtract(vectors[rows, run], mean[run], dtype=np.float64)
            np.copyto(centred, 0, where=is_gap[rows, run])
            sums[rows] += _rounded(centred) @ piece
        for gram, is_summed in zip(grams, is_gap[:, run] == by_gaps[:, None], strict=True):
            part = piece.compress(is_summed, axis=0)
            gram += part.T @ part
    for row in np.flatnonzero(by_gaps):
        np.subtract(whole, grams[row], out=grams[row])
    return grams, sums


def _columns(basis: Rows, run: slice) -> Array:
    """(values, k), rounded."""
    return _in_steps(np.array(basis[:, run].T, np.float64, order="C"), -_BASIS_BITS)


def _rounded(rows: Array) -> Array:
    """Overwritten, each to `_OTHER_BITS` of its largest value."""
    largest = np.maximum(rows.max(axis=1, keepdims=True), -rows.min(axis=1, keepdims=True))
    return _in_steps(rows, np.frexp(largest)[1] - _OTHER_BITS)


def _in_steps(values: Array, exponents: Array | int) -> Array:
    """Overwritten with the nearest multiples of 2^exponents, which is the last bit of the sum."""
    large = np.ldexp(1.5, exponents + 52)
    values += large
    values -= large
    return values
