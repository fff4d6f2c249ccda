"""The first rows that the solver multiplies: the better they are, the fewer passes follow."""

import functools
import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.compute import blas_threads
from streampca.datasets import Dataset
from streampca.linalg import tall
from streampca.linalg.blocks import Frame, regrouped
from streampca.linalg.coarse import Coarse, coarse_space
from streampca.linalg.krylov import nystrom
from streampca.solver import tsqr
from streampca.solver.reader import shrunk
from streampca.solver.setting import PrecisionError, Setting, no_variance
from streampca.summary import Target

# For so few images, and so few multiplications, the exact solver is also the cheaper.
_EXACT_IMAGES, _EXACT_WORK = 512, 2e8
_N_RUNS = 160  # A sample is runs of neighbours, at least twice this many, so it takes few reads.
_ENOUGH_PER_COMPONENT = 380  # Sampled images, after which one pass mostly meets the tolerance.
_SHIFT = 0.9


class Start(NamedTuple):
    """What a pass begins with."""

    rows: Array  # Orthonormal.
    coarse: Coarse | None = None  # The space that they are in, if not that of the pixels.
    scatters: Array | None = None  # Theirs, if they should already be the answer.


class _Step(NamedTuple):
    ranks: Array
    adds: bool  # Its images add to those of the steps before, rather than replace them.


def is_exact(data: Dataset, target: Target) -> bool:
    sides = (data.n_images, math.prod(data.shape))
    is_small = data.n_images <= _EXACT_IMAGES and min(sides) ** 2 * max(sides) <= _EXACT_WORK
    return target.solver == "tsqr" or (target.solver == "auto" and is_small)


