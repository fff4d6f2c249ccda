"""What one solve works with: its centering, its random numbers, its plan and its passes."""

import contextlib
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streampca.arrays import Array
from streampca.errors import BudgetError, NoVarianceError
from streampca.pca.datasets import ArrayData, Dataset
from streampca.pca.kernels.base import Workload
from streampca.pca.linalg.blocks import Centering, make_centering
from streampca.pca.linalg.krylov import Krylov
from streampca.pca.noise import MOST_COMPONENTS, Spectrum
from streampca.pca.options import AUTO, DEFAULT_K, FitOptions
from streampca.pca.solver.passes import Passes
from streampca.pca.solver.plan import Plan, make_plan, make_update_plan, width_for
from streampca.pca.solver.scatter import ScatterOperator
from streampca.pca.state import PCAState, WarmStart
from streampca.runtime.compute import Compute

_FIRST_GUESS, _FIRST_AUTO = 48, 16  # Components, for a share of the variance and for `AUTO`.
_FEW_GLIMPSED, _MOST_GLIMPSED, _GLIMPSED_VALUES = 8, 64, 1 << 22


class PrecisionError(ArithmeticError):
    """The images' range is more than the working precision holds."""


def no_variance(n_images: int) -> NoVarianceError:
    cause = "There is only one image" if n_images == 1 else f"All {n_images:,} images are the same"
    return NoVarianceError(f"{cause}, so nothing varies and there are no components to find.")


def only_noise(n_images: int, floor: float) -> NoVarianceError:
    return NoVarianceError(
        f"No component of these {n_images:,} images stands above the noise floor, a variance of "
        f"{floor:.4g}, so there is no model. To fit components all the same, give -k a number."
    )


def first_k(options: FitOptions, priors: Sequence[PCAState] = ()) -> int:
    guess = _FIRST_AUTO if options.k == AUTO else _FIRST_GUESS
    return options.fixed_k or max((pca.k for pca in priors), default=guess)


def no_images(scatter: ScatterOperator) -> Dataset:
    """What a merge reads."""
    return ArrayData(scatter.priors[0].mean[None][:0])


class BaseState(ABC):
    """What a solve has on either side of the images. Only its own methods change it."""

    def __init__(
        self,
        scatter: ScatterOperator,
        options: FitOptions,
        compute: Compute,
        warm: WarmStart | None,
        dtype: str,
        n_passes: float,
    ) -> None:
        self.scatter, self.options, self.compute, self.warm = scatter, options, compute, warm
        read = [data for data in (scatter.added, scatter.removed) if data] or [no_images(scatter)]
        self.data: Dataset = max(read, key=lambda data: data.n_images)
        self.n_values, self.n_passes = scatter.n_values, n_passes
        self.rng = np.random.default_rng(options.seed)
        self.centering = _choose_centering(scatter, self.data.dtype, dtype, compute)

    @property
    @abstractmethod
    def width(self) -> int:
        """The directions kept."""

    @abstractmethod
    def width_for(self, k: int) -> int: ...

    @abstractmethod
    def plan_for(self, k: int) -> None: ...

    @abstractmethod
    def background_of(self, prior: PCAState) -> float:
        """The eigenvalue that it is taken to have in each direction that it did not keep."""

    @property
    def background(self) -> float:
        """That of all the priors, in working coordinates."""
        return sum(map(self.background_of, self.scatter.priors)) / self.centering.scale**2

    def count_read(self, share: float = 1.0) -> None:
        """Record that a share of the images was read once more."""
        self.n_passes += share

    def spectrum(self, eigenvalues: Array, total: float, n_images: int = 0) -> Spectrum:
        """That of all the images, or of a sample of `n_images`."""
        n_free = self.options.n_free(n_images or self.scatter.n_images)
        return Spectrum(eigenvalues, total, n_free, self.n_values - self.scatter.n_masked)

    def count(self, eigenvalues: Array, total: float) -> int | None:
        """The components wanted, or None if they may be more than `eigenvalues`."""
        if self.options.k != AUTO:
            return self.options.count(eigenvalues, total)
        if floor := self.spectrum(eigenvalues, total).floor():
            return max(floor.n_above, 1)
        return min(DEFAULT_K, len(eigenvalues))

    def _look_deeper(self, spectrum: Spectrum) -> bool:
        floor, width = spectrum.floor(), self.width
        k = floor.n_above if floor and floor.is_sure else min(width, MOST_COMPONENTS)
        if len(spectrum.values) == width and self.width_for(k) > width * (1.15 if floor else 1):
            with contextlib.suppress(BudgetError):  # The floor is then sought in what there is.
                self.plan_for(k)
        return self.width > width

    def grow(self, eigenvalues: Array, total: float, n_sampled: int = 0) -> bool:
        """Keep more directions if the spectrum decides k and needs them. Say whether it did."""
        if self.options.k == AUTO:
            spectrum = self.spectrum(eigenvalues, total, n_sampled)
            # A sample's eigenvalues are too rough to show a floor, but may all be above any.
            return (not n_sampled or spectrum.is_all_above) and self._look_deeper(spectrum)
        k = self.options.count(eigenvalues, total)
        if k is None and len(eigenvalues) < self.width:
            return False
        if self.width_for(k or self.width) <= self.width * (1 if k is None else 1.15):
            return False
        self.plan_for(k or self.width)
        return True


