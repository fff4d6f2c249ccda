"""What a fit is asked for."""

import math
from dataclasses import dataclass, replace

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError, check_choice, checked_number

DEFAULT_K = 100
DEFAULT_TOL = 3e-4
AUTO = "auto"  # As `k`: the components that stand above the noise.
SOLVERS = ("auto", "krylov", "tsqr")
# All the variance, as the largest float under 1. Python holds 1.0 equal to 1, which is one
# component, so 1.0 itself would be lost wherever options or commits are compared.
ALL_VARIANCE = math.nextafter(1, 0)


def _checked_k(given: float | str) -> float | str:
    if isinstance(given, str) and given == AUTO:
        return AUTO
    k = checked_number(
        given,
        lambda k: k > 0 and (k < 1 or k % 1 == 0),
        "k must be a whole number of components, a share of the variance up to 1.0, or auto",
    )
    return min(k, ALL_VARIANCE) if isinstance(k, float) and k <= 1 else int(k)


@dataclass(frozen=True)
class FitOptions:
    """`k` is a count of components, a share of the variance when below 1, or `AUTO`.

    The float 1.0 is all the variance, and becomes `ALL_VARIANCE`. The integer 1 is one component.
    """

    k: float | str = DEFAULT_K
    tol: float = DEFAULT_TOL
    solver: str = "auto"
    seed: int = 0
    center: bool = True  # Whether the mean is taken out.

    def __post_init__(self) -> None:
        tol = checked_number(
            self.tol, lambda tol: 0 < tol < math.inf, "The tolerance must be a number above 0"
        )
        seed = checked_number(
            self.seed,
            lambda seed: seed >= 0 and seed % 1 == 0,
            "The seed must be a whole number, 0 or more",
        )
        check_choice("The solver", self.solver, SOLVERS)
        if self.center not in (True, False):
            raise InputError(f"center must be True or False, not {self.center!r}.")
        object.__setattr__(self, "k", _checked_k(self.k))
        object.__setattr__(self, "center", bool(self.center))
        object.__setattr__(self, "tol", float(tol))
        object.__setattr__(self, "seed", int(seed))

    def automatic(self) -> "FitOptions":
        """For a fit that nobody asked for, whose solver is chosen anew.

        The one that suited the store at its last fit may be far too slow or large for it now.
        """
        return replace(self, solver="auto")

    @property
    def fixed_k(self) -> int:
        """The count of components that was asked for, or 0 where the spectrum decides it."""
        return self.k if isinstance(self.k, int) else 0

    @property
    def share(self) -> float:
        """The share of the variance that was asked for, or 0."""
        return self.k if isinstance(self.k, float) else 0.0

    def n_free(self, n_images: int) -> int:
        """The degrees of freedom of so many images: the most components that they can have."""
        return n_images - self.center

    @property
    def variance_tol(self) -> float:
        """1% at the default tolerance, and in proportion at others."""
        return 0.01 * self.tol / DEFAULT_TOL

    def count(self, eigenvalues: Array, total: float) -> int | None:
        """The components for a count or a share, or None if that may be more than `eigenvalues`."""
        if self.fixed_k:
            return self.fixed_k
        if self.k == ALL_VARIANCE:  # A sum cannot show whether a faint component is missing.
            return None
        count = int(np.searchsorted(np.cumsum(eigenvalues), self.share * total * (1 - 1e-12))) + 1
        return count if count <= len(eigenvalues) else None
