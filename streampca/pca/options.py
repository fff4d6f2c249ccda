"""What a fit is asked for."""

import math
from dataclasses import dataclass, replace

import numpy as np

from streampca.arrays import Array
from streampca.errors import check_choice, checked_number

DEFAULT_K = 100
DEFAULT_TOL = 3e-4
SOLVERS = ("auto", "krylov", "tsqr")
# All the variance, as the largest float under 1. Python holds 1.0 equal to 1, which is one
# component, so 1.0 itself would be lost wherever options or commits are compared.
ALL_VARIANCE = math.nextafter(1, 0)


@dataclass(frozen=True)
class FitOptions:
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

    def automatic(self) -> "FitOptions":
        """For a fit that nobody asked for, whose solver is chosen anew.

        The one that suited the store at its last fit may be far too slow or large for it now.
        """
        return replace(self, solver="auto")

    @property
    def variance_tol(self) -> float:
        """1% at the default tolerance, and in proportion at others."""
        return 0.01 * self.tol / DEFAULT_TOL

    def count(self, eigenvalues: Array, total: float) -> int | None:
        """The components wanted, or None if the share may take more than `eigenvalues`."""
        if self.k >= 1:
            return int(self.k)
        if self.k == ALL_VARIANCE:  # A sum cannot show whether a faint component is missing.
            return None
        count = int(np.searchsorted(np.cumsum(eigenvalues), self.k * total * (1 - 1e-12))) + 1
        return count if count <= len(eigenvalues) else None