def start(setting: Setting) -> Start:
    data, warm, dtype = setting.data, setting.warm, setting.frame.dtype
    if setting.scatter.summaries:
        return Start(_from_summaries(setting))
    if is_exact(data, setting.target):
        return Start(_exact(setting))
    if data.n_images <= min(2.5 * setting.width, setting.n_values):
        return _from_all(setting)
    if warm is not None:
        if setting.target.k < 1:
            setting.plan_for(max(len(warm.basis) * 3 // 5, 1))
        basis = tall.polished(warm.basis[: setting.width].astype(dtype))
        if warm.settled and len(basis) >= 0.8 * setting.width:
            return Start(_widened(setting, basis))
        return Start(_sampled(setting, basis, None))
    coarse = _coarse_space(setting)
    nothing = np.empty((0, coarse.n_values if coarse else setting.n_values), dtype)
    return Start(_sampled(setting, nothing, coarse), coarse)


def _exact(setting: Setting) -> Array:
    with blas_threads(setting.compute.local_threads):
        values, vectors = tsqr.factorise(setting.data, setting.frame, setting.compute)
    scatters = np.square(values[values > math.sqrt(tall.QR_RESOLUTION) * values.max(initial=0)])
    if not len(scatters):
        raise no_variance(setting.data.n_images)
    setting.plan_for(setting.target.count(scatters, float(scatters.sum())) or len(scatters))
    setting.n_passes += 1
    return tsqr.directions(
        setting.data, vectors[: min(setting.width, len(scatters))], setting.passes
    )


def _from_all(setting: Setting) -> Start:
    """So few images take no more room than the basis, and their Gram matrix gives it outright."""
    images = _images(setting, setting.data, setting.data.n_images)
    images -= images.mean(axis=0)
    scatters, vectors = tall.eigen(tall.inner(images, images))
    setting.n_passes += 1
    while setting.grow(scatters[: setting.width], float(scatters.sum())):
        pass
    rows = tall.principal(images, (scatters, vectors), setting.width)
    if len(rows) <= (setting.target.count(scatters, float(scatters.sum())) or len(rows)):
        return Start(padded(rows, setting.width, setting.rng))
    return Start(rows, scatters=scatters[: len(rows)])


def _from_summaries(setting: Setting) -> Array:
    scatter, frame = setting.scatter, setting.frame
    first, *others = scatter.summaries
    basis = first.basis.astype(frame.dtype, copy=False)
    if basis is not first.basis:
        basis = tall.polished(basis)
    # Where these span every term, one pass is exact.
    shifts = [(summary.mean - frame.origin) / frame.scale for summary in scatter.summaries]
    more = [np.array(shifts, frame.dtype), *(summary.basis for summary in others)]
    for data in (scatter.added, scatter.removed):
        if data and data.n_images <= setting.width // 2:
            more.append(_images(setting, data, data.n_images))
    basis = np.concatenate([basis, tall.extension(basis, np.concatenate(more, dtype=frame.dtype))])
    return _widened(setting, basis) if scatter.n_added > setting.width // 2 else basis


def _coarse_space(setting: Setting) -> Coarse | None:
    """The coarse space, if it saves work and a few images differ mostly inside it."""
    coarse = coarse_space(setting.data.shape, setting.width, setting.frame.dtype)
    if coarse is None or setting.target.k < 1:
        return None
    differences = tall.principal(_images(setting, setting.data, 16))
    if not len(differences):  # They are all the same, as in an archive that is mostly blank.
        return None
    kept = coarse.shrink(differences)
    return coarse if 2 * (np.vecdot(kept, kept) > 0.5).sum() > len(kept) else None


def _steps(setting: Setting, coarse: Coarse | None) -> list[_Step]:
    """Small parts of a sample do the converging, and its whole size sets the accuracy."""
    n_images, width = setting.data.n_images, setting.width
    k = max(setting.target.k, width / 3 if setting.target.k < 1 else 12)
    size = min(n_images, _ENOUGH_PER_COMPONENT * int(k))
    if coarse is None and size > 0.7 * n_images:  # A second full pass is then the better buy.
        size = n_images // 8
    if size >= 40 * width:
        shares = list(pairwise([0, 0.05, 0.15, 0.4, 1]))
    else:
        shares = [(0, share) for share in (0.1, 0.25, 1) if share * size >= 2 * width]
        shares += [(0, 1)] * (3 - len(shares)) * (coarse is not None)
    if not shares:
        return []
    ranks, run = _runs(setting, n_images, size)
    places = np.arange(len(ranks)) % max(run, 20) / max(run, 20)
    return [_Step(ranks[(low <= places) & (places < high)], low > 0) for low, high in shares]


def _sampled(setting: Setting, basis: Array, coarse: Coarse | None) -> Array:
    """`basis` after a few steps of subspace iteration on a sample."""
    data, steps = setting.data, _steps(setting, coarse)
    basis, scatters, total = _widened(setting, basis, coarse), np.empty(0), 0.0
    while steps:
        ranks, adds = steps.pop(0)
        sample = data.sample(ranks) if len(ranks) < data.n_images else data
        found = setting.passes.multiply("Sampling", sample, basis, coarse, probe=False)
        setting.n_passes += sample.n_images / data.n_images
        products, offset = found.products, (found.sums / (found.weight or 1))[None]
        if not np.isfinite(products).all():
            raise PrecisionError
        tall.add_mix(products, -found.weight * tall.inner(basis, offset), offset)
        # The images before are not read again: the basis and its scatters stand in for them.
        earlier = np.pad(scatters, (0, len(basis) - len(scatters))) * adds
        total = total * adds + found.squares - found.weight * float(np.square(offset).sum())
        # Shifting the spectrum down damps what lies just beyond the basis, which halves the error.
        least = np.linalg.eigvalsh(tall.inner(basis, products) + np.diag(earlier))[0]
        shift = _SHIFT * max(float(least), 0)
        tall.add_mix(products, np.diag(earlier - shift), basis)
        scatters, basis = nystrom(basis, products, len(basis))
        scatters += shift
        if setting.grow(scatters, total):
            steps, scatters, total = _steps(setting, coarse)[1:], np.empty(0), 0.0
        del found, products
        basis = _widened(setting, basis, coarse)
    return basis


def _runs(setting: Setting, n_images: int, n_wanted: int) -> tuple[Array, int]:
    """About `n_wanted` ranks, in runs, and their length. Archives are sorted, so they spread."""
    run = -(-n_wanted // (2 * max(setting.width, _N_RUNS)))
    if n_wanted >= n_images:
        return np.arange(n_images), run
    edges = np.linspace(0, n_images, max(n_wanted // run, 1) + 1).astype(np.int64)
    starts = setting.rng.integers(edges[:-1], edges[1:] - run, endpoint=True)
    return (starts[:, None] + np.arange(run)).ravel(), run


def _images(setting: Setting, data: Dataset, n_wanted: int, coarse: Coarse | None = None) -> Array:
    """A few centred images from across the data."""
    if n_wanted < data.n_images:
        data = data.sample(_runs(setting, data.n_images, n_wanted)[0])
    task = functools.partial(_centred, data, setting.frame, coarse)
    images = setting.compute.call(task)
    if not np.isfinite(images).all():
        raise PrecisionError
    return images


def _centred(data: Dataset, frame: Frame, coarse: Coarse | None) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        if coarse:
            return np.concatenate([shrunk(frame.strips(rows), coarse) for _, rows in data.stream()])
        return next(regrouped(data.stream(), data.n_images, frame))[1]


def _widened(setting: Setting, basis: Array, coarse: Coarse | None = None) -> Array:
    """`basis` extended to the full width by images, and by noise where those repeat."""
    if (n_lacking := setting.width - len(basis)) > 0:
        images = _images(setting, setting.scatter.added or setting.data, n_lacking + 1, coarse)
        images -= images.mean(axis=0)  # So the start does not depend on the frame's origin.
        images = images[:n_lacking]
        basis = (
            np.concatenate([basis, tall.extension(basis, images)])
            if len(basis)
            else tall.principal(images)
        )
    return padded(basis, setting.width, setting.rng)


def padded(basis: Array, width: int, rng: np.random.Generator) -> Array:
    """`basis` extended to `width` orthonormal rows by random ones."""
    if len(basis) >= width:
        return basis
    noise = rng.standard_normal((width - len(basis), basis.shape[1]), basis.dtype)
    return np.concatenate([basis, tall.extension(basis, noise)])
