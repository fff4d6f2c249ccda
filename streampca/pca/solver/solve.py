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
from streampca.pca.kernels import choice
from streampca.pca.kernels.base import Operand
from streampca.pca.linalg import slabs, tall
from streampca.pca.linalg.krylov import Krylov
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
_QUANTIZED_PASSES = 3  # A fit that needs more may be held back by quantizing, so goes on without.
_NEARLY = 12  # The `error_ratio` under which one more pass should be enough.
# After several passes to a tight tolerance, variances that were not measured can be this many
# times further off than estimated. Calibrated on plateaus and saturated pixels: 2.2 near the limit.
_UNMEASURED = 2.5
_SMALL_WORK = 2e7  # Multiplications in a pass, below which float64 costs nothing that shows.
_NUMERICAL_ERRORS = (PrecisionError, FloatingPointError, OverflowError, np.linalg.LinAlgError)
# Gives the (k, k) scatter matrix of the images' codes in a state's components.
Measure = Callable[[PCAState], Array]


class _Solved(NamedTuple):
    pca: PCAState
    passes: Passes
    new_explained: float | None


def fit(
    data: Dataset,
    options: FitOptions,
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
    scatter = ScatterOperator(added=data, checkpoint=checkpoint)
    pca, passes, _ = _solve(scatter, options, compute, warm)
    if measure is not None:
        return pca.measured(measure(pca))
    caution = _UNMEASURED if pca.passes >= 2 and options.tol < DEFAULT_TOL else 1
    if pca.meets(options) and caution * pca.variance_error <= options.variance_tol:
        return pca
    offset = tall.inner(pca.components, (pca.mean - passes.centering.origin)[None])
    gram = passes.gram(data, pca.components) * passes.centering.scale**2
    return pca.measured(gram - pca.weight * offset * offset.T)


def update(
    scatter: ScatterOperator, options: FitOptions, compute: Compute
) -> tuple[PCAState, float | None]:
    """The state of the priors' images, with others added and taken out. Signs follow the first.

    Also the share of the added images' squares, about its mean, that its components explained.
    """
    basis = scatter.priors[0].basis
    solved = _solve(scatter, options, compute, WarmStart(basis, signs=basis))
    return solved.pca, solved.new_explained


def first_plan(data: Dataset, options: FitOptions, compute: Compute) -> Plan:
    """The plan with which a fit begins. Raises if none fits the budget."""
    width = width_for(first_k(options), data.n_images, math.prod(data.shape))
    if not is_exact(data, options):
        dtype = "float64" if _is_beyond_float32(options) else "float32"
        return make_plan(data, width, dtype, compute)
    least_bytes = least_plan(data, width, "float64").peak_bytes
    compute.allow("The tsqr solver", lambda _: max(least_bytes, tsqr.peak_bytes(data, 1)))
    exact, plan = tsqr.make_plan(data, compute), make_plan(data, width, "float64", compute)
    return plan._replace(peak_bytes=max(plan.peak_bytes, exact.peak_bytes))


def _is_beyond_float32(options: FitOptions) -> bool:
    return options.tol < 1e-7 or options.k == ALL_VARIANCE


def _solve(
    scatter: ScatterOperator, options: FitOptions, compute: Compute, warm: WarmStart | None
) -> _Solved:
    precise = any(
        needs_float64(s.eigenvalues, s.k, s.total, options.tol, (s.n_images, scatter.n_values))
        for s in scatter.priors
    )
    if scatter.added and not scatter.priors:
        precise = is_exact(scatter.added, options)
    precise |= scatter.n_images * scatter.n_values * first_k(options) < _SMALL_WORK
    precise |= _is_beyond_float32(options)
    n_passes = 0.0
    with _threads(scatter, compute.local_threads), np.errstate(over="raise", invalid="raise"):
        for dtype in ("float64",) if precise else ("float32", "float64"):
            state = None
            try:
                state = SolverState(scatter, options, compute, warm, dtype, n_passes)
                return _iterate(state)
            except _NUMERICAL_ERRORS as error:
                cause, n_passes = type(error), state.n_passes if state else 0.0
    if cause is np.linalg.LinAlgError:
        raise InputError("The fit did not converge on these images. Try another --seed.")
    raise InputError("The images hold values whose variance is too large for float64.")


@contextmanager
def _threads(scatter: ScatterOperator, count: int) -> Iterator[None]:
    """A fit may quantize, so needs the same bits from any threads. Updates can use BLAS's own."""
    if scatter.priors:
        with blas_threads(count):
            yield
    else:
        with blas_threads(1), slabs.threads(count):
            yield


def _iterate(state: SolverState) -> _Solved:
    iterate, new_explained = _Iteration(state).run()  # Its Krylov rows are freed here.
    return _Solved(iterate.conclude(), state.passes, new_explained)


class _Iteration:
    """Block Krylov passes from the start, and the rule for stopping them."""

    def __init__(self, state: SolverState) -> None:
        self._state, self._krylov, self._next = state, state.new_krylov(), start(state)
        self._explained: list[float | None] = []  # Each pass's `Product.new_explained`.
        self._history: list[Array] = []  # Each pass's eigenvalues.
        self._error_ratios: list[float] = []  # Those since the basis last grew.

    def run(self) -> tuple[Iterate, float | None]:
        """The last iterate, and the first pass's `new_explained`."""
        if checked := self._check_start():
            return checked, None
        while True:
            iterate = self._step()
            if iterate and not self._prepare_next(iterate):
                return iterate, self._explained[0]
            del iterate  # Its basis is not held through the next pass.

    def _check_start(self) -> Iterate | None:
        """A start that should already be the answer, if a pass of the probes alone agrees."""
        state, (rows, _, eigenvalues) = self._state, self._next
        if eigenvalues is None:
            return None
        state.stop_quantizing()  # The probes' codes would get only one plane.
        product = _multiply(state, "Checking", Start(rows[:0]))[2]
        iterate = Iterate.of(state, product, eigenvalues, rows)
        return iterate if iterate.error_ratio <= 1 else None

    def _step(self) -> Iterate | None:
        """One pass. None if it found no direction, as the start met only identical images."""
        state, krylov = self._state, self._krylov
        rows, products, product = _multiply(state, f"Pass {len(self._explained) + 1}", self._next)
        krylov.add(rows, products)
        self._explained.append(product.new_explained)
        del self._next, rows, products
        eigenvalues, basis = krylov.finish(state.width)
        if len(eigenvalues):
            return Iterate.of(state, product, eigenvalues, basis, self._history)
        if product.total <= 0 or len(self._explained) > 1:
            raise no_variance(state.scatter.n_images)
        augmentation = np.concatenate([product.worst_rows, product.sketch])
        self._next = Start(krylov.next_rows(basis, augmentation, 0))
        return None

    def _prepare_next(self, iterate: Iterate) -> bool:
        """Choose the next pass's rows, or return False if there should be no next pass."""
        state = self._state
        most = MAX_UPDATE_PASSES if state.scatter.priors else MAX_PASSES
        self._history.append(iterate.eigenvalues)
        self._error_ratios.append(iterate.error_ratio)
        if state.grow(iterate.eigenvalues, iterate.product.total):
            self._error_ratios = []
        elif _is_done(self._error_ratios, most):
            return False
        if len(self._explained) == _QUANTIZED_PASSES and state.passes.quantizes:
            state.stop_quantizing()
            self._krylov = state.new_krylov()
        self._next = Start(_next_rows(iterate, self._krylov, self._error_ratios))
        return len(self._next.rows) > 0


def _multiply(state: SolverState, title: str, block: Start) -> tuple[Array, Array, Product]:
    """One pass: the rows that it multiplied, their products, and what else it found."""
    rows, operand = choice.for_pass(state.passes.workload, Operand(block.kernel, block.rows))
    products, product = state.scatter.matmat(state.passes, title, rows, operand)
    state.count_read()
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
        noise = padded(basis, state.width, state.rng)[len(basis) :]
        augmentation = np.concatenate([augmentation, noise])
        del noise  # It keeps a copy of the basis alive.
    elif room and _is_nearly_done(error_ratios) and not state.scatter.priors:
        # What little error is left lies in the components around the last one.
        basis = basis[iterate.k // 3 : iterate.k + max(8, iterate.k // 5)]
    return krylov.next_rows(basis, augmentation, room)


def _is_nearly_done(error_ratios: list[float]) -> bool:
    """Not on a flat spectrum, where a pass fails to halve the error and every row is needed."""
    is_fast = all(later < earlier / 2 for earlier, later in pairwise(error_ratios))
    return error_ratios[-1] < _NEARLY and is_fast


def _is_done(error_ratios: list[float], most: int) -> bool:
    """Within the limits, or the last four passes gained under 10%, or `most` passes are made."""
    stalled = len(error_ratios) > 6 and min(error_ratios[-4:]) > 0.9 * min(error_ratios[:-4])
    return error_ratios[-1] <= 1 or stalled or len(error_ratios) >= most
