"""Passes over the images until the estimated errors are within the tolerance."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.pca.datasets import Dataset
from streampca.pca.linalg import slabs, tall
from streampca.pca.options import ALL_VARIANCE, DEFAULT_TOL, FitOptions
from streampca.pca.solver import iteration, tsqr
from streampca.pca.solver.iterate import needs_float64
from streampca.pca.solver.passes import Passes
from streampca.pca.solver.plan import Plan, least_plan, make_plan, make_update_plan, width_for
from streampca.pca.solver.scatter import Checkpoint, ScatterOperator
from streampca.pca.solver.start import is_exact
from streampca.pca.solver.state import PrecisionError, SolverState, first_k
from streampca.pca.solver.wide.iteration import WideIteration
from streampca.pca.solver.wide.plan import Sizes, WideState, fits_long_side, is_wide, make_wide_plan
from streampca.pca.state import Codes, PCAState, WarmStart
from streampca.pca.workspace import IN_MEMORY, Workspace
from streampca.runtime.compute import Compute, blas_threads

# After several passes to a tight tolerance, variances that were not measured can be this many
# times further off than estimated. Calibrated on plateaus and saturated pixels: 2.2 near the limit.
_UNMEASURED = 2.5
_SMALL_WORK = 2e7  # Multiplications in a pass, below which float64 costs nothing that shows.
_NUMERICAL_ERRORS = (PrecisionError, FloatingPointError, OverflowError, np.linalg.LinAlgError)


class Indexer(Protocol):
    """A caller that wants the images' codes. A fit calls exactly one of these, once."""

    def encode(self, pca: PCAState) -> Array:
        """Find the codes in the state's components, and give their (k, k) scatter matrix."""

    def keep(self, pca: PCAState, codes: Codes) -> None:
        """Take the codes, which the solver has found already."""


class _Solved(NamedTuple):
    pca: PCAState
    new_explained: float | None
    passes: Passes | None  # The long side's, with which the variances can be measured.
    codes: Codes | None  # The short side's, with which they were.


def fit(
    data: Dataset,
    options: FitOptions,
    compute: Compute,
    *,
    warm: WarmStart | None = None,
    indexer: Indexer | None = None,
    checkpoint: Checkpoint | None = None,
    workspace: Workspace = IN_MEMORY,
) -> PCAState:
    """The principal components of `data`.

    A last, cheaper pass may measure the variances. An `indexer` makes that pass itself.
    """
    scatter = ScatterOperator(added=data, checkpoint=checkpoint)
    pca, _, passes, codes = _solve(scatter, options, compute, warm, workspace)
    if indexer and not codes:
        return pca.measured(indexer.encode(pca))
    if indexer and codes:
        indexer.keep(pca, codes)
    caution = _UNMEASURED if pca.passes >= 2 and options.tol < DEFAULT_TOL else 1
    if not passes or (pca.meets(options) and caution * pca.variance_error <= options.variance_tol):
        return pca
    offset = tall.inner(pca.components, (pca.mean - passes.centering.origin)[None])
    gram = passes.gram(data, np.asarray(pca.components)) * passes.centering.scale**2
    return pca.measured(gram - pca.weight * offset * offset.T)


def update(
    scatter: ScatterOperator,
    options: FitOptions,
    compute: Compute,
    workspace: Workspace = IN_MEMORY,
) -> tuple[PCAState, float | None]:
    """The state of the priors' images, with others added and taken out. Signs follow the first.

    Also the share of the added images' squares, about its mean, that its components explained.
    """
    basis = scatter.priors[0].basis
    solved = _solve(scatter, options, compute, WarmStart(basis, signs=basis), workspace)
    return solved.pca, solved.new_explained


def first_plan(data: Dataset, options: FitOptions, compute: Compute) -> Plan:
    """The plan with which a fit begins. Raises if none fits the budget."""
    width = width_for(first_k(options), data.n_images, math.prod(data.shape))
    dtype = "float64" if _is_beyond_float32(options) or is_exact(data, options) else "float32"
    if is_wide_solve(ScatterOperator(added=data), options, compute):
        sizes = Sizes(data, first_k(options), data.n_images)
        return make_wide_plan(sizes, dtype, compute, is_in_memory=False).allowed(compute)
    if not is_exact(data, options):
        return make_plan(data, width, dtype, compute)
    least_bytes = least_plan(data, width, "float64").peak_bytes
    compute.allow("The tsqr solver", lambda _: max(least_bytes, tsqr.peak_bytes(data, 1)))
    exact, plan = tsqr.make_plan(data, compute), make_plan(data, width, "float64", compute)
    return plan._replace(peak_bytes=max(plan.peak_bytes, exact.peak_bytes))


def plan_update(sizes: Sizes, compute: Compute) -> Plan:
    """The plan of an update that adds images. Raises if none fits the budget."""
    if is_wide(sizes, compute):
        return make_wide_plan(sizes, "float32", compute, is_in_memory=False).allowed(compute)
    width = width_for(sizes.k, sizes.n_images, sizes.n_values, lasting=True)
    return make_update_plan(sizes.data, width, "float32", compute, sizes.earlier_widths)


def needs_refit(scatter: ScatterOperator, options: FitOptions, compute: Compute) -> bool:
    """Whether images are to be taken out of a state that only the short side has room for."""
    sizes = Sizes.of(scatter, options, None)
    return bool(scatter.removed) and is_wide(sizes, compute) and not fits_long_side(sizes, compute)


def is_wide_solve(scatter: ScatterOperator, options: FitOptions, compute: Compute) -> bool:
    """Whether it runs on the short side, which cannot take images out."""
    if scatter.removed or (options.solver == "tsqr" and not scatter.priors):
        return False
    return is_wide(Sizes.of(scatter, options, None), compute)


def _is_beyond_float32(options: FitOptions) -> bool:
    return options.tol < 1e-7 or options.k == ALL_VARIANCE


def _solve(
    scatter: ScatterOperator,
    options: FitOptions,
    compute: Compute,
    warm: WarmStart | None,
    workspace: Workspace,
) -> _Solved:
    precise = any(
        needs_float64(s.eigenvalues, s.k, s.total, options.tol, (s.n_images, scatter.n_values))
        for s in scatter.priors
    )
    if scatter.added and not scatter.priors:
        precise = is_exact(scatter.added, options)
    precise |= scatter.n_images * scatter.n_values * first_k(options) < _SMALL_WORK
    precise |= _is_beyond_float32(options)
    dtypes = ("float64",) if precise else ("float32", "float64")
    makers: list[Callable[..., SolverState | WideState]]
    makers = [partial(SolverState, dtype=dtype) for dtype in dtypes]
    if is_wide_solve(scatter, options, compute):
        # The long side stays as a last resort, as it can tell fainter components from rounding.
        last = makers[-1:] * fits_long_side(Sizes.of(scatter, options, warm), compute, "float64")
        makers = [partial(WideState, dtype=dtype, workspace=workspace) for dtype in dtypes] + last
    n_passes = 0.0
    with _threads(scatter, compute.local_threads), np.errstate(over="raise", invalid="raise"):
        for make in makers:
            state = None
            try:
                state = make(scatter, options, compute, warm, n_passes=n_passes)
                return _attempt(state)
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


def _attempt(state: SolverState | WideState) -> _Solved:
    if isinstance(state, SolverState):
        return _Solved(*iteration.solve(state), state.passes, None)
    with ExitStack() as cleanup:
        pca, codes, new_explained = WideIteration(state, cleanup).run()
    return _Solved(pca, new_explained, None, codes)
