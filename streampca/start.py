"""Where the solver starts: its frame, and a first basis improved on samples of the images."""

import functools
import math
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.compute import Compute
from streampca.datasets import Dataset
from streampca.linalg import tall
from streampca.linalg.blocks import Frame, centred_blocks, make_frame
from streampca.linalg.coarse import Coarse
from streampca.linalg.krylov import nystrom
from streampca.passes import Passes
from streampca.scatter import Scatter

_N_GLIMPSED = 64
_N_RUNS = 1024  # A sample is this many runs of neighbours, so that it takes few reads.
_MOST_PER_DIRECTION = 250  # A larger sample improves a start no further.


def spread_ranks(n_images: int, n_wanted: int, rng: np.random.Generator) -> Array:
    """About `n_wanted` sorted ranks, evenly across the whole: archives are sorted by something."""
    if n_wanted >= n_images:
        return np.arange(n_images)
    run = -(-n_wanted // _N_RUNS)
    edges = np.linspace(0, n_images, max(n_wanted // run, 1) + 1).astype(np.int64)
    starts = rng.integers(edges[:-1], edges[1:] - run, endpoint=True)
    ranks: Array = (starts[:, None] + np.arange(run)).ravel()
    return ranks


def _glimpse(data: Dataset) -> tuple[Array, float, float]:
    """The mean of a few images, their typical deviation from it, and their mean weight."""
    ranks = np.linspace(0, data.n_images - 1, min(data.n_images, _N_GLIMPSED)).astype(np.int64)
    first, sums, weight, largest = None, np.zeros(math.prod(data.shape)), 0.0, 0.0
    for weights, rows in data.sample(ranks).stream():
        for row_weight, row in zip(weights, rows, strict=True):
            first = row.astype(np.float64) if first is None else first
            difference = row - first
            sums += row_weight * difference
            weight, largest = weight + row_weight, max(largest, np.abs(difference).max())
    return first + sums / (weight or 1), largest / 4, weight / len(ranks)


def choose_frame(scatter: Scatter, stored: str, dtype: str, compute: Compute) -> Frame:
    """A frame whose origin is near the mean of everything in `scatter`."""
    terms = [
        (s.mean, math.sqrt(s.total / s.weight / len(s.mean)), s.weight) for s in scatter.summaries
    ]
    if scatter.added:
        mean, spread, weight = compute.call(functools.partial(_glimpse, scatter.added))
        terms.append((mean, spread, weight * scatter.n_added + 1e-300))
    first, weight = terms[0][0], sum(term[2] for term in terms)
    shift = sum((mean - first) * (part / weight) for mean, _, part in terms)
    spread = max(max(spread, float(np.abs(mean - first).max()) / 4) for mean, spread, _ in terms)
    if not spread and np.dtype(stored).kind == "f":
        dtype = "float64"  # Nothing yet says how small the differences are.
    return make_frame(first + shift, spread, stored, dtype)


def _centred(data: Dataset, frame: Frame) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        ((_, block),) = centred_blocks(data.stream(), frame, data.n_images)
    return block


class Starter(NamedTuple):
    data: Dataset
    passes: Passes
    rng: np.random.Generator

    def images(self, n_wanted: int) -> Array:
        """A few centred images from across the data."""
        sample = self.data.sample(spread_ranks(self.data.n_images, n_wanted, self.rng))
        return self.passes.compute.call(functools.partial(_centred, sample, self.passes.frame))

    def widened(self, basis: Array, width: int, coarse: Coarse | None = None) -> Array:
        """`basis` extended to `width` rows by images, then by noise where those repeat."""
        if len(basis) < width:
            images = self.images(width - len(basis))
            images = images if coarse is None else coarse.shrink(images)
            more = tall.extension(basis, images) if len(basis) else tall.principal(images)
            basis = np.concatenate([basis, more])
        return padded(basis, width, self.rng)

    def is_smooth(self, coarse: Coarse) -> bool:
        """Whether the directions in which a few images differ lie mostly in the coarse space."""
        kept = coarse.shrink(tall.principal(self.images(16)))
        return bool(len(kept)) and float(np.median(np.vecdot(kept, kept))) > 0.5

    def sample_sizes(self, width: int, coarse: Coarse | None) -> list[int]:
        n_images = self.data.n_images
        largest = n_images // 8
        if coarse is not None:  # Far cheaper, so a sample can be larger, or all there is.
            largest = min(n_images, max(n_images // 4, 60 * width))
        largest = min(largest, _MOST_PER_DIRECTION * width)
        sizes = [largest // 2, largest] if coarse is None else [largest // 4, largest]
        return [size for size in sizes if size >= 1.5 * width]

    def improved(
        self, basis: Array, n_wanted: int, coarse: Coarse | None
    ) -> tuple[Array, Array, float]:
        """(scatters, basis, total scatter) of a sample, after one product with `basis`."""
        sample = self.data
        if n_wanted < sample.n_images:
            sample = sample.sample(spread_ranks(sample.n_images, n_wanted, self.rng))
        found = self.passes.multiply("Sampling", sample, basis, coarse, probe=False)
        offset = (found.sums / (found.weight or 1))[None]
        tall.add_mix(found.products, -found.weight * tall.inner(basis, offset), offset)
        total = found.squares - found.weight * float(np.square(offset).sum())
        if not np.isfinite(found.products).all():
            raise FloatingPointError
        return *nystrom(basis, found.products, len(basis)), total


def padded(basis: Array, width: int, rng: np.random.Generator) -> Array:
    """`basis` extended to `width` orthonormal rows by random ones."""
    if len(basis) >= width:
        return basis
    noise = rng.standard_normal((width - len(basis), basis.shape[1]), basis.dtype)
    return np.concatenate([basis, tall.extension(basis, noise)])
