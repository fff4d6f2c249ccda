"""The first rows that the solver multiplies: the better they are, the fewer passes follow."""

import functools
import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.datasets import Dataset
from streampca.pca.kernels import choice
from streampca.pca.kernels.base import Kernel, Operand
from streampca.pca.kernels.dct import truncated_dct
from streampca.pca.kernels.floats import FLOATS
from streampca.pca.linalg import tall
from streampca.pca.linalg.blocks import Centering
from streampca.pca.linalg.krylov import nystrom
from streampca.pca.linalg.separable import separable_basis
from streampca.pca.options import FitOptions
from streampca.pca.solver import tsqr
from streampca.pca.solver.plan import broad_width
from streampca.pca.solver.state import PrecisionError, SolverState, no_variance
from streampca.runtime.compute import blas_threads

# For so few images, and so few multiplications, the exact solver is also the cheaper.
_EXACT_IMAGES, _EXACT_WORK = 512, 2e8
_N_RUNS = 160  # A sample is runs of neighbours, at least twice this many, so it takes few reads.
_ENOUGH_PER_COMPONENT = 380  # Sampled images, after which one pass mostly meets the tolerance.
_SHIFT = 0.9  # Times the basis's least Ritz value.
_IMAGES_PER_ROW = 2  # Of a separable start. Calibrated on crops of photographs: 4 did no better.


class Start(NamedTuple):
    """What a pass begins with."""

    rows: Array  # Orthonormal.
    kernel: Kernel = FLOATS  # Whose coordinates they are in.
    eigenvalues: Array | None = None  # Theirs, if they should already be the answer.


class _Step(NamedTuple):
    ranks: Array
    adds: bool  # Its images add to those of the steps before, rather than replace them.


def is_exact(data: Dataset, options: FitOptions) -> bool:
    sides = (data.n_images, math.prod(data.shape))
    is_small = data.n_images <= _EXACT_IMAGES and min(sides) ** 2 * max(sides) <= _EXACT_WORK
    return options.solver == "tsqr" or (options.solver == "auto" and is_small)