class SolverState(BaseState):
    """On the long side, where the iterate's rows are as long as an image."""

    def __init__(
        self,
        scatter: ScatterOperator,
        options: FitOptions,
        compute: Compute,
        warm: WarmStart | None,
        dtype: str,
        n_passes: float = 0.0,
    ) -> None:
        super().__init__(scatter, options, compute, warm, dtype, n_passes)
        (_, scale, dtype), data = self.centering, self.data
        tol = 0 if scatter.priors else options.tol  # The errors of quantized updates would add up.
        workload = Workload(
            data.dtype, self.n_values, data.n_images, tol, dtype, scale, data.factors
        )
        plan = self._plan(first_k(options, scatter.priors))
        self.passes = Passes(self.centering, plan, compute, workload)
        # Only now is it known that there is room for them.
        self.scatter = replace(scatter, priors=[pca.in_memory() for pca in scatter.priors])

    @property
    def width(self) -> int:
        return self.passes.plan.width

    def width_for(self, k: int) -> int:
        return width_for(k, self.scatter.n_free, self.n_values, lasting=bool(self.scatter.priors))

    def plan_for(self, k: int) -> None:
        self.passes = self.passes._replace(plan=self._plan(k))

    def _plan(self, k: int) -> Plan:
        priors = self.scatter.priors
        planning = (self.data, self.width_for(k), self.centering.dtype, self.compute)
        if priors:
            return make_update_plan(*planning, [len(pca.basis) for pca in priors])
        return make_plan(*planning, held=len(self.warm.basis) if self.warm else 0)

    def background_of(self, prior: PCAState) -> float:
        return prior.background

    def stop_quantizing(self) -> None:
        self.passes = self.passes._replace(workload=self.passes.workload._replace(tol=0))

    def new_krylov(self) -> Krylov:
        definite, dtype = not self.scatter.removed, self.centering.dtype
        return Krylov(self.n_values, dtype, definite=definite, background=self.background)


def _choose_centering(
    scatter: ScatterOperator, stored: str, dtype: str, compute: Compute
) -> Centering:
    """One whose origin is near the mean of everything in `scatter`, or 0 if none is taken out."""
    terms = [
        (s.mean, math.sqrt(s.total / s.weight / len(s.mean)), s.weight) for s in scatter.priors
    ]
    if scatter.added:
        n_images = scatter.added.n_images
        n_wanted = np.clip(_GLIMPSED_VALUES // scatter.n_values, _FEW_GLIMPSED, _MOST_GLIMPSED)
        ranks = np.linspace(0, n_images - 1, min(n_images, n_wanted)).astype(np.int64)
        sample = scatter.added.sample(ranks)
        mean, spread, weight = compute.call(functools.partial(_glimpse, sample))
        terms.append((mean, spread, weight * n_images + 1e-300))
    first, weight = terms[0][0], sum(term[2] for term in terms)
    shift = sum((mean - first) * (part / weight) for mean, _, part in terms)
    spread = max(max(spread, float(np.abs(mean - first).max()) / 4) for mean, spread, _ in terms)
    origin = first + shift
    if not scatter.center:  # Brightness is then the first component, and is judged as any other.
        origin, spread = np.zeros_like(origin), max(spread, float(np.abs(origin).max()) / 4)
    if not spread and np.dtype(stored).kind == "f":
        dtype = "float64"  # Nothing yet says how small the differences are.
    return make_centering(origin, spread, stored, dtype)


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
