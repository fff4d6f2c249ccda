"""What a fit keeps of the images."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array, Rows
from streampca.pca.linalg import tall
from streampca.pca.linalg.blocks import Centering, Coordinates, make_centering
from streampca.pca.linalg.estimate import residual_sketch, typical, weakest
from streampca.pca.options import FitOptions

# Rounding to float32 gives a code a variance of up to 1e-14 of the largest: 1e-4 of this share.
_MEASURABLE = 1e-10


@dataclass(frozen=True)
class WarmStart:
    """An earlier basis for a fit to start from."""

    basis: Rows
    settled: bool = True  # It was fitted on about these images, so no sample would improve it.
    signs: Rows | None = None  # A basis whose signs to follow.


class Codes(NamedTuple):
    """Of a fit's images, in the pixels' units, about the origin of `index_centering`."""

    coordinates: Coordinates
    norms: Array  # `linalg.norms`.


def index_centering(mean: Array, total: float, weight: float, stored: str) -> Centering:
    """The coordinates in which images of type `stored` get their codes."""
    centering = make_centering(mean, np.sqrt(total / weight / len(mean)), stored, "float32")
    return centering._replace(origin=mean.astype(centering.origin.dtype))


def bias_factor(corrected_bias: float) -> int:
    """True bias over estimated. Calibrated on exact fits: about 2 once a state was measured."""
    return 2 if corrected_bias > 0 else 1


@dataclass(frozen=True)
class PCAState:
    """Enough of a set of images to answer for them, and to add to or take from them.

    Their scatter matrix is about `basis.T @ diag(eigenvalues) @ basis`, and `sketch` records the
    difference (see `linalg.estimate`). More directions are kept than the `k` that are shown.
    """

    n_images: int
    weight: float  # Equals `n_images` unless earlier images were partly forgotten.
    mean: Array  # (D,) float64
    total: float  # The trace of the scatter matrix.
    basis: Rows  # (l, D)
    eigenvalues: Array  # (l,)
    sketch: Rows  # (N_PROBES, D)
    k: int
    error: float = 0.0  # The estimated excess error.
    variance_error: float = 0.0
    eigenvalue_bias: float = 0.0  # `Errors.eigenvalue_bias`, which `measured` would remove.
    corrected_bias: float = 0.0  # The bias that it has removed so far, which the sketch cannot see.
    passes: float = 0.0
    center: bool = True  # Otherwise `mean` is zero, and the scatter matrix is about that.
    noise_floor: float | None = None  # A variance, where the spectrum shows one.

    @property
    def components(self) -> Rows:
        components: Rows = self.basis[: self.k]
        return components

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self.basis, np.ndarray)

    def in_memory(self) -> "PCAState":
        if self.is_in_memory:
            return self
        return replace(self, basis=np.asarray(self.basis), sketch=np.asarray(self.sketch, float))

    @property
    def n_free(self) -> int:
        return self.n_images - self.center

    @property
    def divisor(self) -> float:
        """N - 1, or N with no mean, with the images weighing `weight / n_images` on average."""
        return self.weight * max(self.n_free, 1) / self.n_images

    @property
    def variances(self) -> Array:
        return self.eigenvalues[: self.k] / self.divisor

    @property
    def total_variance(self) -> float:
        return self.total / self.divisor

    @cached_property
    def background(self) -> float:
        """The eigenvalue to assume along a direction that was not kept.

        A direction that later images strengthen would otherwise start from nothing, and on sorted
        archives that costs several times the error.
        """
        usual = typical(np.asarray(self.sketch), self.total - self.eigenvalues.sum())
        if usual < tall.GRAM_RESOLUTION * self.eigenvalues[0]:  # The sketch holds only rounding.
            return 0.0
        return min(usual, 0.98 * float(self.eigenvalues[-1]))  # Kept directions stay above it.

    def with_variances_of(self, gram: Array) -> "PCAState":
        """With the variances that the images' codes show, from the codes' (k, k) scatter matrix.

        The sketch is still that of the earlier eigenvalues.
        """
        if self.eigenvalues[self.k - 1] < _MEASURABLE * self.eigenvalues[0]:
            return self
        bias = self.eigenvalue_bias
        return replace(
            self,
            eigenvalues=np.concatenate([tall.eigen(gram)[0], self.eigenvalues[self.k :]]),
            variance_error=self.variance_error - bias / weakest(self.eigenvalues[: self.k]),
            corrected_bias=self.corrected_bias + bias / bias_factor(self.corrected_bias),
            eigenvalue_bias=0.0,
        )

    def measured(self, gram: Array) -> "PCAState":
        """`with_variances_of` float32 codes, and with the sketch to match."""
        if self.basis.dtype == np.float64 and self.variance_error < 1e-5:
            return self  # It is more precise than they are.
        pca = self.with_variances_of(gram)
        gain = (pca.eigenvalues - self.eigenvalues)[: self.k]
        return replace(pca, sketch=residual_sketch(self.sketch, gain, self.components))

    def meets(self, options: FitOptions) -> bool:
        return self.error <= options.tol and self.variance_error <= options.variance_tol

    def weighted(self, factor: float) -> "PCAState":
        """The state of the same images, each `factor` times as heavy."""
        scaled = ("weight", "total", "eigenvalues", "sketch", "eigenvalue_bias", "corrected_bias")
        return replace(self, **{name: getattr(self, name) * factor for name in scaled})
