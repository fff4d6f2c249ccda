"""The approximation that a pass gives, and the judgement of whether it will do."""

from dataclasses import dataclass

import numpy as np

from streampca.arrays import Array
from streampca.linalg import tall
from streampca.linalg.estimate import Errors, estimate, residual_sketch, weakest
from streampca.solver.scatter import Product
from streampca.solver.setting import PrecisionError, Setting
from streampca.summary import Summary, doubt_factor

N_HINTS = 16
FAINT = 1e-6  # float32 does not resolve a scatter below this share of the largest.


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

    @classmethod
    def of(cls, setting: Setting, product: Product, scatters: Array, basis: Array) -> "Trial":
        wanted = min(setting.target.count(scatters, product.total) or setting.width, setting.width)
        k = min(wanted, len(scatters))
        if setting.frame.dtype == "float32" and (
            k < wanted or scatters[k - 1] < FAINT * scatters[0]
        ):
            raise PrecisionError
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
            total=product.total,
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
            errors,
        )

    @property
    def distance(self) -> float:
        """How many times its errors are those allowed."""
        target, scatter, errors = self.setting.target, self.setting.scatter, self.errors
        variance, share = errors.variance, 1.0
        if scatter.summaries or self.basis.dtype == np.float64:  # No measurement will follow.
            variance += errors.doubt / weakest(self.scatters[: self.k])
        if scatter.summaries:
            # Errors add up over updates, so each may bring only its own images' part of them.
            heaviest = max(summary.weight for summary in scatter.summaries)
            share = max(1 - heaviest / self.product.weight, scatter.n_removed / scatter.n_images)
            share = min(max(share, 1e-3), 1) / 3
        distance = max(errors.excess / target.tol, variance / target.variance_tol) / share
        if target.k < 1 and self.k > 1 and not scatter.summaries:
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
            total=total,
            left=left,
            hidden=hidden,
            suspected=self.suspected,
        )
        if earlier and target.k < 1:  # The floor and removals can leave the scatters a little high.
            slack = min(errors.shortfall, 2 * scatters[k - 1])
            k = target.count(scatters, total + slack / target.k) or len(scatters)
        credit = sum(summary.credit for summary in earlier)
        doubt = max((errors.doubt - credit) * doubt_factor(credit), self.errors.doubt * unit)
        cancelled = total < 1e-3 * sum(summary.total for summary in earlier)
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
