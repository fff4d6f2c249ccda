"""The scatter matrix's diagonal, from one read of the images."""

import functools

import numpy as np

from streampca.arrays import Array
from streampca.pca.datasets import Dataset, split
from streampca.pca.linalg import slabs
from streampca.pca.solver.plan import n_tasks, reading_bytes
from streampca.runtime.compute import Compute, Job

_TITLE = "Measuring each pixel's noise"
_CACHED_VALUES = 1 << 16


def diagonal(data: Dataset, mean: Array, compute: Compute) -> Array:
    """(D,) float64: each value's weighted sum of squares about `mean`."""
    jobs = [Job(part, part.n_images) for part in split(data, n_tasks(data))]
    row_bytes = len(mean) * np.dtype(data.dtype).itemsize
    task_bytes = 2 * reading_bytes(data.read_bytes, row_bytes) + 2 * mean.nbytes
    waiting_bytes = len(jobs).bit_length() * mean.nbytes
    allowed = compute.allow(_TITLE, lambda n: waiting_bytes + n * task_bytes).compute
    return allowed.reduce(_TITLE, _of_part, jobs, np.add, functools.partial(np.asarray, mean))


def _of_part(mean: Array, data: Dataset) -> Array:
    total = np.zeros(len(mean))
    for weights, rows in data.stream():
        for some, run in slabs.tiles(rows.shape, _CACHED_VALUES):
            steps = np.asarray(rows[some, run]) - mean[run]
            total[run] += weights[some] @ np.square(steps, out=steps)
    return total
