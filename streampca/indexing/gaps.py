"""Finding what stands in for a store's missing pixels: each pixel's mean over the other images."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.indexing.outcome import FitJob
from streampca.pca.datasets import split
from streampca.pca.solver.plan import n_tasks, reading_bytes
from streampca.runtime.compute import Job
from streampca.store import Snapshot, vectors
from streampca.store.chunks import write_array
from streampca.store.commit import StoredFill
from streampca.store.datasets import StoredRange, weights_at


class _Seen(NamedTuple):
    """For each pixel, over the images that have it. They add."""

    sums: Array  # Weighted.
    weights: Array
    counts: Array


def with_new_fill(job: FitJob) -> FitJob:
    """The job with a snapshot whose fill is that of its present images, if any have gaps."""
    snapshot, _, weights, compute = job
    commit, recipe, store = snapshot.commit, snapshot.recipe, snapshot.store
    if not commit.has_gaps:
        return job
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
    fill = StoredFill(write_array(store.storage, "models", values), int(is_masked.sum()), share)
    return job._replace(snapshot=Snapshot(store, replace(commit, fill=fill), snapshot.removed))


def _seen(_: Any, data: StoredRange) -> _Seen:
    sums, weights, counts = np.zeros((3, data.snapshot.recipe.n_values))
    for positions, rows in vectors.unfilled_stream(data.snapshot, data.start, data.stop):
        own, is_there = weights_at(data.weights, positions), ~np.isnan(rows)
        sums += own @ np.where(is_there, rows, 0)
        weights += own @ is_there
        counts += is_there.sum(axis=0)
    return _Seen(sums, weights, counts)


def _add(a: _Seen, b: _Seen) -> _Seen:
    return _Seen(*map(np.add, a, b))
