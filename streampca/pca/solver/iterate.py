"""The approximation that a pass gives, and the judgement of whether it will do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import tall
from streampca.pca.linalg.estimate import (
    Errors,
    estimate,
    gains_from,
    n_resolved,
    residual_sketch,
    weakest,
    with_faint,
)
from streampca.pca.options import ALL_VARIANCE
from streampca.pca.solver.scatter import Product
from streampca.pca.solver.state import PrecisionError, SolverState
from streampca.pca.state import PCAState, bias_factor

N_AUGMENTATION = 16
_LEAST_SCATTER = 1e-6  # float32 does not resolve a scatter below this share of the largest.
# Nor what the components leave, below this share of the total. That is the difference of two sums
# which are right to about 3e-7, so here it keeps 3%. And rounding the basis to float32 adds about
# 4e-14 of the total to it, which the sketch does not show: here an excess error of 4e-9.
_LEAST_TAIL = 1e-5
# The sketch's rounding along a component, as a share of the largest scatter, times sqrt(D).
# Calibrated on steep spectra, where the level at which estimates stall implies 2e-7 to 6e-7.
_SKETCH_ROUNDING = 1e-6
# How far rounding couples two components, as a share of their scatter. Calibrated on equally
# strong hot pixels, whose scatters float32 left 3e-6 to 1.2e-5 wrong.
_MIXING = 1e-5
_NEGLIGIBLE = 0.1  # Below this share of the tolerance, an estimate need not be near the truth.


def needs_float64(
    eigenvalues: Array, k: int, total: float, tol: float, sides: tuple[int, int]
) -> bool:
    """Whether float32 is too coarse to find and judge `k` components of (N, D) images."""
    (n_images, n_values), first, last = sides, eigenvalues[0], eigenvalues[k - 1]
    if last < _LEAST_SCATTER * first:
        return True
    if k >= min(n_images - 1, n_values):  # They leave nothing, and have no rivals.
        return False
    tail = total - eigenvalues[:k].sum()
    # The estimate takes the sketch's rounding for residuals: each a loss of its square / scatter.
    phantom = _SKETCH_ROUNDING**2 / n_values * first * (first / eigenvalues[:k]).sum()
    # And it cannot see rounding mix the last component with the next, where the two nearly tie.
    unseen = last * gains_from(np.square([_MIXING]), 1 - eigenvalues[k : k + 1] / last).sum()
    return bool(tail < _LEAST_TAIL * total or phantom + unseen > _NEGLIGIBLE * tol * tail)


def _judged_total(state: SolverState, eigenvalues: Array, total: float) -> float:
    """The total, such that what these components leave of it is the unit of their excess error.

    Where they are all that there can be they leave nothing, so the last one's scatter stands in.
    """
    is_all = len(eigenvalues) >= min(state.scatter.n_images - 1, state.n_values)
    return total + float(eigenvalues[-1]) * is_all


@dataclass(frozen=True)
class Iterate:
    """In the frame's units. Its errors are this solve's own, not those that summaries brought."""

    state: SolverState
    product: Product
    eigenvalues: Array
    basis: Array
    k: int
    sketch: Array
    hidden: float  # A lower bound on the largest scatter outside the components.
    suspected: Array  # Directions there in which the worst-explained images point.
    augmentation: Array  # Other directions that are worth a look.
    errors: Errors
    changes: Array  # How far each of the k scatters may yet move, judged by how it has moved.
    is_short: bool  # It has fewer components than are wanted.

    @classmethod
    def of(
        cls,
        state: SolverState,
        product: Product,
        eigenvalues: Array,
        basis: Array,
        history: Sequence[Array] = (),
    ) -> "Iterate":
        """`history` has the scatters that the earlier passes gave."""
        wanted = min(state.target.count(eigenvalues, product.total) or state.width, state.width)
        k, sides = min(wanted, len(eigenvalues)), (state.scatter.n_images, state.n_values)
        if state.centering.dtype == "float32" and (
            k < wanted or needs_float64(eigenvalues, k, product.total, state.target.tol, sides)
        ):
            raise PrecisionError
        # At its slowest, subspace iteration's error falls as 1/t, and is then t times its step.
        before = history[-1][:k] if history else eigenvalues[:0]
        changes = np.abs(eigenvalues[:k] - np.pad(before, (0, k - len(before)))) * max(
            len(history), 1
        )
        sketch = residual_sketch(product.sketch, eigenvalues - state.noise_floor, basis)
        # A rare class can escape both the samples and the sketch, but not this.
        outside = product.worst_rows - product.offset.astype(basis.dtype)
        tall.add_combined_rows(outside, -tall.inner(outside, basis[:k]), basis[:k])
        strengths, blends = tall.eigen(tall.inner(outside, outside))
        hidden, half = float(strengths.max(initial=0)), N_AUGMENTATION // 2
        suspected = tall.combine_rows(blends[:half], outside)
        augmentation = [suspected, sketch[:half] / (np.abs(sketch).max() + 1e-300)]
        earlier = state.scatter.priors
        inherited = sum(s.total - (s.eigenvalues - s.noise_floor).sum() for s in earlier)
        left = (
            product.total
            - inherited / state.centering.scale**2
            - (eigenvalues - state.noise_floor).sum()
        )
        # A tiny batch leaves little but rounding, which would otherwise look like a large error.
        errors = estimate(
            eigenvalues,
            basis,
            k,
            sketch,
            total=_judged_total(state, eigenvalues[:k], product.total),
            left=left,
            hidden=hidden,
            suspected=suspected,
            least=state.noise_floor / 20,
        )
        return cls(
            state,
            product,
            eigenvalues,
            basis,
            k,
            sketch,
            hidden,
            suspected,
            np.concatenate(augmentation, dtype=basis.dtype),
            with_faint(errors, eigenvalues, k, changes),
            changes,
            k < wanted,
        )

    @property
    def seeks_faint(self) -> bool:
        """Whether it has, or may lack, components that the rounding of the strong ones hides.

        Only rows at right angles to the strong ones show those, so each pass starts from the basis.
        """
        is_lacking = self.is_short or n_resolved(self.eigenvalues) < self.k
        return is_lacking and not self.state.scatter.removed

    @property
    def error_ratio(self) -> float:
        """How many times its errors are those allowed."""
        target, scatter, errors = self.state.target, self.state.scatter, self.errors
        if self.seeks_faint and self.changes[-1] >= self.eigenvalues[self.k - 1]:
            return math.inf  # The last component is new, so the next pass may show fainter ones.
        variance, share = errors.variance, 1.0
        if scatter.priors or self.basis.dtype == np.float64:  # No measurement will follow.
            variance += errors.eigenvalue_bias / weakest(self.eigenvalues[: self.k])
        if scatter.priors:
            # Errors add up over updates, so each may bring only its own images' part of them.
            heaviest = max(pca.weight for pca in scatter.priors)
            share = max(1 - heaviest / self.product.weight, scatter.n_removed / scatter.n_images)
            share = min(max(share, 1e-3), 1) / 3
        # A bound says little of the true error, so a fit goes on until it is too small to matter.
        tol = target.tol * (_NEGLIGIBLE if errors.is_bound and not scatter.priors else 1)
        error_ratio = max(errors.excess / tol, variance / target.variance_tol) / share
        if target.k < ALL_VARIANCE and self.k > 1 and not scatter.priors:
            # Go on, within reason, while one component fewer might yet reach the share.
            lacking = target.k * self.product.total - self.eigenvalues[: self.k - 1].sum()
            error_ratio = max(error_ratio, min(2 * errors.shortfall / lacking, 1e3 * error_ratio))
        return error_ratio

    def conclude(self) -> PCAState:
        """The summary in the pixels' units, with the errors of all that went into it."""
        state, product, basis, k = self.state, self.product, self.basis, self.k
        centering, target, earlier = state.centering, state.target, state.scatter.priors
        unit = centering.scale**2
        eigenvalues, total, sketch = (
            self.eigenvalues * unit,
            product.total * unit,
            self.sketch * unit,
        )
        for pca in earlier:
            sketch += residual_sketch(pca.sketch, -pca.noise_floor, pca.basis)
        if earlier:
            sketch = residual_sketch(sketch, state.noise_floor * unit, basis)
        tall.flip_signs(basis, state.warm.signs if state.warm else None)
        left, hidden = total - eigenvalues.sum(), self.hidden * unit
        errors = estimate(
            eigenvalues,
            basis,
            k,
            sketch,
            total=_judged_total(state, eigenvalues[:k], total),
            left=left,
            hidden=hidden,
            suspected=self.suspected,
        )
        # Each summary may have dropped a direction as strong as its last, unseen if that is faint.
        dropped = sum(s.eigenvalues[-1] for s in earlier if s.k < len(s.basis) < state.n_values)
        errors = with_faint(errors, eigenvalues, k, self.changes * unit + dropped)
        if earlier and target.k < 1:  # The floor and removals can leave the scatters a little high.
            slack = min(errors.shortfall, 2 * eigenvalues[k - 1])
            k = target.count(eigenvalues, total + slack / target.k) or len(eigenvalues)
        corrected_bias = sum(pca.corrected_bias for pca in earlier)
        eigenvalue_bias = max(
            (errors.eigenvalue_bias - corrected_bias) * bias_factor(corrected_bias),
            self.errors.eigenvalue_bias * unit,
        )
        cancelled = total < 1e-3 * sum(pca.total for pca in earlier)
        if state.scatter.removed:  # Subtracting images leaves more rounding than faint scatters.
            cancelled |= any(n_resolved(pca.eigenvalues) < pca.k for pca in earlier)
        return PCAState(
            n_images=state.scatter.n_images,
            weight=product.weight,
            mean=centering.origin + product.offset * centering.scale,
            total=total,
            basis=basis,
            eigenvalues=eigenvalues,
            sketch=sketch,
            k=k,
            error=max(errors.excess, float(cancelled)),
            variance_error=errors.variance + eigenvalue_bias / weakest(eigenvalues[:k]),
            eigenvalue_bias=eigenvalue_bias,
            corrected_bias=corrected_bias,
            passes=state.n_passes,
        )
