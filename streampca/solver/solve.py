"""Passes over the images until the estimated errors are within the tolerance."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.compute import Compute, blas_threads
from streampca.datasets import Dataset
from streampca.errors import InputError
from streampca.linalg import slabs, tall
from streampca.linalg.digits import round_rows
from streampca.linalg.krylov import Krylov
from streampca.scratch import Checkpoints
from streampca.solver import tsqr
from streampca.solver.passes import Passes
from streampca.solver.plan import Plan, least_plan, make_plan, width_for
from streampca.solver.scatter import Product, Scatter
from streampca.solver.setting import PrecisionError, Setting, first_k, no_variance
from streampca.solver.start import Start, is_exact, padded, start
from streampca.solver.trial import N_HINTS, Trial, needs_float64
from streampca.summary import ALL_VARIANCE, DEFAULT_TOL, Summary, Target, Warm

MAX_PASSES = 30
MAX_UPDATE_PASSES = 4
# A fit that needs more passes may be held back by their rounding, so it goes on without.
_ROUNDED_PASSES = 3
_FEW_ROWS = 64  # Beside the probes, so few cost less to multiply than shrinking the images does.
_NEARLY = 12  # Times the errors allowed.
# After several passes to a tight tolerance, variances that were not measured can be this many
# times further off than estimated. Calibrated on plateaus and saturated pixels: 2.2 near the limit.
_UNMEASURED = 2.5
_SMALL_WORK = 2e7  # Multiplications in a pass, below which float64 costs nothing that shows.
# Gives the (k, k) scatter matrix of the images' codes in a summary's components.
Measure = Callable[[Summary], Array]


class _Solved(NamedTuple):
    summary: Summary
    passes: Passes
    new_explained: float | None


def fit(
    data: Dataset,
    target: Target,
    compute: Compute,
    *,
    warm: Warm | None = None,
    measure: Measure | None = None,
    checkpoints: Checkpoints | None = None,
) -> Summary:
    """The principal components of `data`.

    A last, cheaper pass may measure the variances. A caller that makes such a pass anyway gives
    `measure`, which is then called exactly once.
    """
    summary, passes, _ = _solve(Scatter(added=data, checkpoints=checkpoints), target, compute, warm)
    if measure is not None:
        return summary.measured(measure(summary))
    caution = _UNMEASURED if summary.passes >= 2 and target.tol < DEFAULT_TOL else 1
    if summary.meets(target) and caution * summary.variance_error <= target.variance_tol:
        return summary
    offset = tall.inner(summary.components, (summary.mean - passes.frame.origin)[None])
    gram = passes.gram(data, summary.components) * passes.frame.scale**2
    return summary.measured(gram - summary.weight * offset * offset.T)


def fold(scatter: Scatter, target: Target, compute: Compute) -> tuple[Summary, float | None]:
    """The summary of earlier summaries, with images added and taken out. Signs follow the first.

    Also the share of the added images' squares, about its mean, that its components explained.
    """
    basis = scatter.summaries[0].basis
    solved = _solve(scatter, target, compute, Warm(basis, signs=basis))
    return solved.summary, solved.new_explained


def first_plan(data: Dataset, target: Target, compute: Compute) -> Plan:
    """The plan with which a fit begins. Raises if none fits the budget."""
    width = width_for(first_k(target), data.n_images, math.prod(data.shape))
    if not is_exact(data, target):
        return make_plan(
            data, width, "float64" if _is_beyond_float32(target) else "float32", compute
        )
    least_bytes = least_plan(data, width, "float64").peak_bytes
    compute.allow("The tsqr solver", lambda _: max(least_bytes, tsqr.peak_bytes(data, 1)))
    exact, plan = tsqr.make_plan(data, compute), make_plan(data, width, "float64", compute)
    return plan._replace(peak_bytes=max(plan.peak_bytes, exact.peak_bytes))


def _is_beyond_float32(target: Target) -> bool:
    return target.tol < 1e-7 or target.k == ALL_VARIANCE


def _solve(scatter: Scatter, target: Target, compute: Compute, warm: Warm | None) -> _Solved:
    precise = any(
        needs_float64(s.scatters, s.k, s.total, target.tol, (s.n_images, scatter.n_values))
        for s in scatter.summaries
    )
    if scatter.added and not scatter.summaries:
        precise = is_exact(scatter.added, target)
    precise |= scatter.n_images * scatter.n_values * first_k(target) < _SMALL_WORK
    precise |= _is_beyond_float32(target)
    n_passes = 0.0
    with _threads(scatter, compute.local_threads), np.errstate(over="raise", invalid="raise"):
        for dtype in ("float64",) if precise else ("float32", "float64"):
            setting = None
            try:
                setting = Setting(scatter, target, compute, warm, dtype)
                setting.n_passes = n_passes
                return _iterate(setting)
            except (
                PrecisionError,
                FloatingPointError,
                OverflowError,
                np.linalg.LinAlgError,
            ) as error:
                cause, n_passes = type(error), setting.n_passes if setting else 0.0
    if cause is np.linalg.LinAlgError:
        raise InputError("The fit did not converge on these images. Try another --seed.")
    raise InputError("The images hold values whose variance is too large for float64.")


@contextmanager
def _threads(scatter: Scatter, count: int) -> Iterator[None]:
    """A fit may round, and so needs the same bits from any threads. Updates can use BLAS's own."""
    if scatter.summaries:
        with blas_threads(count):
            yield
    else:
        with blas_threads(1), slabs.threads(count):
            yield


