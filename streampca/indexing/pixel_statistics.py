"""Each pixel's mean and spread over the images that have it, from one read of a store."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.indexing.outcome import FitJob
from streampca.pca.datasets import split
from streampca.pca.linalg import slabs
from streampca.pca.solver.plan import n_tasks, reading_bytes
from streampca.pca.transforms.transform import Transform
from streampca.runtime.compute import Job
from streampca.store import pixels
from streampca.store.datasets import StoredRange, weights_at
from streampca.store.layers import raw_layer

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


def statistics(
    job: FitJob,
    title: str,
    views: Sequence[Transform],
    *,
    with_spread: bool = False,
    start: int = 0,
) -> list[Statistics]:
    """Of the images from position `start` on, through each of `views`, with their gaps open."""
    snapshot, _, weights, compute = job
    data = StoredRange(snapshot, start, snapshot.commit.n_rows, weights)
    jobs = [Job(part, part.n_images) for part in split(data, n_tasks(data))]
    row_bytes = max(view.form(snapshot.recipe.raw_form).row_bytes for view in views)
    sums_bytes = len(views) * 4 * 8 * snapshot.recipe.raw_form.n_values
    task_bytes = 2 * reading_bytes(data.read_bytes, row_bytes) + 3 * sums_bytes
    waiting_bytes = len(jobs).bit_length() * sums_bytes
    allowed = compute.allow(title, lambda n: waiting_bytes + n * task_bytes).compute
    of_part = functools.partial(_of_part, with_spread)
    return allowed.reduce(title, of_part, jobs, _all_joined, functools.partial(list, views))


def _of_part(with_spread: bool, views: Sequence[Transform], data: StoredRange) -> list[Statistics]:
    sums = [_Sums(data.snapshot.recipe.raw_form.n_values, with_spread) for _ in views]
    for positions, rows in pixels.live_stream(
        data.snapshot, data.start, data.stop, raw_layer(data.snapshot.recipe)
    ):
        for view, own in zip(views, sums, strict=True):
            own.add(view.unfilled(rows), weights_at(data.weights, positions))
    return [own.statistics() for own in sums]


class _Sums:
    """Plain sums will do for the means. Squares about a running mean take more work."""

    def __init__(self, n_values: int, with_spread: bool) -> None:
        self._total, self._with_spread = np.zeros((len(Statistics._fields), n_values)), with_spread

    def add(self, rows: Array, weights: Array) -> None:
        if not self._with_spread:
            self._total[:3] += _sums(rows, weights)
            return
        for run in slabs.runs(rows.shape[1], max(1, _CACHED_VALUES // len(rows))):
            counts, totals, sums = _sums(rows[:, run], weights)
            steps = rows[:, run] - (means := _ratio(sums, totals))
            squares = weights @ np.fmax(np.square(steps, out=steps), 0, out=steps)
            block = Statistics(counts, totals, means, squares)
            self._total[:, run] = _joined(Statistics(*self._total[:, run]), block)

    def statistics(self) -> Statistics:
        found = Statistics(*self._total)
        if self._with_spread:
            return found
        return found._replace(means=_ratio(found.means, found.weights))


def _sums(rows: Array, weights: Array) -> Array:
    """(3, D): the counts, the weights and the weighted sums of the values that are there."""
    found = np.empty((3, rows.shape[1]))
    found[0], found[1] = len(rows), weights.sum()
    if (weights == 1).all():
        rows.sum(axis=0, dtype=np.float64, out=found[2])
    else:
        np.einsum("i,ij->j", weights, rows, out=found[2])
    if not (has_gap := np.isnan(found[2])).any():
        return found
    # Most columns are whole or, like land, wholly missing. Only the others need a closer look.
    is_absent = np.isnan(np.fmax.reduce(rows, axis=0))
    np.copyto(found, 0, where=is_absent)
    mixed = np.flatnonzero(has_gap & ~is_absent)
    for run in slabs.runs(len(mixed), max(1, _CACHED_VALUES // len(rows))):
        values = rows.take(mixed[run], axis=1).astype(np.float64)
        np.copyto(values, 0, where=(is_gap := np.isnan(values)))
        found[:2, mixed[run]] = np.stack([np.ones(len(rows)), weights]) @ ~is_gap
        found[2, mixed[run]] = weights @ values
    return found


def _all_joined(a: list[Statistics], b: list[Statistics]) -> list[Statistics]:
    return list(map(_joined, a, b))


def _joined(a: Statistics, b: Statistics) -> Statistics:
    """By the pairwise rule of Chan, Golub and LeVeque (1979), in which nothing cancels."""
    weights, step = a.weights + b.weights, b.means - a.means
    share = _ratio(b.weights, weights)
    squares = a.squares + b.squares + step * step * a.weights * share
    return Statistics(a.counts + b.counts, weights, a.means + share * step, squares)


def _ratio(numerators: Array, denominators: Array) -> Array:
    out = np.zeros(len(numerators))
    return np.divide(numerators, denominators, out=out, where=denominators > 0)
