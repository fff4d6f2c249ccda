"""Passes over the images until the estimated errors are within the tolerance."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.pca.datasets import Dataset
from streampca.pca.linalg import slabs, tall
from streampca.pca.linalg.krylov import Krylov
from streampca.pca.linalg.quantize import round_rows
from streampca.pca.options import ALL_VARIANCE, DEFAULT_TOL, FitOptions
from streampca.pca.solver import tsqr
from streampca.pca.solver.iterate import N_AUGMENTATION, Iterate, needs_float64
from streampca.pca.solver.passes import Passes
from streampca.pca.solver.plan import Plan, least_plan, make_plan, width_for
from streampca.pca.solver.scatter import Checkpoint, Product, ScatterOperator
from streampca.pca.solver.start import Start, is_exact, padded, start
from streampca.pca.solver.state import PrecisionError, SolverState, first_k, no_variance
from streampca.pca.state import PCAState, WarmStart
from streampca.runtime.compute import Compute, blas_threads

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
Measure = Callable[[PCAState], Array]


class _Solved(NamedTuple):
    pca: PCAState
    passes: Passes
    new_explained: float | None


def fit(
    data: Dataset,
    target: FitOptions,
    compute: Compute,
    *,
    warm: WarmStart | None = None,
    measure: Measure | None = None,
    checkpoint: Checkpoint | None = None,
) -> PCAState:
    """The principal components of `data`.

    A last, cheaper pass may measure the variances. A caller that makes such a pass anyway gives
    `measure`, which is then called exactly once.
    """
    pca, passes, _ = _solve(
        ScatterOperator(added=data, checkpoint=checkpoint), target, compute, warm
    )
    if measure is not None:
        return pca.measured(measure(pca))
    caution = _UNMEASURED if pca.passes >= 2 and target.tol < DEFAULT_TOL else 1
    if pca.meets(target) and caution * pca.variance_error <= target.variance_tol:
        return pca
    offset = tall.inner(pca.components, (pca.mean - passes.centering.origin)[None])
    gram = passes.gram(data, pca.components) * passes.centering.scale**2
    return pca.measured(gram - pca.weight * offset * offset.T)


def update(
    scatter: ScatterOperator, target: FitOptions, compute: Compute
) -> tuple[PCAState, float | None]:
    """The summary of earlier summaries, with images added and taken out. Signs follow the first.

    Also the share of the added images' squares, about its mean, that its components explained.
    """
    basis = scatter.priors[0].basis
    solved = _solve(scatter, target, compute, WarmStart(basis, signs=basis))
    return solved.pca, solved.new_explained


def first_plan(data: Dataset, target: FitOptions, compute: Compute) -> Plan:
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


def _is_beyond_float32(target: FitOptions) -> bool:
    return target.tol < 1e-7 or target.k == ALL_VARIANCE


def _solve(
    scatter: ScatterOperator, target: FitOptions, compute: Compute, warm: WarmStart | None
) -> _Solved:
    precise = any(
        needs_float64(s.eigenvalues, s.k, s.total, target.tol, (s.n_images, scatter.n_values))
        for s in scatter.priors
    )
    if scatter.added and not scatter.priors:
        precise = is_exact(scatter.added, target)
    precise |= scatter.n_images * scatter.n_values * first_k(target) < _SMALL_WORK
    precise |= _is_beyond_float32(target)
    n_passes = 0.0
    with _threads(scatter, compute.local_threads), np.errstate(over="raise", invalid="raise"):
        for dtype in ("float64",) if precise else ("float32", "float64"):
            state = None
            try:
                state = SolverState(scatter, target, compute, warm, dtype)
                state.n_passes = n_passes
                return _iterate(state)
            except (
                PrecisionError,
                FloatingPointError,
                OverflowError,
                np.linalg.LinAlgError,
            ) as error:
                cause, n_passes = type(error), state.n_passes if state else 0.0
    if cause is np.linalg.LinAlgError:
        raise InputError("The fit did not converge on these images. Try another --seed.")
    raise InputError("The images hold values whose variance is too large for float64.")


@contextmanager
def _threads(scatter: ScatterOperator, count: int) -> Iterator[None]:
    """A fit may round, and so needs the same bits from any threads. Updates can use BLAS's own."""
    if scatter.priors:
        with blas_threads(count):
            yield
    else:
        with blas_threads(1), slabs.threads(count):
            yield


