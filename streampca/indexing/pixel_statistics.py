"""Each pixel's mean and spread over the images that have it, from one read of a store."""

import functools
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array, has_gaps
from streampca.indexing.outcome import FitJob
from streampca.pca.datasets import split
from streampca.pca.linalg import slabs
from streampca.pca.solver.plan import n_tasks, reading_bytes
from streampca.runtime.compute import Job
from streampca.store import vectors
from streampca.store.datasets import StoredRange, weights_at

_CACHED_VALUES = 1 << 16  # The products take them in float64.
_ROUNDING = 1e-13  # A deviation below this share of the mean is only the rounding of float64 sums.


class Statistics(NamedTuple):
    """Each is (D,), in float64."""

    counts: Array
    weights: Array  # The images' weights add up to these.
    means: Array  # 0 where the weight is 0, as forgetting may leave it.
    squares: Array  # The weighted sums of squares about the means, if they were asked for.

    @property
    def deviations(self) -> Array:
        """With 1/(N-1), as the variances of a model are."""
        freedom = self.weights * np.maximum(self.counts - 1, 1) / np.maximum(self.counts, 1)
        deviations = np.sqrt(_ratio(self.squares, freedom))
        return np.where(deviations > _ROUNDING * np.abs(self.means), deviations, 0)


def statistics(job: FitJob, title: str, *, with_spread: bool = False) -> Statistics:
    """Of the snapshot's vectors, with their gaps left open."""
    snapshot, _, weights, compute = job
    data = StoredRange(snapshot, 0, snapshot.commit.n_rows, weights)
    jobs = [Job(part, part.n_images) for part in split(data, n_tasks(data))]
    form, sums_bytes = vectors.form(snapshot), 4 * 8 * snapshot.recipe.n_values
    task_bytes = 2 * reading_bytes(data.read_bytes, form.row_bytes) + 3 * sums_bytes
    waiting_bytes = len(jobs).bit_length() * sums_bytes
    allowed = compute.allow(title, lambda n: waiting_bytes + n * task_bytes).compute
    return allowed.reduce(title, functools.partial(_of_part, with_spread), jobs, _joined, tuple)


def _of_part(with_spread: bool, _: Any, data: StoredRange) -> Statistics:
    total = np.zeros((len(Statistics._fields), data.snapshot.recipe.n_values))
    for positions, rows in vectors.unfilled_stream(data.snapshot, data.start, data.stop):
        weights = weights_at(data.weights, positions)
        for run in slabs.runs(rows.shape[1], max(1, _CACHED_VALUES // len(rows))):
            block = _of_block(rows[:, run], weights, with_spread)
            total[:, run] = _joined(Statistics(*total[:, run]), block)
    return Statistics(*total)


def _of_block(rows: Array, weights: Array, with_spread: bool) -> Statistics:
    values, is_missing = rows.astype(np.float64), np.isnan(rows) if has_gaps(rows) else None
    counts, totals = np.full((rows.shape[1], 2), [len(rows), weights.sum()]).T
    if is_missing is not None:
        np.copyto(values, 0, where=is_missing)
        counts, totals = np.stack([np.ones(len(rows)), weights]) @ ~is_missing
    means, squares = _ratio(weights @ values, totals), np.zeros(rows.shape[1])
    if with_spread:
        np.subtract(values, means, out=values, where=True if is_missing is None else ~is_missing)
        squares = weights @ np.square(values, out=values)
    return Statistics(counts, totals, means, squares)


def _joined(a: Statistics, b: Statistics) -> Statistics:
    """By the pairwise rule of Chan, Golub and LeVeque (1979), in which nothing cancels."""
    weights, step = a.weights + b.weights, b.means - a.means
    share = _ratio(b.weights, weights)
    squares = a.squares + b.squares + step * step * a.weights * share
    return Statistics(a.counts + b.counts, weights, a.means + share * step, squares)


def _ratio(numerators: Array, denominators: Array) -> Array:
    out = np.zeros(len(numerators))
    return np.divide(numerators, denominators, out=out, where=denominators > 0)
