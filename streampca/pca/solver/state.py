"""What one solve works with: its frame, its random numbers, and the directions that it keeps."""

import functools
import math

import numpy as np

from streampca.arrays import Array
from streampca.errors import NoVarianceError
from streampca.pca.datasets import ArrayData, Dataset
from streampca.pca.linalg.blocks import Centering, make_centering
from streampca.pca.linalg.krylov import Krylov
from streampca.pca.options import FitOptions
from streampca.pca.solver.passes import Passes
from streampca.pca.solver.plan import Plan, can_round, make_plan, make_update_plan, width_for
from streampca.pca.solver.scatter import ScatterOperator
from streampca.pca.state import WarmStart
from streampca.runtime.compute import Compute

_FIRST_GUESS = 48  # Components, for a share of the variance.
_N_GLIMPSED = 64
_ROUNDED_TOL = 1e-4  # 8-bit products add well under this to the excess error.


class PrecisionError(ArithmeticError):
    """The images' range is more than the working precision holds."""


def no_variance(n_images: int) -> NoVarianceError:
    cause = "There is only one image" if n_images == 1 else f"All {n_images:,} images are the same"
    return NoVarianceError(f"{cause}, so nothing varies and there are no components to find.")


def first_k(target: FitOptions) -> int:
    return int(target.k) if target.k >= 1 else _FIRST_GUESS


class SolverState:
    def __init__(
        self,
        scatter: ScatterOperator,
        target: FitOptions,
        compute: Compute,
        warm: WarmStart | None,
        dtype: str,
    ) -> None:
        self.scatter, self.target, self.compute, self.warm = scatter, target, compute, warm
        read = [data for data in (scatter.added, scatter.removed) if data]
        self.data: Dataset = (
            max(read, key=lambda d: d.n_images)
            if read
            else ArrayData(scatter.priors[0].mean[None][:0])
        )
        self.n_values = scatter.n_values
        self.rng = np.random.default_rng(target.seed)
        self.n_passes = 0.0
        self.centering = _choose_frame(scatter, self.data.dtype, dtype, compute)
        self.noise_floor = sum(pca.noise_floor for pca in scatter.priors) / self.centering.scale**2
        # Updates need more precision, as their errors add up.
        is_rough = not scatter.priors and target.tol >= _ROUNDED_TOL and can_round(self.data)
        quantized = is_rough and self.centering.dtype == "float32" and self.centering.scale == 1
        earlier = [pca.k for pca in scatter.priors] if target.k < 1 else []
        plan = self._plan(max(earlier, default=first_k(target)))
        self.passes = Passes(self.centering, plan, compute, quantized)

    @property
    def width(self) -> int:
        return self.passes.plan.width

    def plan_for(self, k: int) -> None:
        self.passes = self.passes._replace(plan=self._plan(k))

    def _plan(self, k: int) -> Plan:
        priors = self.scatter.priors
        planning = (self.data, self._width_for(k), self.centering.dtype, self.compute)
        if priors:
            return make_update_plan(*planning, [len(pca.basis) for pca in priors])
        return make_plan(*planning, held=len(self.warm.basis) if self.warm else 0)

    def stop_rounding(self) -> None:
        self.passes = self.passes._replace(quantized=False)

    def new_krylov(self) -> Krylov:
        definite = not self.scatter.removed
        return Krylov(
            self.n_values, self.centering.dtype, definite=definite, noise_floor=self.noise_floor
        )

    def _width_for(self, k: int) -> int:
        return width_for(k, self.scatter.n_images, self.n_values, lasting=bool(self.scatter.priors))

    def grow(self, eigenvalues: Array, total: float) -> bool:
        """Keep more directions if a share of the variance needs them, and say whether it did."""
        k = self.target.count(eigenvalues, total)
        if k is None and len(eigenvalues) < self.width:
            return False
        if self._width_for(k or self.width) <= self.width * (1 if k is None else 1.15):
            return False
        self.plan_for(k or self.width)
        return True


def _choose_frame(scatter: ScatterOperator, stored: str, dtype: str, compute: Compute) -> Centering:
    """A frame whose origin is near the mean of everything in `scatter`."""
    terms = [
        (s.mean, math.sqrt(s.total / s.weight / len(s.mean)), s.weight) for s in scatter.priors
    ]
    if scatter.added:
        n_images = scatter.added.n_images
        ranks = np.linspace(0, n_images - 1, min(n_images, _N_GLIMPSED)).astype(np.int64)
        mean, spread, weight = compute.call(
            functools.partial(_glimpse, scatter.added.sample(ranks))
        )
        terms.append((mean, spread, weight * n_images + 1e-300))
    first, weight = terms[0][0], sum(term[2] for term in terms)
    shift = sum((mean - first) * (part / weight) for mean, _, part in terms)
    spread = max(max(spread, float(np.abs(mean - first).max()) / 4) for mean, spread, _ in terms)
    if not spread and np.dtype(stored).kind == "f":
        dtype = "float64"  # Nothing yet says how small the differences are.
    return make_centering(first + shift, spread, stored, dtype)


def _glimpse(data: Dataset) -> tuple[Array, float, float]:
    """The mean of a few images, their typical deviation from it, and their mean weight."""
    first, sums, weight, largest = None, np.zeros(math.prod(data.shape)), 0.0, 0.0
    for weights, rows in data.stream():
        for row_weight, row in zip(weights, rows, strict=True):
            first = row.astype(np.float64) if first is None else first
            difference = row - first
            sums += row_weight * difference
            weight, largest = weight + row_weight, max(largest, np.abs(difference).max())
    assert first is not None
    return first + sums / (weight or 1), largest / 4, weight / data.n_images
