"""The approximation that a pass gives, and the judgement of whether it will do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import tall
from streampca.pca.linalg.estimate import (
    Errors,
    Outside,
    estimate,
    gains_from,
    n_resolved,
    weakest,
    with_faint,
)
from streampca.pca.noise import Floor, Spectrum
from streampca.pca.options import ALL_VARIANCE, AUTO
from streampca.pca.solver.scatter import Totals
from streampca.pca.solver.state import BaseState, PrecisionError, only_noise
from streampca.pca.state import PCAState, bias_factor

# docs/accuracy.md says what lies behind each of these.
# Derived from float32's precision: the least share that it resolves of the largest eigenvalue, and
# of the total as what the components leave.
_LEAST_EIGENVALUE, _LEAST_TAIL = 1e-6, 1e-5
# The sketch's rounding along a component, as a share of the largest eigenvalue, times sqrt(D).
_SKETCH_ROUNDING = 1e-6  # Calibrated on steep spectra.
# How far rounding couples two components, as a share of their eigenvalue.
_MIXING = 1e-5  # Calibrated on equally strong hot pixels.
# The others are chosen.
N_AUGMENTATION = 16  # Rows that a pass multiplies besides the basis.
_NEGLIGIBLE = 0.1  # Below this share of the tolerance, an estimate need not be near the truth.
_BACKGROUND_PART = 20  # In an update, E's typical eigenvalue is at least 1/20 of the background.
_UPDATE_PART, _LEAST_UPDATE = 3, 1e-3  # An update's limit: tol / 3 times its share of the images.
_SHORTFALL_MARGIN = 2  # For a share of the variance: on what the eigenvalues may still gain.
_MOST_TIGHTENING = 1e3  # And how far the limits may tighten to settle its k.
_MOST_SLACK = 2  # In kth eigenvalues: the most that an update adds to the variance to be reached.
_MOST_LOOKS = 6  # Passes after which the count of components above the noise stands.
_CANCELLED = 1e-3  # A removal that leaves less of the total than this leaves only the old errors.


def needs_float64(
    eigenvalues: Array, k: int, total: float, tol: float, sides: tuple[int, int]
) -> bool:
    """Whether float32 is too imprecise for `k` components. `sides` are `n_free` and D."""
    (n_free, n_values), first, last = sides, eigenvalues[0], eigenvalues[k - 1]
    if last < _LEAST_EIGENVALUE * first:
        return True
    if k >= min(n_free, n_values):  # They leave nothing, and have no rivals.
        return False
    tail = total - eigenvalues[:k].sum()
    # The estimate takes the sketch's rounding for residuals: each costs rounding^2 / eigenvalue.
    phantom = _SKETCH_ROUNDING**2 / n_values * first * (first / eigenvalues[:k]).sum()
    # And it cannot see rounding mix the last component with the next, where the two nearly tie.
    unseen = last * gains_from(np.square([_MIXING]), 1 - eigenvalues[k : k + 1] / last).sum()
    return bool(tail < _LEAST_TAIL * total or phantom + unseen > _NEGLIGIBLE * tol * tail)


def _judged_total(state: BaseState, eigenvalues: Array, total: float) -> float:
    """`total`, plus the last eigenvalue if these are all that there can be, and so leave nothing.

    The excess error is a share of this less the sum of the eigenvalues.
    """
    is_all = len(eigenvalues) >= min(state.scatter.n_free, state.n_values)
    return total + float(eigenvalues[-1]) * is_all


def _outside(rows: Array, components: Array) -> Outside:
    """A rare class can escape both the samples and the sketch, but not the worst rows."""
    tall.add_combined_rows(rows, -tall.inner(rows, components), components)
    values, vectors = tall.eigen(tall.inner(rows, rows))
    directions = tall.combine_rows(vectors[: N_AUGMENTATION // 2], rows)
    return Outside(float(values.max(initial=0)), directions)


def _changes(eigenvalues: Array, history: Sequence[Array]) -> Array:
    """How far each eigenvalue may yet move: its last step times the number of earlier passes.

    At its slowest, subspace iteration's error falls as 1/t, and is then t times its step.
    """
    before = history[-1][: len(eigenvalues)] if history else eigenvalues[:0]
    steps: Array = np.abs(eigenvalues - np.pad(before, (0, len(eigenvalues) - len(before))))
    return steps * max(len(history), 1)


class Approximation(NamedTuple):
    """Eigenpairs, and what shows their errors. The rows may be in any orthonormal coordinates."""

    eigenvalues: Array  # (l,)
    basis: Array  # (l, D)
    sketch: Array  # (N_PROBES, D), of what they leave of the scatter matrix.
    worst_rows: Array  # The worst-explained images, less the mean. They are overwritten.


@dataclass(frozen=True)
class Iterate:
    """In working coordinates. Its errors are this solve's own, not those of the priors."""

    state: BaseState
    totals: Totals
    eigenvalues: Array  # (l,)
    basis: Array  # (l, D)
    k: int
    is_short: bool  # It has fewer components than are wanted.
    sketch: Array  # (N_PROBES, D), of what it leaves out.
    outside: Outside
    changes: Array  # (k,)
    history: Sequence[Array]

    @classmethod
    def of(
        cls,
        state: BaseState,
        totals: Totals,
        approximation: Approximation,
        history: Sequence[Array] = (),
    ) -> "Iterate":
        """`history` has the eigenvalues that the earlier passes gave."""
        eigenvalues, basis, sketch, worst_rows = approximation
        wanted = min(state.count(eigenvalues, totals.trace) or state.width, state.width)
        k, sides = min(wanted, len(eigenvalues)), (state.scatter.n_free, state.n_values)
        if state.centering.dtype == "float32" and (
            k < wanted or needs_float64(eigenvalues, k, totals.trace, state.options.tol, sides)
        ):
            raise PrecisionError
        outside, changes = _outside(worst_rows, basis[:k]), _changes(eigenvalues[:k], history)
        found = eigenvalues, basis, k, k < wanted, sketch, outside, changes, tuple(history)
        return cls(state, totals, *found)

    @cached_property
    def errors(self) -> Errors:
        state, values, k, trace = self.state, self.eigenvalues, self.k, self.totals.trace
        # E's trace, less what the priors had left out already.
        priors, floor = state.scatter.priors, state.background_of
        earlier = sum(pca.total - (pca.eigenvalues - floor(pca)).sum() for pca in priors)
        left = trace - earlier / state.centering.scale**2 - (values - state.background).sum()
        # A tiny batch leaves little but rounding, which would otherwise look like a large error.
        least = state.background / _BACKGROUND_PART
        total = _judged_total(state, values[:k], trace)
        errors = estimate(
            values, self.basis, k, self.sketch, self.outside, total=total, left=left, least=least
        )
        return with_faint(errors, values, k, self.changes)

    @property
    def augmentation(self) -> Array:
        """(N_AUGMENTATION, D) rows that point to what the basis misses."""
        sketched = self.sketch[: N_AUGMENTATION // 2] / (np.abs(self.sketch).max() + 1e-300)
        return np.concatenate([self.outside.directions, sketched], dtype=self.basis.dtype)

    @property
    def seeks_faint(self) -> bool:
        """Whether it has, or may lack, components that the rounding of the strong ones hides.

        Only rows at right angles to the strong ones show those, so each pass starts from the basis.
        """
        is_lacking = self.is_short or n_resolved(self.eigenvalues) < self.k
        return is_lacking and not self.state.scatter.removed

    @property
    def _spectrum(self) -> Spectrum:
        return self.state.spectrum(self.eigenvalues, self.totals.trace)

    def _is_unsettled(self, floor: Floor) -> bool:
        """Whether another pass may change the count. One alone may not show a weak component."""
        spectrum, history = self._spectrum, self.history
        if not floor.level or len(spectrum.values) >= spectrum.rank or len(history) >= _MOST_LOOKS:
            return False
        before = spectrum._replace(values=history[-1]).floor() if history else None
        if before is None or before.n_above != floor.n_above:
            return True
        return spectrum.may_rise(floor, history[-1])

    def _noise_floor(self, pca: PCAState) -> float | None:
        """As a variance. An update carries over that of its heaviest prior."""
        state = self.state
        spectrum = state.spectrum(pca.eigenvalues, pca.total)
        if priors := state.scatter.priors:
            prior = max(priors, key=lambda pca: pca.weight)
            if prior.noise_floor is None:
                return None
            earlier = state.spectrum(prior.eigenvalues, prior.total, prior.n_images)
            return spectrum.carried(earlier, prior.noise_floor * prior.divisor) / pca.divisor
        floor = spectrum.floor()
        is_shown = floor is not None and (floor.is_sure or state.options.k == AUTO)
        return floor.level / pca.divisor if floor and is_shown else None

    @property
    def error_ratio(self) -> float:
        """How many times its errors are those allowed."""
        options, scatter, errors = self.state.options, self.state.scatter, self.errors
        if self.seeks_faint and self.changes[-1] >= self.eigenvalues[self.k - 1]:
            return math.inf  # The last component is new, so the next pass may show fainter ones.
        if options.k == AUTO and (floor := self._spectrum.floor()):
            if self._is_unsettled(floor):
                return math.inf
            if not floor.n_above:
                return 0.0
        variance, share = errors.variance, 1.0
        if scatter.priors or self.state.centering.dtype == "float64":  # No measurement will follow.
            variance += errors.eigenvalue_bias / weakest(self.eigenvalues[: self.k])
        if scatter.priors:
            # Errors add up over updates, so each may bring only its own images' part of them.
            heaviest = max(pca.weight for pca in scatter.priors)
            share = max(1 - heaviest / self.totals.weight, scatter.n_removed / scatter.n_images)
            share = min(max(share, _LEAST_UPDATE), 1) / _UPDATE_PART
        # A bound says little of the true error, so a fit goes on until it is too small to matter.
        tol = options.tol * (_NEGLIGIBLE if errors.is_bound and not scatter.priors else 1)
        error_ratio = max(errors.excess / tol, variance / options.variance_tol) / share
        if 0 < options.share < ALL_VARIANCE and self.k > 1 and not scatter.priors:
            # Go on while k - 1 components might yet gain what they lack of the share.
            lacking = options.share * self.totals.trace - self.eigenvalues[: self.k - 1].sum()
            unsettled = _SHORTFALL_MARGIN * errors.shortfall / lacking
            error_ratio = max(error_ratio, min(unsettled, _MOST_TIGHTENING * error_ratio))
        return error_ratio

    def conclude(self, inherited: Array | float) -> PCAState:
        """The state in the pixels' units, with the errors of all that went into it.

        `inherited` is what the priors add to its sketch, in those units.
        """
        state, totals, basis, k = self.state, self.totals, self.basis, self.k
        options, priors, unit = state.options, state.scatter.priors, state.centering.scale**2
        own_bias = self.errors.eigenvalue_bias * unit
        values, total, sketch = self.eigenvalues * unit, totals.trace * unit, self.sketch * unit
        sketch += inherited
        outside = self.outside._replace(eigenvalue=self.outside.eigenvalue * unit)
        judged, left = _judged_total(state, values[:k], total), total - values.sum()
        errors = estimate(values, basis, k, sketch, outside, total=judged, left=left)
        # Each prior may have dropped a direction as strong as its last, unseen if that is faint.
        dropped = sum(s.eigenvalues[-1] for s in priors if s.k < len(s.basis) < state.n_values)
        errors = with_faint(errors, values, k, self.changes * unit + dropped)
        if priors and options.share:  # Backgrounds and removals can leave eigenvalues too high.
            slack = min(errors.shortfall, _MOST_SLACK * values[k - 1])
            k = options.count(values, total + slack / options.share) or len(values)
        corrected = sum(pca.corrected_bias for pca in priors)
        bias = max((errors.eigenvalue_bias - corrected) * bias_factor(corrected), own_bias)
        cancelled = total < _CANCELLED * sum(pca.total for pca in priors)
        if state.scatter.removed:  # Subtracting leaves more rounding than a faint eigenvalue.
            cancelled |= any(n_resolved(pca.eigenvalues) < pca.k for pca in priors)
        pca = PCAState(
            n_images=state.scatter.n_images,
            weight=totals.weight,
            mean=totals.mean(state.centering),
            total=total,
            basis=basis,
            eigenvalues=values,
            sketch=sketch,
            k=k,
            error=max(errors.excess, float(cancelled)),
            variance_error=errors.variance + bias / weakest(values[:k]),
            eigenvalue_bias=bias,
            corrected_bias=corrected,
            passes=state.n_passes,
            center=options.center,
        )
        floor = self._noise_floor(pca)
        if options.k == AUTO and floor is not None and pca.variances[0] <= floor:
            raise only_noise(pca.n_images, floor)
        return replace(pca, noise_floor=floor)
