"""The approximation that a pass gives, and the judgement of whether it will do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streampca.arrays import Array
from streampca.linalg import tall
from streampca.linalg.estimate import (
    Errors,
    estimate,
    gains_from,
    n_resolved,
    residual_sketch,
    weakest,
    with_faint,
)
from streampca.solver.scatter import Product
from streampca.solver.setting import PrecisionError, Setting
from streampca.summary import ALL_VARIANCE, Summary, doubt_factor

N_HINTS = 16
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
    scatters: Array, k: int, total: float, tol: float, sides: tuple[int, int]
) -> bool:
    """Whether float32 is too coarse to find and judge `k` components of (N, D) images."""
    (n_images, n_values), first, last = sides, scatters[0], scatters[k - 1]
    if last < _LEAST_SCATTER * first:
        return True
    if k >= min(n_images - 1, n_values):  # They leave nothing, and have no rivals.
        return False
    tail = total - scatters[:k].sum()
    # The estimate takes the sketch's rounding for residuals: each a loss of its square / scatter.
    phantom = _SKETCH_ROUNDING**2 / n_values * first * (first / scatters[:k]).sum()
    # And it cannot see rounding mix the last component with the next, where the two nearly tie.
    unseen = last * gains_from(np.square([_MIXING]), 1 - scatters[k : k + 1] / last).sum()
    return bool(tail < _LEAST_TAIL * total or phantom + unseen > _NEGLIGIBLE * tol * tail)


def _judged_total(setting: Setting, scatters: Array, total: float) -> float:
    """The total, such that what these components leave of it is the unit of their excess error.

    Where they are all that there can be they leave nothing, so the last one's scatter stands in.
    """
    is_all = len(scatters) >= min(setting.scatter.n_images - 1, setting.n_values)
    return total + float(scatters[-1]) * is_all


@dataclass(frozen=True)
class Trial:
    """In the frame's units. Its errors are this solve's own, not those that summaries brought."""

    setting: Setting
    product: Product
    scatters: Array
    basis: Array
    k: int
    sketch: Array
    hidden: float  # A lower bound on the largest scatter outside the components.
    suspected: Array  # Directions there in which the worst-explained images point.
    hints: Array  # Other directions that are worth a look.
    errors: Errors
    changes: Array  # How far each of the k scatters may yet move, judged by how it has moved.
    is_short: bool  # It has fewer components than are wanted.

    @classmethod
    def of(
        cls,
        setting: Setting,
        product: Product,
        scatters: Array,
        basis: Array,
        history: Sequence[Array] = (),
    ) -> "Trial":
        """`history` has the scatters that the earlier passes gave."""
        wanted = min(setting.target.count(scatters, product.total) or setting.width, setting.width)
        k, sides = min(wanted, len(scatters)), (setting.scatter.n_images, setting.n_values)
        if setting.frame.dtype == "float32" and (
            k < wanted or needs_float64(scatters, k, product.total, setting.target.tol, sides)
        ):
            raise PrecisionError
        # At its slowest, subspace iteration's error falls as 1/t, and is then t times its step.
        before = history[-1][:k] if history else scatters[:0]
        changes = np.abs(scatters[:k] - np.pad(before, (0, k - len(before)))) * max(len(history), 1)
        sketch = residual_sketch(product.sketch, scatters - setting.floor, basis)
        # A rare class can escape both the samples and the sketch, but not this.
        outside = product.suspects - product.offset.astype(basis.dtype)
        tall.add_mix(outside, -tall.inner(outside, basis[:k]), basis[:k])
        strengths, blends = tall.eigen(tall.inner(outside, outside))
        hidden, half = float(strengths.max(initial=0)), N_HINTS // 2
        suspected = tall.mix(blends[:half], outside)
        hints = [suspected, sketch[:half] / (np.abs(sketch).max() + 1e-300)]
        earlier = setting.scatter.summaries
        inherited = sum(s.total - (s.scatters - s.floor).sum() for s in earlier)
        left = product.total - inherited / setting.frame.scale**2 - (scatters - setting.floor).sum()
        # A tiny batch leaves little but rounding, which would otherwise look like a large error.
        errors = estimate(
            scatters,
            basis,
            k,
            sketch,
            total=_judged_total(setting, scatters[:k], product.total),
            left=left,
            hidden=hidden,
            suspected=suspected,
            least=setting.floor / 20,
        )
        return cls(
            setting,
            product,
            scatters,
            basis,
            k,
            sketch,
            hidden,
            suspected,
            np.concatenate(hints, dtype=basis.dtype),
            with_faint(errors, scatters, k, changes),
            changes,
            k < wanted,
        )

    @property
    def seeks_faint(self) -> bool:
        """Whether it has, or may lack, components that the rounding of the strong ones hides.

        Only rows at right angles to the strong ones show those, so each pass starts from the basis.
        """
        is_lacking = self.is_short or n_resolved(self.scatters) < self.k
        return is_lacking and not self.setting.scatter.removed

    @property
    def distance(self) -> float:
        """How many times its errors are those allowed."""
        target, scatter, errors = self.setting.target, self.setting.scatter, self.errors
        if self.seeks_faint and self.changes[-1] >= self.scatters[self.k - 1]:
            return math.inf  # The last component is new, so the next pass may show fainter ones.
        variance, share = errors.variance, 1.0
        if scatter.summaries or self.basis.dtype == np.float64:  # No measurement will follow.
            variance += errors.doubt / weakest(self.scatters[: self.k])
        if scatter.summaries:
            # Errors add up over updates, so each may bring only its own images' part of them.
            heaviest = max(summary.weight for summary in scatter.summaries)
            share = max(1 - heaviest / self.product.weight, scatter.n_removed / scatter.n_images)
            share = min(max(share, 1e-3), 1) / 3
        # A bound says little of the true error, so a fit goes on until it is too small to matter.
        tol = target.tol * (_NEGLIGIBLE if errors.is_bound and not scatter.summaries else 1)
        distance = max(errors.excess / tol, variance / target.variance_tol) / share
        if target.k < ALL_VARIANCE and self.k > 1 and not scatter.summaries:
            # Go on, within reason, while one component fewer might yet reach the share.
            lacking = target.k * self.product.total - self.scatters[: self.k - 1].sum()
            distance = max(distance, min(2 * errors.shortfall / lacking, 1e3 * distance))
        return distance

    def conclude(self) -> Summary:
        """The summary in the pixels' units, with the errors of all that went into it."""
        setting, product, basis, k = self.setting, self.product, self.basis, self.k
        frame, target, earlier = setting.frame, setting.target, setting.scatter.summaries
        unit = frame.scale**2
        scatters, total, sketch = self.scatters * unit, product.total * unit, self.sketch * unit
        for summary in earlier:
            sketch += residual_sketch(summary.sketch, -summary.floor, summary.basis)
        if earlier:
            sketch = residual_sketch(sketch, setting.floor * unit, basis)
        tall.signed(basis, setting.warm.signs if setting.warm else None)
        left, hidden = total - scatters.sum(), self.hidden * unit
        errors = estimate(
            scatters,
            basis,
            k,
            sketch,
            total=_judged_total(setting, scatters[:k], total),
            left=left,
            hidden=hidden,
            suspected=self.suspected,
        )
        # Each summary may have dropped a direction as strong as its last, unseen if that is faint.
        dropped = sum(s.scatters[-1] for s in earlier if s.k < len(s.basis) < setting.n_values)
        errors = with_faint(errors, scatters, k, self.changes * unit + dropped)
        if earlier and target.k < 1:  # The floor and removals can leave the scatters a little high.
            slack = min(errors.shortfall, 2 * scatters[k - 1])
            k = target.count(scatters, total + slack / target.k) or len(scatters)
        credit = sum(summary.credit for summary in earlier)
        doubt = max((errors.doubt - credit) * doubt_factor(credit), self.errors.doubt * unit)
        cancelled = total < 1e-3 * sum(summary.total for summary in earlier)
        if setting.scatter.removed:  # Subtracting images leaves more rounding than faint scatters.
            cancelled |= any(n_resolved(summary.scatters) < summary.k for summary in earlier)
        return Summary(
            n_images=setting.scatter.n_images,
            weight=product.weight,
            mean=frame.origin + product.offset * frame.scale,
            total=total,
            basis=basis,
            scatters=scatters,
            sketch=sketch,
            k=k,
            error=max(errors.excess, float(cancelled)),
            variance_error=errors.variance + doubt / weakest(scatters[:k]),
            doubt=doubt,
            credit=credit,
            passes=setting.n_passes,
        )
