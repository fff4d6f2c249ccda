"""The wide solver's first read. It is the only one of whole images, and so checks their bytes."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array, Rows, aligned
from streampca.pca.datasets import Dataset, split
from streampca.pca.linalg import slabs
from streampca.pca.linalg.blocks import Centering, regrouped, row_squares
from streampca.pca.linalg.estimate import N_PROBES, probes
from streampca.pca.linalg.norms import norms
from streampca.pca.solver.wide.matrix import Earlier, Images, Term
from streampca.pca.solver.wide.plan import WideState
from streampca.runtime.compute import Job

_SLAB_VALUES = 2048
_GROUP = 8  # Bins that one row of a matrix product sums. With fewer, BLAS is much slower.


class Binning(NamedTuple):
    """Sums of `down` x `across` pixels. Pixels that fill no whole group of bins are left out."""

    line: int  # The values in one line of an image.
    down: int
    across: Array  # (values, bins): what sums a group of bins along a line.

    @classmethod
    def of(cls, shape: tuple[int, ...], n_bins: int, dtype: str) -> "Binning":
        """With at most `n_bins`, unless one line's worth is more."""
        size, n_channels = math.prod(shape) / n_bins, math.prod(shape[2:])
        down = math.ceil(math.sqrt(size))
        if len(shape) > 1 and n_channels <= 4 and min(shape[0], shape[1] // _GROUP) >= 4 * down:
            line, side = math.prod(shape[1:]), math.ceil(size / down)
        else:  # Not a picture, or too narrow for square bins: neighbouring values are summed.
            down, side, n_channels = 1, math.ceil(size), 1
            line = side * _GROUP
        one_bin = np.tile(np.eye(n_channels, dtype=dtype), (side, 1))
        return cls(line, down, np.kron(np.eye(_GROUP, dtype=dtype), one_bin))

    @property
    def strip(self) -> int:
        """The values that make one line of bins."""
        return self.down * self.line

    def n_bins(self, n_values: int) -> int:
        return n_values // self.strip * (self.line // len(self.across)) * len(self.across.T)

    def sums(self, slab: Array) -> Array:
        """(n, bins) for a run of columns that begins a strip."""
        lines = slab[:, : slab.shape[1] // self.strip * self.strip].reshape(
            -1, self.down, self.line
        )
        line = np.add.reduce(lines[..., : self.line // len(self.across) * len(self.across)], axis=1)
        sums: Array = line.reshape(-1, len(self.across)) @ self.across
        return sums.reshape(len(slab), self.n_bins(slab.shape[1]))


class Survey(NamedTuple):
    """For each row of the terms, in working coordinates."""

    binned: Array  # (n, bins)
    probed: Array  # (n, N_PROBES): its products with the probes.
    squares: Array  # Its sum of squares.
    weights: Array  # These two are for the images alone.
    norms: Array  # `linalg.norms`.


def survey(state: WideState, terms: Sequence[Term]) -> Survey:
    plan, centering = state.plan, state.centering
    jobs = []
    for term in terms:
        if isinstance(term, Images):
            jobs += [Job(Images(part), part.n_images) for part in split(term.data, plan.n_parts)]
        else:
            jobs.append(Job(term, 0))
    binning = Binning.of(state.shape, plan.n_bins, centering.dtype)
    task = functools.partial(
        _task, binning, centering._replace(origin=np.empty(0)), plan.survey_rows
    )
    with state.compute.broadcast([centering.origin]) as shared:
        parts = state.for_survey().reduce("Surveying", task, jobs, list.__add__, shared)
    state.count_read()
    rest = [np.concatenate(each) for each in list(zip(*parts, strict=True))[1:]]
    binned = np.empty((len(rest[0]), parts[0].binned.shape[1]), centering.dtype)
    stop = len(binned)
    while parts:  # Each is freed once it is copied, so they are never all held twice.
        part = parts.pop().binned
        binned[stop - len(part) : stop], stop = part, stop - len(part)
    return Survey(binned, *rest)


def _task(
    binning: Binning, centering: Centering, height: int, shared: Sequence[Array], term: Term
) -> list[Survey]:
    centering = term.centering(centering._replace(origin=shared[0]))
    # Overflow shows in the sums, and the solver then starts again in float64.
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(term, Earlier):
            return [Survey(*_block(binning, centering, term.rows), np.empty(0), np.empty((0, 2)))]
        return _images(binning, centering, term.data, height)


def _images(binning: Binning, centering: Centering, data: Dataset, height: int) -> list[Survey]:
    return [
        Survey(*_block(binning, centering, rows), weights, norms(rows, centering.scale))
        for weights, rows in regrouped(data.stream(), min(height, data.n_images))
    ]


def _block(binning: Binning, centering: Centering, rows: Rows) -> tuple[Array, Array, Array]:
    """The rows' bins, products with the probes and squares, from one conversion of each slab."""
    (n_rows, n_values), signs = rows.shape, probes(len(centering.origin))
    binned = np.empty((n_rows, binning.n_bins(n_values)), centering.dtype)
    probed, squares = np.zeros((n_rows, N_PROBES)), np.zeros(n_rows)
    width = binning.strip * max(1, _SLAB_VALUES // binning.strip)
    buffer = aligned((n_rows * width,), centering.dtype)
    for run in slabs.runs(n_values, width):
        own, stored = centering._replace(origin=centering.origin[run]), rows[:, run]
        slab = own.centred(stored, out=buffer[: stored.size].reshape(stored.shape))
        probed += slab @ signs[:, run].astype(slab.dtype).T
        squares += row_squares(slab)
        sums, first = binning.sums(slab), binning.n_bins(run.start)
        binned[:, first : first + sums.shape[1]] = sums
    return binned, probed, squares
