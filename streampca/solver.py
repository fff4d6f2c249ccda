"""The one solver behind fit, update, merge and remove. It never forms the covariance."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streampca import tsqr
from streampca.arrays import Array
from streampca.compute import Compute, blas_threads
from streampca.datasets import ArrayData, Dataset
from streampca.errors import InputError, NoVarianceError
from streampca.linalg import tall
from streampca.linalg.coarse import Coarse, coarse_space
from streampca.linalg.estimate import Errors, estimate, residual_sketch
from streampca.linalg.krylov import Krylov
from streampca.passes import Passes
from streampca.plan import Plan, make_plan, width_for
from streampca.scatter import Product, Scatter
from streampca.scratch import Checkpoints
from streampca.start import Starter, choose_frame, padded
from streampca.summary import Summary, Target, Warm

MAX_PASSES = 30
MAX_UPDATE_PASSES = 4
EXACT_UP_TO = 512  # Images. For so few, the exact solver is also the cheaper.
_FIRST_GUESS = 48  # Components, for a share of the variance.
# The scatters of a summary's components, measured on the images: a (k, k) matrix.
Measure = Callable[[Summary], Array]


def fit(
    data: Dataset,
    target: Target,
    compute: Compute,
    *,
    warm: Warm | None = None,
    measure: Measure | None = None,
    checkpoints: Checkpoints | None = None,
) -> Summary:
    """The principal components of `data`, starting from `warm` if it is given.

    The last pass measures the variances. A caller that makes such a pass anyway gives `measure`.
    """
    solve = _run(Scatter(added=data, checkpoints=checkpoints), target, compute, warm)
    summary = solve.summary
    if measure is None and summary.variance_error <= target.variance_tol:
        return summary
    if measure is None:
        passes, rows = solve.passes, summary.components
        offset = tall.inner(rows, (summary.mean - passes.frame.origin)[None])
        gram = passes.gram(data, rows) * passes.frame.scale**2 - summary.weight * offset * offset.T
        summary = replace(summary, passes=summary.passes + 1)
    else:
        gram = measure(summary)
    if summary.basis.dtype == np.float64 and measure is not None:
        return summary  # It is already more precise than float32 codes.
    scatters = np.concatenate([tall.eigen(gram)[0], summary.scatters[summary.k :]])
    gain = (scatters - summary.scatters)[: summary.k]
    return replace(
        summary,
        scatters=scatters,
        sketch=residual_sketch(summary.sketch, gain, summary.components),
        variance_error=solve.errors.variance,
        credit=_weakest(solve.errors.shortfalls),
    )


def fold(scatter: Scatter, target: Target, compute: Compute) -> tuple[Summary, float | None]:
    """The summary of earlier summaries, with images added and taken out. Signs follow the first.

    Also the share of the added images' squares, about its mean, that its components explained.
    """
    basis = scatter.summaries[0].basis
    solve = _run(scatter, target, compute, Warm(basis, signs=basis))
    return solve.summary, solve.new_explained


def is_exact(data: Dataset, target: Target) -> bool:
    return target.solver == "tsqr" or (target.solver == "auto" and data.n_images <= EXACT_UP_TO)


def first_plan(data: Dataset, target: Target, compute: Compute) -> Plan:
    """The plan with which a fit begins."""
    width = width_for(_first_k(target), data.n_images, math.prod(data.shape))
    plan = make_plan(data, width, "float64" if is_exact(data, target) else "float32", compute)
    if is_exact(data, target):
        peak_bytes = max(plan.peak_bytes, tsqr.make_plan(data, compute).peak_bytes)
        return plan._replace(peak_bytes=peak_bytes)
    return plan


def _first_k(target: Target) -> int:
    return int(target.k) if target.k >= 1 else _FIRST_GUESS


def _weakest(values: Array) -> float:
    """The mean over the last components, where errors are largest."""
    return float(values[-max(1, len(values) // 8) :].mean())


def _run(scatter: Scatter, target: Target, compute: Compute, warm: Warm | None) -> "_Solve":
    precise = any(s.scatters[s.k - 1] < 1e-6 * s.scatters[0] for s in scatter.summaries)
    if not scatter.summaries:
        assert scatter.added is not None
        precise = is_exact(scatter.added, target)
    with blas_threads(compute.workers), np.errstate(over="raise", invalid="raise"):
        for dtype in ("float64",) if precise or target.tol < 1e-7 else ("float32", "float64"):
            try:
                solve = _Solve(scatter, target, compute, warm, dtype)
                solve.run()
            except (FloatingPointError, np.linalg.LinAlgError):
                continue  # The values' range is more than this precision holds.
            return solve
    raise InputError("The images hold values whose variance is too large for float64.")


class _Solve:
    summary: Summary
    errors: Errors
    new_explained: float | None = None

    def __init__(
        self, scatter: Scatter, target: Target, compute: Compute, warm: Warm | None, dtype: str
    ) -> None:
        self.scatter, self.target, self.compute, self.warm = scatter, target, compute, warm
        nothing = ArrayData(np.empty((0, 0 if warm is None else warm.basis.shape[1])))
        self.data = max(scatter.added or nothing, scatter.removed or nothing, key=_size)
        self.n_values = math.prod(self.data.shape)
        self.rng = np.random.default_rng(target.seed)
        self.n_passes = 0.0
        self.frame = choose_frame(scatter, self.data.dtype, dtype, compute)
        earlier = [summary.k for summary in scatter.summaries] if target.k < 1 else []
        self._plan_for(max(earlier, default=_first_k(target)))

    def _plan_for(self, k: int) -> None:
        self.width = width_for(k, self.scatter.n_images, self.n_values)
        held = sum(len(summary.basis) + 32 for summary in self.scatter.summaries)
        held = held or (0 if self.warm is None else len(self.warm.basis))
        depth = 2 if self.scatter.summaries else 1
        plan = make_plan(
            self.data, self.width, self.frame.dtype, self.compute, held=held, least_depth=depth
        )
        self.passes = Passes(self.frame, plan, self.compute)
        self.starter = Starter(self.scatter.added or self.data, self.passes, self.rng)

    def _grow(self, scatters: Array, total: float) -> bool:
        """Keep more directions if a share of the variance needs them."""
        k = self.target.count(scatters, total)
        if k is None and len(scatters) < self.width:
            return False
        wanted = width_for(k or self.width, self.scatter.n_images, self.n_values)
        if wanted <= self.width * (1 if k is None else 1.15):
            return False
        self._plan_for(k or self.width)
        return True

    def _start(self) -> tuple[Array, Coarse | None]:
        """The first rows to multiply, and the coarse space if they are in it."""
        dtype, added = self.frame.dtype, self.scatter.added
        if self.scatter.summaries:
            return self._start_from_summaries(), None
        assert added is not None
        if is_exact(added, self.target):
            values, vectors = tsqr.factorise(added, self.frame, self.compute)
            scatters = np.square(values[values > 1e-7 * values[0]])
            self._plan_for(self.target.count(scatters, float(scatters.sum())) or len(scatters))
            self.n_passes += 1
            if not len(scatters):
                raise _no_variance(added.n_images)
            return tsqr.directions(
                added, vectors[: min(self.width, len(scatters))], self.passes
            ), None
        coarse, basis = None, np.empty((0, self.n_values), dtype)
        if self.warm is not None:
            if self.target.k < 1:
                self._plan_for(max(len(self.warm.basis) * 3 // 5, 1))
            basis = tall.polished(self.warm.basis[: self.width].astype(dtype))
            if self.warm.settled and len(basis) >= 0.8 * self.width:
                return self.starter.widened(basis, self.width), None
        elif self.target.k >= 1:
            coarse = coarse_space(added.shape, self.width, dtype)
        if coarse is not None and self.starter.is_smooth(coarse):
            basis = np.empty((0, coarse.n_values), dtype)
        else:
            coarse = None
        basis = self.starter.widened(basis, self.width, coarse)
        sizes = self.starter.sample_sizes(self.width, coarse)
        while sizes:
            scatters, basis, total = self.starter.improved(basis, sizes[0], coarse)
            self.n_passes += sizes[0] / added.n_images
            sizes = sizes[1:]
            if self._grow(scatters, total):
                sizes = self.starter.sample_sizes(self.width, coarse)
            basis = self.starter.widened(basis, self.width, coarse)
        return basis, coarse

    def _start_from_summaries(self) -> Array:
        first, *others = self.scatter.summaries
        dtype, frame = self.frame.dtype, self.frame
        basis = first.basis.astype(dtype, copy=False)
        if basis is not first.basis:
            basis = tall.polished(basis)
        # Where these span every term, one pass is exact.
        shifts = [(summary.mean - frame.origin) / frame.scale for summary in (first, *others)]
        more = [np.array(shifts, dtype), *(summary.basis for summary in others)]
        for data in (self.scatter.added, self.scatter.removed):
            if data and data.n_images <= self.width // 2:
                more.append(Starter(data, self.passes, self.rng).images(data.n_images))
        basis = np.concatenate([basis, tall.extension(basis, np.concatenate(more, dtype=dtype))])
        return self.starter.widened(basis, self.width) if self.scatter.added else basis

    def run(self) -> None:
        rows, coarse = self._start()
        small = None
        if coarse is not None:
            small, rows = rows, coarse.expand(rows)
        krylov = Krylov(self.n_values, self.frame.dtype, definite=not self.scatter.removed)
        most = MAX_UPDATE_PASSES if self.scatter.summaries else MAX_PASSES
        history: list[float] = []
        while True:
            product = self.scatter.times(
                self.passes, f"Pass {len(history) + 1}", rows, small, coarse
            )
            self.n_passes += 1
            if not (np.isfinite(product.rows).all() and math.isfinite(product.total)):
                raise FloatingPointError
            if not history:
                self.new_explained = product.new_explained
            krylov.add(rows, product.rows)
            product, rows, small, coarse = (
                product._replace(rows=rows[:0].copy(), sketch=product.sketch.copy()),
                rows[:0].copy(),
                None,
                None,
            )
            scatters, basis = krylov.finish(self.width)
            if not len(scatters):
                if product.total <= 0 or history:
                    raise _no_variance(self.scatter.n_images)
                # The samples met only identical images.
                rows = np.concatenate([product.suspects, product.sketch])
                rows, history = krylov.next_rows(basis, rows, 0), [math.inf]
                continue
            sketch = residual_sketch(product.sketch, scatters, basis)
            outside = product.suspects - product.offset.astype(basis.dtype)
            tall.add_mix(outside, -tall.inner(outside, basis), basis)
            strengths, blends = tall.eigen(tall.inner(outside, outside))
            hidden = float(strengths.max(initial=0))
            k = min(self.target.count(scatters, product.total) or len(scatters), len(scatters))
            self._check_precision(scatters, k, product)
            errors = estimate(scatters, basis, k, product.total, sketch, hidden)
            history.append(self._distance(errors, scatters, k, product))
            grew = self._grow(scatters, product.total)
            stalled = len(history) > 6 and min(history[-4:]) > 0.9 * min(history[:-4])
            if not grew and (history[-1] <= 1 or stalled or len(history) >= most):
                break
            hints = [tall.mix(blends[:8], outside), sketch[:8] / (np.abs(sketch).max() + 1e-300)]
            if grew:
                hints.append(padded(basis, self.width, self.rng)[len(basis) :])
                history, most = [], most + 1
            room = (self.passes.plan.depth - 1) * (self.width + 16)
            rows = krylov.next_rows(basis, np.concatenate(hints, dtype=basis.dtype), room)
            if not len(rows):
                break
            del basis, hints
        self._conclude(scatters, basis, k, product, sketch, hidden)

    def _check_precision(self, scatters: Array, k: int, product: Product) -> None:
        """Leave float32 where components that are wanted may be lost in its rounding."""
        wanted = min(self.target.count(scatters, product.total) or self.width, self.width)
        faint = k < wanted or scatters[k - 1] < 1e-6 * scatters[0]
        if faint and self.frame.dtype == "float32":
            raise FloatingPointError

    def _distance(self, errors: Errors, scatters: Array, k: int, product: Product) -> float:
        """How many times the errors allowed this solve's errors are."""
        target = self.target
        if self.scatter.summaries:
            # Errors add up over updates, so each may only bring its own images' part of them.
            lightest = min(summary.weight for summary in self.scatter.summaries)
            share = max(
                abs(1 - lightest / product.weight),
                self.scatter.n_removed / self.scatter.n_images,
                1e-3,
            )
            variance = errors.variance + _weakest(errors.shortfalls / scatters[:k])
            return (
                3 * max(errors.excess / target.tol, variance / target.variance_tol) / min(share, 1)
            )
        variance = errors.variance
        if self.frame.dtype == "float64":
            variance += _weakest(errors.shortfalls / scatters[:k])
        distance = max(errors.excess / target.tol, variance / target.variance_tol)
        if target.k < 1 and k > 1:  # Go on while one component fewer might reach the share.
            lacking = target.k * product.total - scatters[: k - 1].sum()
            distance = max(distance, min(2 * errors.shortfalls.sum() / lacking, 1e3 * distance))
        return distance

    def _conclude(
        self, scatters: Array, basis: Array, k: int, product: Product, sketch: Array, hidden: float
    ) -> None:
        unit, earlier = self.frame.scale**2, self.scatter.summaries
        scatters, total = scatters * unit, product.total * unit
        sketch = sketch * unit + sum(summary.sketch for summary in earlier)
        tall.signed(basis, self.warm and self.warm.signs)
        self.errors = errors = estimate(scatters, basis, k, total, sketch, hidden * unit)
        credit = sum(summary.credit for summary in earlier)
        shortfall = max(_weakest(errors.shortfalls) - credit, 0) / _weakest(scatters[:k])
        cancelled = total < 1e-3 * sum(summary.total for summary in earlier)
        self.summary = Summary(
            self.scatter.n_images,
            product.weight,
            self.frame.origin + product.offset * self.frame.scale,
            total,
            basis,
            scatters,
            sketch,
            k,
            max(errors.excess, float(cancelled)),
            errors.variance + shortfall,
            credit,
            self.n_passes,
        )


def _size(data: Dataset) -> int:
    return data.n_images


def _no_variance(n_images: int) -> NoVarianceError:
    cause = "There is only one image" if n_images == 1 else f"All {n_images:,} images are the same"
    return NoVarianceError(f"{cause}, so nothing varies and there are no components to find.")