def _iterate(state: SolverState) -> _Solved:
    scatter, krylov = state.scatter, state.new_krylov()
    block = start(state)
    if block.eigenvalues is not None:
        state.stop_rounding()  # The probes alone would get only one digit.
        product = _multiply(state, "Checking", Start(block.rows[:0]))[2]
        iterate = Iterate.of(state, product, block.eigenvalues, block.rows)
        if iterate.error_ratio <= 1:
            return _Solved(iterate.conclude(), state.passes, None)
    error_ratios: list[float] = []
    explained: list[float | None] = []
    history: list[Array] = []
    while True:
        rows, products, product = _multiply(state, f"Pass {len(explained) + 1}", block)
        krylov.add(rows, products)
        explained.append(product.new_explained)
        del block, rows, products
        eigenvalues, basis = krylov.finish(state.width)
        if not len(eigenvalues):
            if product.total <= 0 or len(explained) > 1:
                raise no_variance(scatter.n_images)
            # The start met only identical images.
            augmentation = np.concatenate([product.worst_rows, product.sketch])
            block = Start(krylov.next_rows(basis, augmentation, 0))
            continue
        iterate = Iterate.of(state, product, eigenvalues, basis, history)
        history.append(eigenvalues)
        error_ratios.append(iterate.error_ratio)
        if state.grow(eigenvalues, product.total):
            error_ratios = []
        elif _is_done(error_ratios, MAX_UPDATE_PASSES if scatter.priors else MAX_PASSES):
            break
        if len(explained) == _ROUNDED_PASSES and state.passes.quantized:
            state.stop_rounding()
            krylov = state.new_krylov()
        block = Start(_next_rows(iterate, krylov, error_ratios))
        if not len(block.rows):
            break
        del iterate, basis
    del krylov
    return _Solved(iterate.conclude(), state.passes, explained[0])


def _multiply(state: SolverState, title: str, block: Start) -> tuple[Array, Array, Product]:
    """One pass: the rows that it multiplied, their products, and what else it found."""
    rows, dct = block.rows, None
    if block.dct:
        rows = block.dct.expand(rows)
        if len(rows) > _FEW_ROWS and not state.passes.quantized:
            dct = block.rows, block.dct
    if state.passes.quantized:  # The products must be those of the rows that are kept.
        round_rows(rows)
    products, product = state.scatter.matmat(state.passes, title, rows, dct)
    state.n_passes += 1
    if not all(np.isfinite(found).all() for found in (products, product.sketch, product.total)):
        raise PrecisionError
    return rows, products, product


def _next_rows(iterate: Iterate, krylov: Krylov, error_ratios: list[float]) -> Array:
    """`error_ratios` are those since the basis last grew."""
    state, basis, augmentation = iterate.state, iterate.basis, iterate.augmentation
    room = (state.passes.plan.depth - 1) * (state.width + N_AUGMENTATION)
    if not len(krylov) or iterate.seeks_faint:
        room = 0
    if not error_ratios or iterate.seeks_faint:
        augmentation = np.concatenate(
            [augmentation, padded(basis, state.width, state.rng)[len(basis) :]]
        )
    elif room and _is_nearly_done(error_ratios) and not state.scatter.priors:
        # What little error is left lies in the components around the last one.
        basis = basis[iterate.k // 3 : iterate.k + max(8, iterate.k // 5)]
    return krylov.next_rows(basis, augmentation, room)


def _is_nearly_done(error_ratios: list[float]) -> bool:
    """Not on a flat spectrum, where a pass fails to halve the error and every row is needed."""
    is_fast = all(later < earlier / 2 for earlier, later in pairwise(error_ratios))
    return error_ratios[-1] < _NEARLY and is_fast


def _is_done(error_ratios: list[float], most: int) -> bool:
    stalled = len(error_ratios) > 6 and min(error_ratios[-4:]) > 0.9 * min(error_ratios[:-4])
    return error_ratios[-1] <= 1 or stalled or len(error_ratios) >= most
