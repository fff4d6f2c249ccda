"""How a solve is cut into tasks and blocks, and the memory that it will take."""

import math
from typing import NamedTuple

import numpy as np

from streampca import budget
from streampca.compute import Compute
from streampca.datasets import Dataset
from streampca.linalg.estimate import N_PROBES
from streampca.store.chunks import CHUNK_BYTES
from streampca.store.log import Store
from streampca.store.pixels import REMOTE_BATCH_BYTES

N_SUSPECTS = 24  # The worst-explained images that a pass brings back.
_CHEAP_WORK = 6e9  # Multiplications: a few hundredths of a second.
_MAX_TASKS = 4096
_TASK_BYTES = 64 << 20
_BLOCK_BYTES = 24 << 20


class Plan(NamedTuple):
    width: int  # Directions kept.
    depth: int  # Krylov blocks held before a restart.
    max_tasks: int
    block_rows: int
    workers: int
    peak_bytes: int


def width_for(k: int, n_images: int, n_values: int, *, lasting: bool = False) -> int:
    """The directions kept for `k` components.

    A basis that must last through updates and merges needs more. A small fit gets them for nothing.
    """
    width = k + max(64, min(2 * k, 150 + k // 2))
    if not lasting and n_images * n_values * width > _CHEAP_WORK:
        width = k + max(32, min(k, 35 + k // 4))
    return max(1, min(n_values if width > 0.8 * n_values else width, n_images - 1))


def n_tasks(data: Dataset) -> int:
    """A power of two that depends on the data alone, so every scheduler sums in one order."""
    n_bytes = data.n_images * math.prod(data.shape)
    wanted = min(data.n_images // 500, n_bytes >> 23, max(4, n_bytes // _TASK_BYTES), _MAX_TASKS)
    return 1 << max(wanted, 1).bit_length() - 1


def reading_bytes(store: Store | None, row_bytes: int) -> int:
    """What one task's chunks take, with those that it fetches ahead."""
    remote = store is not None and store.storage.remote
    return 4 * max(row_bytes, REMOTE_BATCH_BYTES if remote else CHUNK_BYTES)


def make_plan(
    data: Dataset, width: int, dtype: str, compute: Compute, *, held: int = 0, least_depth: int = 1
) -> Plan:
    """The fastest plan inside the budget. `held` rows of D values are in memory besides."""
    n_values = math.prod(data.shape)
    row_bytes = n_values * np.dtype(dtype).itemsize
    rows = width + N_PROBES + N_SUSPECTS
    buffer_bytes = reading_bytes(data.store, n_values * np.dtype(data.dtype).itemsize)
    most_tasks = n_tasks(data)

    def planned(depth: int, tasks: int, block_rows: int, workers: int) -> Plan:
        workers = min(workers, tasks)
        block_rows = min(block_rows, max(data.n_images, 1))
        partials = workers + tasks.bit_length() - 1
        task_bytes = buffer_bytes + block_rows * (row_bytes * 3 // 2 + 24 * rows) + 12 * budget.MB
        passing = (2 * depth - 1 + partials) * rows * row_bytes + workers * task_bytes
        finishing = (3 * depth + 1) * rows * row_bytes + 80 * (depth * rows) ** 2
        sketches = 5 * N_PROBES * n_values * 8
        peak_bytes = max(passing, finishing) + held * row_bytes + sketches
        return Plan(width, depth, tasks, block_rows, workers, peak_bytes)

    best_rows = max(256, min(2048, _BLOCK_BYTES // row_bytes))
    least = planned(least_depth, 1, 32, 1)
    if compute.client is not None:  # The tasks' memory is the workers' own.
        least = least._replace(max_tasks=most_tasks, workers=compute.workers)
    room_bytes = compute.budget_for(
        f"Keeping {width} directions of {n_values:,} values", least.peak_bytes
    )
    local_workers = 1 if compute.client is not None else compute.workers
    # Give up depth first, then the size of blocks, then tasks side by side.
    options = [(depth, most_tasks, best_rows, local_workers) for depth in (3, 2, least_depth)]
    for workers in (local_workers >> shift for shift in range(local_workers.bit_length())):
        for tasks in (most_tasks, min(most_tasks, workers)):
            options += [(least_depth, tasks, size, workers) for size in (best_rows, 128, 64)]
    plan = next((p for p in (planned(*o) for o in options) if p.peak_bytes <= room_bytes), least)
    if compute.client is not None:
        plan = plan._replace(max_tasks=most_tasks, workers=compute.workers)
    return plan._replace(peak_bytes=plan.peak_bytes + budget.BASE_BYTES)
