"""What a fit is asked for, and what it keeps of the images."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.linalg import tall
from streampca.linalg.estimate import residual_sketch, typical, weakest

DEFAULT_K = 100
DEFAULT_TOL = 3e-4
SOLVERS = ("auto", "krylov", "tsqr")
# All the variance, as the largest float under 1. Python holds 1.0 equal to 1, which is one
# component, so 1.0 itself would be lost wherever targets or commits are compared.
ALL_VARIANCE = math.nextafter(1, 0)

# Rounding to float32 gives a code a variance of up to 1e-14 of the largest: 1e-4 of this share.
_MEASURABLE = 1e-10


@dataclass(frozen=True)
class Target:
    """`k` is a count of components, or a share of the variance when below 1."""

    k: float = DEFAULT_K
    tol: float = DEFAULT_TOL
    solver: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        k = self.k
        if not isinstance(k, Real) or not 0 < k < math.inf or (k >= 1 and k != int(k)):
            raise InputError(
                f"k must be a whole number of components, or a share of the variance between "
                f"0 and 1, not {k!r}."
            )
        object.__setattr__(self, "k", float(k) if k < 1 else int(k))
        if not 0 < self.tol < math.inf:
            raise InputError(f"The tolerance must be above 0, not {self.tol!r}.")
        if self.solver not in SOLVERS:
            raise InputError(
                f"The solver must be one of {', '.join(SOLVERS)}, not {self.solver!r}."
            )
        if self.seed < 0:
            raise InputError(f"The seed must be 0 or more, not {self.seed}.")

    @property
    def variance_tol(self) -> float:
        """1% at the default tolerance, and in proportion at others."""
        return 0.01 * self.tol / DEFAULT_TOL

    def count(self, scatters: Array, total: float) -> int | None:
        """The components wanted, or None if the share may take more than `scatters`."""
        if self.k >= 1:
            return int(self.k)
        if self.k == ALL_VARIANCE:  # A sum cannot show whether a faint component is missing.
            return None
        count = int(np.searchsorted(np.cumsum(scatters), self.k * total * (1 - 1e-12))) + 1
        return count if count <= len(scatters) else None


@dataclass(frozen=True)
class Warm:
    """An earlier basis for a fit to start from."""

    basis: Array
    settled: bool = True  # It was fitted on about these images, so no sample would improve it.
    signs: Array | None = None  # A basis whose signs to follow.


def doubt_factor(credit: float) -> int:
    """Against exact fits, the sketch shows about half of what builds up after a measurement."""
    return 2 if credit > 0 else 1


@dataclass(frozen=True)
class Summary:
    """Enough of a set of images to answer for them, and to add to or take from them.

    Their scatter matrix is about `basis.T @ diag(scatters) @ basis`, and `sketch` records the
    difference (see `linalg.estimate`). More directions are kept than the `k` that are shown.
    """

    n_images: int
    weight: float  # Equals `n_images` unless earlier images were partly forgotten.
    mean: Array  # (D,) float64
    total: float  # The trace of the scatter matrix.
    basis: Array  # (l, D)
    scatters: Array  # (l,)
    sketch: Array  # (N_PROBES, D)
    k: int
    error: float = 0.0  # The estimated excess error.
    variance_error: float = 0.0
    doubt: float = 0.0  # The part of that, as a scatter, that measuring the codes would remove.
    credit: float = 0.0  # And the part that it has removed, which the sketch cannot see.
    passes: float = 0.0

    @property
    def components(self) -> Array:
        return self.basis[: self.k]

    @property
    def _freedom(self) -> float:
        """N - 1, with the images weighing `weight / n_images` on average."""
        return self.weight * max(self.n_images - 1, 1) / self.n_images

    @property
    def variances(self) -> Array:
        return self.scatters[: self.k] / self._freedom

    @property
    def total_variance(self) -> float:
        return self.total / self._freedom

    @cached_property
    def floor(self) -> float:
        """The scatter to assume along a direction that was not kept.

        A direction that later images strengthen would otherwise start from nothing, and on sorted
        archives that costs several times the error.
        """
        usual = typical(self.sketch, self.total - self.scatters.sum())
        if usual < tall.GRAM_RESOLUTION * self.scatters[0]:  # The sketch holds only rounding.
            return 0.0
        return min(usual, 0.98 * float(self.scatters[-1]))

    def measured(self, gram: Array) -> "Summary":
        """With the variances that the images' codes show, from the codes' (k, k) scatter matrix."""
        if self.basis.dtype == np.float64 and self.variance_error < 1e-5:
            return self  # It is more precise than float32 codes.
        if self.scatters[self.k - 1] < _MEASURABLE * self.scatters[0]:
            return self
        scatters = np.concatenate([tall.eigen(gram)[0], self.scatters[self.k :]])
        gain = (scatters - self.scatters)[: self.k]
        return replace(
            self,
            scatters=scatters,
            sketch=residual_sketch(self.sketch, gain, self.components),
            variance_error=self.variance_error - self.doubt / weakest(self.scatters[: self.k]),
            credit=self.credit + self.doubt / doubt_factor(self.credit),
            doubt=0.0,
        )

    def meets(self, target: Target) -> bool:
        return self.error <= target.tol and self.variance_error <= target.variance_tol

    def weighted(self, factor: float) -> "Summary":
        """The summary of the same images, each `factor` times as heavy."""
        scaled = ("weight", "total", "scatters", "sketch", "doubt", "credit")
        return replace(self, **{name: getattr(self, name) * factor for name in scaled})
