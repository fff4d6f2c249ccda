"""How a solve is cut into tasks and blocks, and the memory that it will take."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampca.pca.datasets import Dataset
from streampca.pca.linalg import quantize
from streampca.pca.linalg.blocks import block_rows_for, is_converted_whole
from streampca.pca.linalg.estimate import N_PROBES
from streampca.runtime import budget
from streampca.runtime.compute import Compute

N_WORST_ROWS = 24  # The worst-explained images that a pass brings back.
_CHEAP_WORK = 6e9  # Multiplications: a few hundredths of a second.
_MANY_TASKS, _MAX_TASKS = 16, 4096
_TASK_BYTES = 64 << 20
_ROUNDED_IMAGES = 4096  # Over so many, the rounding of their codes averages out.
_ROUNDED_ROWS, _ROUNDED_BYTES = 2048, 30 << 20  # A block's 8-bit products need long sums.


class Plan(NamedTuple):
    width: int  # Directions kept.
    depth: int  # Krylov blocks held before a restart.
    max_tasks: int
    block_rows: int
    workers: int
    peak_bytes: int
    rounded_rows: int = 0  # The rows of a block in a pass that rounds.


def width_for(k: int, n_images: int, n_values: int, *, lasting: bool = False) -> int:
    """The directions kept for `k` components.

    A basis that must last through updates and merges needs more. A small fit gets them for nothing.
    """
    width = k + max(64, min(2 * k, 150 + k // 2))
    if not lasting and n_images * n_values * width > _CHEAP_WORK:
        width = k + max(21, min(k + 11, 35 + k // 4))
    return max(1, min(n_values if width > 0.8 * n_values else width, n_images - 1))


def can_round(data: Dataset) -> bool:
    is_many = data.dtype == "uint8" and data.n_images >= _ROUNDED_IMAGES
    return is_many and quantize.are_faster(math.prod(data.shape))


def n_tasks(data: Dataset, least_images: int = 500) -> int:
    """A power of two that depends on the data alone, so every scheduler sums in one order."""
    n_bytes = data.n_images * math.prod(data.shape)
    # Each task returns a product as large as the basis, which few images do not repay.
    repaid = max(4, min(data.n_images // 4096, _MANY_TASKS), n_bytes // _TASK_BYTES)
    wanted = min(data.n_images // least_images, n_bytes >> 21, repaid, _MAX_TASKS)
    return 1 << max(wanted, 1).bit_length() - 1


def reading_bytes(read_bytes: int, row_bytes: int) -> int:
    """What one task's reads take, with those that it fetches ahead."""
    return 4 * max(row_bytes, read_bytes)


def _planned(
    data: Dataset,
    width: int,
    dtype: str,
    held: int,
    depth: int,
    tasks: int,
    block_rows: int,
    workers: int,
) -> Plan:
    """Its `peak_bytes` leaves out the interpreter's own."""
    n_values, rows = math.prod(data.shape), width + N_PROBES + N_WORST_ROWS
    row_bytes = n_values * np.dtype(dtype).itemsize
    workers, block_rows = min(workers, tasks), min(block_rows, max(data.n_images, 1))
    stored_bytes = n_values * np.dtype(data.dtype).itemsize
    task_bytes = reading_bytes(data.read_bytes, stored_bytes) + 2 * N_WORST_ROWS * row_bytes
    # A block, its coarse form twice, and its codes.
    image_bytes = (
        row_bytes if is_converted_whole(block_rows, n_values, data.dtype) else stored_bytes
    )
    coarse_bytes = min(row_bytes // 2, max(48 * width, row_bytes // 10))
    block_bytes, rounded_rows = block_rows * (image_bytes + coarse_bytes + 24 * rows), block_rows
    if can_round(data):
        if block_rows == block_rows_for(n_values):
            rounded_rows = max(block_rows, min(_ROUNDED_ROWS, _ROUNDED_BYTES // n_values))
        digits_bytes = 3 * rows * n_values
        block_bytes = max(block_bytes, rounded_rows * (n_values + 32 * rows) + digits_bytes)
    task_bytes += block_bytes + 12 * budget.MB
    n_partials = workers + tasks.bit_length() - (tasks == 1)
    passing = (2 * depth - 1 + n_partials) * rows * row_bytes + workers * task_bytes
    finishing = (3 * depth + 1) * rows * row_bytes + 80 * (depth * rows) ** 2
    finishing += rows * row_bytes * min(n_values, 1 << 15) // n_values  # The threads' slabs.
    sketch_bytes = 5 * N_PROBES * n_values * 8
    peak_bytes = max(passing, finishing) + held * row_bytes + sketch_bytes
    return Plan(width, depth, tasks, block_rows, workers, peak_bytes, rounded_rows)


def least_plan(data: Dataset, width: int, dtype: str, held: int = 0, depth: int = 1) -> Plan:
    return _planned(data, width, dtype, held, depth, 1, 32, 1)


def make_plan(
    data: Dataset, width: int, dtype: str, compute: Compute, *, held: int = 0, least_depth: int = 1
) -> Plan:
    """The fastest plan inside the budget. `held` rows of D values are in memory besides."""
    most_tasks, best_rows = n_tasks(data), block_rows_for(math.prod(data.shape))

    def plans(workers: int) -> list[Plan]:
        """Fastest first: depth is given up, then tasks beyond one for each worker, and blocks."""
        options = [(depth, most_tasks, best_rows) for depth in (3, 2, least_depth)]
        for tasks in (most_tasks, min(most_tasks, workers)):
            options += [(least_depth, tasks, size) for size in (best_rows, 256, 128, 64)]
        if workers == 1:
            options.append((least_depth, 1, 32))
        return [_planned(data, width, dtype, held, *option, workers) for option in options]

    # On a cluster, this process is planned as if it ran one task.
    allowed, room_bytes = compute.allow(
        f"Keeping {width} directions of {math.prod(data.shape):,} values",
        lambda workers: min(plan.peak_bytes for plan in plans(max(workers, 1))),
    )
    local_workers = allowed.workers if compute.is_local else 1
    plan = next(plan for plan in plans(local_workers) if plan.peak_bytes <= room_bytes)
    compute.reserve(plan.peak_bytes)
    if not compute.is_local:  # The tasks' memory is the workers' own.
        plan = plan._replace(max_tasks=most_tasks, workers=compute.workers)
    return plan._replace(peak_bytes=plan.peak_bytes + budget.BASE_BYTES)


def make_update_plan(
    data: Dataset, width: int, dtype: str, compute: Compute, earlier_widths: Sequence[int]
) -> Plan:
    """Each earlier model is held too: its basis, and 32 rows' worth of its float64 sketch."""
    held = sum(earlier + 2 * N_PROBES for earlier in earlier_widths)
    return make_plan(data, width, dtype, compute, held=held, least_depth=2)
