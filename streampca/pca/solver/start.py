"""The first rows that the solver multiplies: the better they are, the fewer passes follow."""

import functools
import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.datasets import Dataset
from streampca.pca.linalg import tall
from streampca.pca.linalg.blocks import Centering, regrouped
from streampca.pca.linalg.dct import DCT, truncated_dct
from streampca.pca.linalg.krylov import nystrom
from streampca.pca.options import FitOptions
from streampca.pca.solver import tsqr
from streampca.pca.solver.reader import shrunk
from streampca.pca.solver.state import PrecisionError, SolverState, no_variance
from streampca.runtime.compute import blas_threads

# For so few images, and so few multiplications, the exact solver is also the cheaper.
_EXACT_IMAGES, _EXACT_WORK = 512, 2e8
_N_RUNS = 160  # A sample is runs of neighbours, at least twice this many, so it takes few reads.
_ENOUGH_PER_COMPONENT = 380  # Sampled images, after which one pass mostly meets the tolerance.
_SHIFT = 0.9


class Start(NamedTuple):
    """What a pass begins with."""

    rows: Array  # Orthonormal.
    dct: DCT | None = None  # The space that they are in, if not that of the pixels.
    eigenvalues: Array | None = None  # Theirs, if they should already be the answer.


class _Step(NamedTuple):
    ranks: Array
    adds: bool  # Its images add to those of the steps before, rather than replace them.


def is_exact(data: Dataset, target: FitOptions) -> bool:
    sides = (data.n_images, math.prod(data.shape))
    is_small = data.n_images <= _EXACT_IMAGES and min(sides) ** 2 * max(sides) <= _EXACT_WORK
    return target.solver == "tsqr" or (target.solver == "auto" and is_small)


