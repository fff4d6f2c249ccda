"""Finding what stands in for a store's missing pixels: each pixel's mean over the other images."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.indexing.outcome import FitJob
from streampca.pca.datasets import split
from streampca.pca.linalg import slabs
from streampca.pca.solver.plan import n_tasks, reading_bytes
from streampca.runtime.compute import Job
from streampca.store import Snapshot, vectors
from streampca.store.chunks import write_array
from streampca.store.commit import StoredFill
from streampca.store.datasets import StoredRange, weights_at

_CACHED_VALUES = 1 << 16  # The products take them in float64.


class _Seen(NamedTuple):
    """For each pixel, over the images that have it. They add."""

    sums: Array  # Weighted.
    weights: Array
    counts: Array


@contextmanager
def with_new_fill(job: FitJob) -> Iterator[FitJob]:
    """The job with a snapshot whose fill is that of its present images, if any have gaps."""
    snapshot = job.snapshot
    if not snapshot.commit.has_gaps:
        yield job
        return
    commit = replace(snapshot.commit, fill=(fill := _written_fill(job)))
    try:
        yield job._replace(snapshot=Snapshot(snapshot.store, commit, snapshot.removed))
    except Exception:
        snapshot.store.discard(fill, snapshot.commit)
        raise


def _written_fill(job: FitJob) -> StoredFill:
    snapshot, _, weights, compute = job
    commit, recipe, store = snapshot.commit, snapshot.recipe, snapshot.store
    data = StoredRange(snapshot, 0, commit.n_rows, weights)
    jobs = [Job(part, part.n_images) for part in split(data, n_tasks(data))]
    sums_bytes = 3 * 8 * recipe.n_values
    task_bytes = 2 * reading_bytes(data.read_bytes, recipe.row_bytes) + 2 * sums_bytes
    waiting_bytes = len(jobs).bit_length() * sums_bytes
    allowed = compute.allow("Finding the gaps", lambda n: waiting_bytes + n * task_bytes).compute
    seen = allowed.reduce("Finding gaps", _seen, jobs, _add, tuple)
    is_masked = seen.counts == 0
    # Forgetting can leave a weight of zero, and then the pixel's value does not matter.
    means = np.divide(seen.sums, seen.weights, out=np.zeros_like(seen.sums), where=seen.weights > 0)
    values = np.where(is_masked, np.nan, means).astype(recipe.dtype)
    share = 1 - float(seen.counts[~is_masked].mean()) / data.n_images
    return StoredFill(write_array(store.storage, "models", values), int(is_masked.sum()), share)


def _seen(_: Any, data: StoredRange) -> _Seen:
    sums, weights, counts = np.zeros((3, data.snapshot.recipe.n_values))
    for positions, rows in vectors.unfilled_stream(data.snapshot, data.start, data.stop):
        own = weights_at(data.weights, positions)
        for run in slabs.runs(len(sums), max(1, _CACHED_VALUES // len(rows))):
            is_there = ~np.isnan(rows[:, run])
            sums[run] += own @ np.where(is_there, rows[:, run], 0)
            weights[run] += own @ is_there
            counts[run] += is_there.sum(axis=0)
    return _Seen(sums, weights, counts)


def _add(a: _Seen, b: _Seen) -> _Seen:
    return _Seen(*map(np.add, a, b))
