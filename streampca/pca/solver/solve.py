"""Passes over the images until the estimated errors are within the tolerance."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.pca import uneven_noise
from streampca.pca.datasets import Dataset
from streampca.pca.linalg import slabs, tall
from streampca.pca.options import AUTO, DEFAULT_K, DEFAULT_TOL, FitOptions
from streampca.pca.solver import iteration, sides
from streampca.pca.solver.diagonal import diagonal
from streampca.pca.solver.passes import Passes
from streampca.pca.solver.scatter import Checkpoint, ScatterOperator
from streampca.pca.solver.state import PrecisionError, SolverState, only_noise
from streampca.pca.solver.wide import iteration as wide_iteration
from streampca.pca.solver.wide.plan import Sizes
from streampca.pca.solver.wide.state import WideState
from streampca.pca.state import Codes, PCAState, WarmStart
from streampca.pca.workspace import IN_MEMORY, Workspace
from streampca.runtime.compute import Compute, blas_threads

# After several passes to a tight tolerance, variances that were not measured can be this many
# times further off than estimated. Calibrated on plateaus and saturated pixels: 2.2 near the limit.
_UNMEASURED = 2.5
_NUMERICAL_ERRORS = (PrecisionError, FloatingPointError, OverflowError, np.linalg.LinAlgError)


class Indexer(Protocol):
    """A caller that wants the images' codes. A fit calls exactly one of these, once."""

    def encode(self, pca: PCAState) -> Array:
        """Find the codes in the state's components, and give their (k, k) scatter matrix."""

    def take(self, pca: PCAState, codes: Codes) -> None:
        """Take the codes, which the solver has found already."""


class _Solved(NamedTuple):
    pca: PCAState
    new_explained: float | None
    codes: Codes | None  # The short side's, with which it has measured the variances.
    passes: Passes | None  # The long side's, with which they can be.


def fit(
    data: Dataset,
    options: FitOptions,
    compute: Compute,
    *,
    warm: WarmStart | None = None,
    indexer: Indexer | None = None,
    checkpoint: Checkpoint | None = None,
    workspace: Workspace = IN_MEMORY,
    n_masked: int = 0,
) -> PCAState:
    """The principal components of `data`.

    A last, cheaper pass may measure the variances. An `indexer` makes that pass itself.
    """
    scatter = ScatterOperator(added=data, checkpoint=checkpoint, n_masked=n_masked)
    solve = partial(_solve, scatter, compute=compute, warm=warm, workspace=workspace)
    if options.k == AUTO:
        pca, _, codes, passes = _above_noise(solve, data, options, compute, workspace)
    else:
        pca, _, codes, passes = solve(options)
    if indexer and not codes:
        return pca.measured(indexer.encode(pca))
    if indexer and codes:
        indexer.take(pca, codes)
    caution = _UNMEASURED if pca.passes >= 2 and options.tol < DEFAULT_TOL else 1
    if not passes or (pca.meets(options) and caution * pca.variance_error <= options.variance_tol):
        return pca
    offset = tall.inner(pca.components, (pca.mean - passes.centering.origin)[None])
    gram = passes.gram(data, np.asarray(pca.components)) * passes.centering.scale**2
    return pca.measured(gram - pca.weight * offset * offset.T)


def _above_noise(
    solve: Callable[[FitOptions], _Solved],
    data: Dataset,
    options: FitOptions,
    compute: Compute,
    workspace: Workspace,
) -> _Solved:
    """As many components as the spectrum shows, less the last ones if they are noisy pixels."""
    solved = solve(options)
    if not uneven_noise.is_in_doubt(solved.pca):
        return solved
    n_passes = solved.pca.passes + 1
    with blas_threads(1):  # The count must not depend on the threads.
        found = uneven_noise.recount(solved.pca, diagonal(data, solved.pca.mean, compute))
    if found is None:
        return solved._replace(pca=replace(solved.pca, passes=n_passes))
    if not found.k:
        raise only_noise(data.n_images, found.noise_floor)
    # The errors were judged for the larger count, so the smaller one gets a solve of its own.
    del solved
    workspace.discard_results()
    solved = solve(replace(options, k=found.k))
    pca = replace(solved.pca, passes=solved.pca.passes + n_passes, noise_floor=found.noise_floor)
    return solved._replace(pca=pca)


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
    assert all(pca.center == options.center for pca in scatter.priors)
    if options.k == AUTO:  # Only a fit sees enough of the noise to count again.
        counts = (DEFAULT_K if pca.noise_floor is None else pca.k for pca in scatter.priors)
        options = replace(options, k=max(counts))
    solved = _solve(scatter, options, compute, WarmStart(basis, signs=basis), workspace)
    return solved.pca, solved.new_explained


def _solve(
    scatter: ScatterOperator,
    options: FitOptions,
    compute: Compute,
    warm: WarmStart | None,
    workspace: Workspace,
) -> _Solved:
    scatter, n_passes = replace(scatter, center=options.center), 0.0
    with _threads(scatter, compute.local_threads), np.errstate(over="raise", invalid="raise"):
        for make in _attempts(scatter, options, compute, warm, workspace):
            state = None
            try:
                state = make(n_passes)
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


def _attempts(
    scatter: ScatterOperator,
    options: FitOptions,
    compute: Compute,
    warm: WarmStart | None,
    workspace: Workspace,
) -> Iterator[Callable[[float], SolverState | WideState]]:
    """The ways to try in turn. Each makes a state, given the passes that were spent before it."""
    dtypes = list(dict.fromkeys([sides.first_dtype(scatter, options), "float64"]))
    sizes, given = Sizes.of(scatter, options, warm, workspace), (scatter, options, compute, warm)
    if sides.may_be_wide(scatter, options) and sides.is_wide(sizes, compute):
        # The long side stays as a last resort, as it can tell fainter components from rounding.
        fits = sides.long_side_bytes(sizes, "float64") <= compute.room_bytes
        for dtype in dtypes:
            yield partial(WideState, *given, dtype, workspace=workspace, has_fallback=fits)
        dtypes = ["float64"] if fits else []
    for dtype in dtypes:
        yield partial(SolverState, *given, dtype)


def _iterate(state: SolverState | WideState) -> _Solved:
    if isinstance(state, SolverState):
        return _Solved(*iteration.solve(state), None, state.passes)
    return _Solved(*wide_iteration.solve(state), None)