def start(state: SolverState) -> Start:
    data, warm, dtype = state.data, state.warm, state.centering.dtype
    if state.scatter.priors:
        return Start(_from_summaries(state))
    if is_exact(data, state.target):
        return Start(_exact(state))
    if data.n_images <= min(2.5 * state.width, state.n_values):
        return _from_all(state)
    if warm is not None:
        if state.target.k < 1:
            state.plan_for(max(len(warm.basis) * 3 // 5, 1))
        basis = tall.cholesky_qr(warm.basis[: state.width].astype(dtype))
        if warm.settled and len(basis) >= 0.8 * state.width:
            return Start(_widened(state, basis))
        return Start(_sampled(state, basis, None))
    dct = _coarse_space(state)
    nothing = np.empty((0, dct.n_values if dct else state.n_values), dtype)
    return Start(_sampled(state, nothing, dct), dct)


def _exact(state: SolverState) -> Array:
    with blas_threads(state.compute.local_threads):
        values, vectors = tsqr.factorise(state.data, state.centering, state.compute)
    eigenvalues = np.square(values[values > math.sqrt(tall.QR_RESOLUTION) * values.max(initial=0)])
    if not len(eigenvalues):
        raise no_variance(state.data.n_images)
    state.plan_for(state.target.count(eigenvalues, float(eigenvalues.sum())) or len(eigenvalues))
    state.n_passes += 1
    return tsqr.directions(state.data, vectors[: min(state.width, len(eigenvalues))], state.passes)


def _from_all(state: SolverState) -> Start:
    """So few images take no more room than the basis, and their Gram matrix gives it outright."""
    images = _images(state, state.data, state.data.n_images)
    images -= images.mean(axis=0)
    eigenvalues, vectors = tall.eigen(tall.inner(images, images))
    state.n_passes += 1
    while state.grow(eigenvalues[: state.width], float(eigenvalues.sum())):
        pass
    rows = tall.orth(images, (eigenvalues, vectors), state.width)
    if len(rows) <= (state.target.count(eigenvalues, float(eigenvalues.sum())) or len(rows)):
        return Start(padded(rows, state.width, state.rng))
    return Start(rows, eigenvalues=eigenvalues[: len(rows)])


def _from_summaries(state: SolverState) -> Array:
    scatter, centering = state.scatter, state.centering
    first, *others = scatter.priors
    basis = first.basis.astype(centering.dtype, copy=False)
    if basis is not first.basis:
        basis = tall.cholesky_qr(basis)
    # Where these span every term, one pass is exact.
    shifts = [(pca.mean - centering.origin) / centering.scale for pca in scatter.priors]
    more = [np.array(shifts, centering.dtype), *(pca.basis for pca in others)]
    for data in (scatter.added, scatter.removed):
        if data and data.n_images <= state.width // 2:
            more.append(_images(state, data, data.n_images))
    basis = np.concatenate(
        [basis, tall.extension(basis, np.concatenate(more, dtype=centering.dtype))]
    )
    return _widened(state, basis) if scatter.n_added > state.width // 2 else basis


def _coarse_space(state: SolverState) -> DCT | None:
    """The coarse space, if it saves work and a few images differ mostly inside it."""
    dct = truncated_dct(state.data.shape, state.width, state.centering.dtype)
    if dct is None or state.target.k < 1:
        return None
    differences = tall.orth(_images(state, state.data, 16))
    if not len(differences):  # They are all the same, as in an archive that is mostly blank.
        return None
    kept = dct.shrink(differences)
    return dct if 2 * (np.vecdot(kept, kept) > 0.5).sum() > len(kept) else None


def _steps(state: SolverState, dct: DCT | None) -> list[_Step]:
    """Small parts of a sample do the converging, and its whole size sets the accuracy."""
    n_images, width = state.data.n_images, state.width
    k = max(state.target.k, width / 3 if state.target.k < 1 else 12)
    size = min(n_images, _ENOUGH_PER_COMPONENT * int(k))
    if dct is None and size > 0.7 * n_images:  # A second full pass is then the better buy.
        size = n_images // 8
    if size >= 40 * width:
        shares = list(pairwise([0, 0.05, 0.15, 0.4, 1]))
    else:
        shares = [(0, share) for share in (0.1, 0.25, 1) if share * size >= 2 * width]
        shares += [(0, 1)] * (3 - len(shares)) * (dct is not None)
    if not shares:
        return []
    ranks, run = _runs(state, n_images, size)
    places = np.arange(len(ranks)) % max(run, 20) / max(run, 20)
    return [_Step(ranks[(low <= places) & (places < high)], low > 0) for low, high in shares]


def _sampled(state: SolverState, basis: Array, dct: DCT | None) -> Array:
    """`basis` after a few steps of subspace iteration on a sample."""
    data, steps = state.data, _steps(state, dct)
    basis, eigenvalues, total = _widened(state, basis, dct), np.empty(0), 0.0
    while steps:
        ranks, adds = steps.pop(0)
        sample = data.sample(ranks) if len(ranks) < data.n_images else data
        found = state.passes.multiply("Sampling", sample, basis, dct, probe=False)
        state.n_passes += sample.n_images / data.n_images
        products, offset = found.products, (found.sums / (found.weight or 1))[None]
        if not np.isfinite(products).all():
            raise PrecisionError
        tall.add_combined_rows(products, -found.weight * tall.inner(basis, offset), offset)
        # The images before are not read again: the basis and its scatters stand in for them.
        earlier = np.pad(eigenvalues, (0, len(basis) - len(eigenvalues))) * adds
        total = total * adds + found.squares - found.weight * float(np.square(offset).sum())
        # Shifting the spectrum down damps what lies just beyond the basis, which halves the error.
        least = np.linalg.eigvalsh(tall.inner(basis, products) + np.diag(earlier))[0]
        shift = _SHIFT * max(float(least), 0)
        tall.add_combined_rows(products, np.diag(earlier - shift), basis)
        eigenvalues, basis = nystrom(basis, products, len(basis))
        eigenvalues += shift
        if state.grow(eigenvalues, total):
            steps, eigenvalues, total = _steps(state, dct)[1:], np.empty(0), 0.0
        del found, products
        basis = _widened(state, basis, dct)
    return basis


def _runs(state: SolverState, n_images: int, n_wanted: int) -> tuple[Array, int]:
    """About `n_wanted` ranks, in runs, and their length. Archives are sorted, so they spread."""
    run = -(-n_wanted // (2 * max(state.width, _N_RUNS)))
    if n_wanted >= n_images:
        return np.arange(n_images), run
    edges = np.linspace(0, n_images, max(n_wanted // run, 1) + 1).astype(np.int64)
    starts = state.rng.integers(edges[:-1], edges[1:] - run, endpoint=True)
    return (starts[:, None] + np.arange(run)).ravel(), run


def _images(state: SolverState, data: Dataset, n_wanted: int, dct: DCT | None = None) -> Array:
    """A few centred images from across the data."""
    if n_wanted < data.n_images:
        data = data.sample(_runs(state, data.n_images, n_wanted)[0])
    task = functools.partial(_centred, data, state.centering, dct)
    images = state.compute.call(task)
    if not np.isfinite(images).all():
        raise PrecisionError
    return images


def _centred(data: Dataset, centering: Centering, dct: DCT | None) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        if dct:
            return np.concatenate(
                [shrunk(centering.strips(rows), dct) for _, rows in data.stream()]
            )
        return next(regrouped(data.stream(), data.n_images, centering))[1]


def _widened(state: SolverState, basis: Array, dct: DCT | None = None) -> Array:
    """`basis` extended to the full width by images, and by noise where those repeat."""
    if (n_lacking := state.width - len(basis)) > 0:
        images = _images(state, state.scatter.added or state.data, n_lacking + 1, dct)
        images -= images.mean(axis=0)  # So the start does not depend on the frame's origin.
        images = images[:n_lacking]
        basis = (
            np.concatenate([basis, tall.extension(basis, images)])
            if len(basis)
            else tall.orth(images)
        )
    return padded(basis, state.width, state.rng)


def padded(basis: Array, width: int, rng: np.random.Generator) -> Array:
    """`basis` extended to `width` orthonormal rows by random ones."""
    if len(basis) >= width:
        return basis
    noise = rng.standard_normal((width - len(basis), basis.shape[1]), basis.dtype)
    return np.concatenate([basis, tall.extension(basis, noise)])