def start(state: SolverState) -> Start:
    data, warm, dtype = state.data, state.warm, state.centering.dtype
    if state.scatter.priors:
        return Start(_from_priors(state))
    if is_exact(data, state.options):
        return Start(_exact(state))
    if data.n_images <= min(2.5 * state.width, state.n_values):
        return _from_all(state)
    if warm is not None:
        if state.options.share:
            state.plan_for(max(len(warm.basis) * 3 // 5, 1))
        basis = tall.cholesky_qr(np.array(warm.basis[: state.width], dtype))
        if warm.settled and len(basis) >= 0.8 * state.width:
            return Start(_widened(state, basis))
        return Start(_sampled(state, basis, FLOATS))
    if (rows := _separable(state)) is not None:
        return Start(rows)
    kernel = _sampling_kernel(state)
    return Start(_sampled(state, np.empty((0, 0), dtype), kernel), kernel)


def _exact(state: SolverState) -> Array:
    with blas_threads(state.compute.local_threads):
        values, vectors = tsqr.factorise(state.data, state.passes, state.scatter.center)
    eigenvalues = np.square(values[values > math.sqrt(tall.QR_RESOLUTION) * values.max(initial=0)])
    if not len(eigenvalues):
        raise no_variance(state.data.n_images)
    state.plan_for(state.count(eigenvalues, float(eigenvalues.sum())) or len(eigenvalues))
    state.count_read()
    return tsqr.directions(state.data, vectors[: min(state.width, len(eigenvalues))], state.passes)


def _from_all(state: SolverState) -> Start:
    """So few images take no more room than the basis, and their Gram matrix gives it outright."""
    images = state.scatter.centred(_images(state, state.data, state.data.n_images))
    eigenvalues, vectors = tall.eigen(tall.inner(images, images))
    state.count_read()
    while state.grow(eigenvalues[: state.width], float(eigenvalues.sum())):
        pass
    rows = tall.orth(images, (eigenvalues, vectors), state.width)
    if len(rows) <= (state.count(eigenvalues, float(eigenvalues.sum())) or len(rows)):
        return Start(padded(rows, state.width, state.rng))
    return Start(rows, eigenvalues=eigenvalues[: len(rows)])


def _from_priors(state: SolverState) -> Array:
    scatter, centering = state.scatter, state.centering
    first, *others = scatter.priors
    basis = np.asarray(first.basis, centering.dtype)
    if basis.dtype != first.basis.dtype:
        basis = tall.cholesky_qr(basis)
    # Where these span every term, one pass is exact.
    shifts = scatter.shifts(centering)
    more = [np.array(shifts, centering.dtype), *(np.asarray(pca.basis) for pca in others)]
    for data in (scatter.added, scatter.removed):
        if data and data.n_images <= state.width // 2:
            more.append(_images(state, data, data.n_images))
    basis = tall.extended(basis, np.concatenate(more, dtype=centering.dtype))
    return _widened(state, basis) if scatter.n_added > state.width // 2 else basis


def _separable(state: SolverState) -> Array | None:
    """More rows than the basis has, from which one pass often suffices, if the images suit them."""
    n_rows = broad_width(state.data, state.passes.plan)
    if not n_rows or not state.options.fixed_k:
        return None
    images = state.scatter.centred(_images(state, state.data, _IMAGES_PER_ROW * n_rows))
    rows = separable_basis(images, state.data.shape, n_rows)
    state.count_read(len(images) / state.data.n_images)
    return rows if _holds_differences(state, lambda few: tall.inner(few, rows)) else None


def _sampling_kernel(state: SolverState) -> Kernel:
    """The DCT, if it saves work and a few images differ mostly in its frequencies."""
    dct = truncated_dct(state.data.shape, state.width, state.centering.dtype)
    factors = state.passes.workload.factors
    is_masked = factors and not factors.values.all()  # Its components have sharp edges.
    if dct is None or is_masked or not state.options.fixed_k:
        return FLOATS
    return dct if _holds_differences(state, dct.shrink) else FLOATS


def _holds_differences(state: SolverState, coefficients: Callable[[Array], Array]) -> bool:
    """Whether a few images differ mostly inside the space that has these `coefficients`."""
    differences = tall.orth(_images(state, state.data, 16))
    if not len(differences):  # They are all the same, as in an archive that is mostly blank.
        return False
    kept = coefficients(differences)
    return bool(2 * (np.vecdot(kept, kept) > 0.5).sum() > len(kept))


def _steps(state: SolverState, kernel: Kernel) -> list[_Step]:
    """Parts of one sample. Small ones make cheap early steps; its size sets the accuracy."""
    n_images, width = state.data.n_images, state.width
    k = max(state.options.fixed_k, 12) if state.options.fixed_k else width / 3
    size = min(n_images, _ENOUGH_PER_COMPONENT * max(int(k), 1))
    if (
        not kernel.is_reduced and size > 0.7 * n_images
    ):  # A second full pass is then the better buy.
        size = n_images // 8
    if size >= 40 * width:
        shares = list(pairwise([0, 0.05, 0.15, 0.4, 1]))
    else:
        shares = [(0, share) for share in (0.1, 0.25, 1) if share * size >= 2 * width]
        shares += [(0, 1)] * (3 - len(shares)) * kernel.is_reduced
    if not shares:
        return []
    ranks, run = _runs(state, n_images, size)
    places = np.arange(len(ranks)) % max(run, 20) / max(run, 20)
    return [_Step(ranks[(low <= places) & (places < high)], low > 0) for low, high in shares]


def _sampled(state: SolverState, basis: Array, kernel: Kernel) -> Array:
    """`basis` after a few steps of subspace iteration on a sample."""
    data, steps = state.data, _steps(state, kernel)
    basis, eigenvalues, total = _widened(state, basis, kernel), np.empty(0), 0.0
    n_sampled = 0
    while steps:
        ranks, adds = steps.pop(0)
        sample = data.sample(ranks) if len(ranks) < data.n_images else data
        operand = choice.for_sample(state.passes.workload, sample.n_images, Operand(kernel, basis))
        found = state.passes.multiply("Sampling", sample, operand, probe=False)
        state.count_read(sample.n_images / data.n_images)
        products, offset = found.products, state.scatter.offset(found.sums, found.weight)[None]
        if not np.isfinite(products).all():
            raise PrecisionError
        tall.add_combined_rows(products, -found.weight * tall.inner(basis, offset), offset)
        # The images before are not read again: the basis and its eigenvalues stand in for them.
        earlier = np.pad(eigenvalues, (0, len(basis) - len(eigenvalues))) * adds
        total = total * adds + found.squares - found.weight * float(np.square(offset).sum())
        shift = shift_for(tall.inner(basis, products) + np.diag(earlier))
        tall.add_combined_rows(products, np.diag(earlier - shift), basis)
        eigenvalues, basis = nystrom(basis, products, len(basis))
        eigenvalues += shift
        n_sampled = n_sampled * adds + sample.n_images
        if state.grow(eigenvalues, total, n_sampled):
            steps, eigenvalues, total, n_sampled = _steps(state, kernel)[1:], np.empty(0), 0.0, 0
        del found, products, operand
        basis = _widened(state, basis, kernel)
    return basis


def shift_for(projected: Array) -> float:
    """The shift for a step of subspace iteration, given the matrix C projected on the basis.

    Iterating with C - shift * I damps the eigenvalues just below the basis's own, which halves the
    error.
    """
    return _SHIFT * max(float(np.linalg.eigvalsh(projected)[0]), 0)


def _runs(state: SolverState, n_images: int, n_wanted: int) -> tuple[Array, int]:
    """About `n_wanted` ranks, in runs, and their length. Archives are sorted, so they spread."""
    run = -(-n_wanted // (2 * max(state.width, _N_RUNS)))
    if n_wanted >= n_images:
        return np.arange(n_images), run
    edges = np.linspace(0, n_images, max(n_wanted // run, 1) + 1).astype(np.int64)
    starts = state.rng.integers(edges[:-1], edges[1:] - run, endpoint=True)
    return (starts[:, None] + np.arange(run)).ravel(), run


def _images(state: SolverState, data: Dataset, n_wanted: int, kernel: Kernel = FLOATS) -> Array:
    """A few centred images from across the data."""
    if n_wanted < data.n_images:
        data = data.sample(_runs(state, data.n_images, n_wanted)[0])
    task = functools.partial(_centred, data, state.centering, kernel)
    images = state.compute.call(task)
    if not np.isfinite(images).all():
        raise PrecisionError
    return images


def _centred(data: Dataset, centering: Centering, kernel: Kernel) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return kernel.images(data, centering)


def _widened(state: SolverState, basis: Array, kernel: Kernel = FLOATS) -> Array:
    """`basis` extended to the full width by images, and by noise where those repeat."""
    if (n_lacking := state.width - len(basis)) > 0:
        images = _images(state, state.scatter.added or state.data, n_lacking + 1, kernel)
        images = state.scatter.centred(images)[:n_lacking]  # So the origin does not matter.
        basis = tall.extended(basis, images) if len(basis) else tall.orth(images)
    return padded(basis, state.width, state.rng)


def padded(basis: Array, width: int, rng: np.random.Generator) -> Array:
    """`basis` extended to `width` orthonormal rows by random ones."""
    if len(basis) >= width:
        return basis
    noise = rng.standard_normal((width - len(basis), basis.shape[1]), basis.dtype)
    return tall.extended(basis, noise)