def _iterate(setting: Setting) -> _Solved:
    scatter, krylov = setting.scatter, setting.new_krylov()
    block = start(setting)
    if block.scatters is not None:
        setting.stop_rounding()  # The probes alone would get only one digit.
        product = _multiply(setting, "Checking", Start(block.rows[:0]))[2]
        trial = Trial.of(setting, product, block.scatters, block.rows)
        if trial.distance <= 1:
            return _Solved(trial.conclude(), setting.passes, None)
    distances: list[float] = []
    explained: list[float | None] = []
    history: list[Array] = []
    while True:
        rows, products, product = _multiply(setting, f"Pass {len(explained) + 1}", block)
        krylov.add(rows, products)
        explained.append(product.new_explained)
        del block, rows, products
        scatters, basis = krylov.finish(setting.width)
        if not len(scatters):
            if product.total <= 0 or len(explained) > 1:
                raise no_variance(scatter.n_images)
            # The start met only identical images.
            hints = np.concatenate([product.suspects, product.sketch])
            block = Start(krylov.next_rows(basis, hints, 0))
            continue
        trial = Trial.of(setting, product, scatters, basis, history)
        history.append(scatters)
        distances.append(trial.distance)
        if setting.grow(scatters, product.total):
            distances = []
        elif _is_done(distances, MAX_UPDATE_PASSES if scatter.summaries else MAX_PASSES):
            break
        if len(explained) == _ROUNDED_PASSES and setting.passes.rounding:
            setting.stop_rounding()
            krylov = setting.new_krylov()
        block = Start(_next_rows(trial, krylov, distances))
        if not len(block.rows):
            break
        del trial, basis
    del krylov
    return _Solved(trial.conclude(), setting.passes, explained[0])


def _multiply(setting: Setting, title: str, block: Start) -> tuple[Array, Array, Product]:
    """One pass: the rows that it multiplied, their products, and what else it found."""
    rows, coarse = block.rows, None
    if block.coarse:
        rows = block.coarse.expand(rows)
        if len(rows) > _FEW_ROWS and not setting.passes.rounding:
            coarse = block.rows, block.coarse
    if setting.passes.rounding:  # The products must be those of the rows that are kept.
        round_rows(rows)
    products, product = setting.scatter.times(setting.passes, title, rows, coarse)
    setting.n_passes += 1
    if not all(np.isfinite(found).all() for found in (products, product.sketch, product.total)):
        raise PrecisionError
    return rows, products, product


def _next_rows(trial: Trial, krylov: Krylov, distances: list[float]) -> Array:
    """`distances` are those since the basis last grew."""
    setting, basis, hints = trial.setting, trial.basis, trial.hints
    room = (setting.passes.plan.depth - 1) * (setting.width + N_HINTS)
    if not len(krylov) or trial.seeks_faint:
        room = 0
    if not distances or trial.seeks_faint:
        hints = np.concatenate([hints, padded(basis, setting.width, setting.rng)[len(basis) :]])
    elif room and _is_nearly_done(distances) and not setting.scatter.summaries:
        # What little error is left lies in the components around the last one.
        basis = basis[trial.k // 3 : trial.k + max(8, trial.k // 5)]
    return krylov.next_rows(basis, hints, room)


def _is_nearly_done(distances: list[float]) -> bool:
    """Not on a flat spectrum, where a pass fails to halve the error and every row is needed."""
    is_fast = all(later < earlier / 2 for earlier, later in pairwise(distances))
    return distances[-1] < _NEARLY and is_fast


def _is_done(distances: list[float], most: int) -> bool:
    stalled = len(distances) > 6 and min(distances[-4:]) > 0.9 * min(distances[:-4])
    return distances[-1] <= 1 or stalled or len(distances) >= most
