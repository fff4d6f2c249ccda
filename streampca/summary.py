"""What a fit is asked for, and what it keeps of the images."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streampca.arguments import check_choice, checked_number
from streampca.arrays import Array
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
    """`k` is a count of components, or a share of the variance when below 1.

    The float 1.0 is all the variance, and becomes `ALL_VARIANCE`. The integer 1 is one component.
    """

    k: float = DEFAULT_K
    tol: float = DEFAULT_TOL
    solver: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        k = checked_number(
            self.k,
            lambda k: k > 0 and (k < 1 or k % 1 == 0),
            "k must be a whole number of components, or a share of the variance up to 1.0",
        )
        tol = checked_number(
            self.tol, lambda tol: 0 < tol < math.inf, "The tolerance must be a number above 0"
        )
        seed = checked_number(
            self.seed,
            lambda seed: seed >= 0 and seed % 1 == 0,
            "The seed must be a whole number, 0 or more",
        )
        check_choice("The solver", self.solver, SOLVERS)
        is_share = isinstance(k, float) and k <= 1
        object.__setattr__(self, "k", min(k, ALL_VARIANCE) if is_share else int(k))
        object.__setattr__(self, "tol", float(tol))
        object.__setattr__(self, "seed", int(seed))

    def automatic(self) -> "Target":
        """For a fit that nobody asked for, whose solver is chosen anew.

        The one that suited the store at its last fit may be far too slow or large for it now.
        """
        return replace(self, solver="auto")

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
