"""How a solve is cut into tasks and blocks, and the memory that it will take."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampca.pca.datasets import Dataset
from streampca.pca.kernels.base import Workload
from streampca.pca.kernels.choice import KERNELS
from streampca.pca.linalg.blocks import block_rows_for
from streampca.pca.linalg.estimate import N_PROBES
from streampca.runtime import budget
from streampca.runtime.compute import Compute

# These are chosen. docs/accuracy.md lists them, and accounts for the multiples in `_planned`.
N_WORST_ROWS = 24  # The worst-explained images that a pass brings back.
_CHEAP_WORK = 6e9  # Multiplications: a few hundredths of a second.
_NEARLY_ALL = 0.8  # A width over this share of D becomes D, for which one pass is exact.
_TASK_IMAGES = 4096  # Images that repay one more task's result, from _FEW_TASKS to _MANY_TASKS.
_FEW_TASKS, _MANY_TASKS, _MAX_TASKS = 4, 16, 4096
_LEAST_TASK_VALUES, _TASK_VALUES = 2 << 20, 64 << 20
_SLACK_BYTES = 12 * budget.MB  # For a task's small buffers.
_DEPTHS, _SMALL_BLOCKS, _LEAST_BLOCK_ROWS = (3, 2), (256, 128, 64), 32
_READS_HELD = 4  # By a task, with those that it fetches ahead.
_N_SQUARES, _N_SKETCHES = 10, 5  # Float64 temporaries: over the Krylov rows, and of the sketch.
# Calibrated on crops of photographs at k = 500: after 1.55 widths a second pass followed.
_BROAD = 1.7
# Derived: with fewer images for each row, `start` would sample over 0.7 of them. And with fewer
# values for each row, `truncated_dct` has too few coefficients.
_SAMPLED, _DCT_PART = 400, 16


class Plan(NamedTuple):
    width: int  # Directions kept.
    depth: int  # Krylov blocks held before a restart.
    max_tasks: int
    block_rows: int
    workers: int
    peak_bytes: int = 0


def _is_cheap(n_images: int, n_values: int, width: int) -> bool:
    return n_images * n_values * width <= _CHEAP_WORK


def width_for(k: int, n_free: int, n_values: int, *, lasting: bool = False) -> int:
    """The directions kept for `k` components.

    A basis that must last through updates and merges needs more. A small fit gets them for nothing.
    Both curves of spare directions are chosen.
    """
    ample, lean = max(64, min(2 * k, 150 + k // 2)), max(21, min(k + 11, 35 + k // 4))
    width = k + (ample if lasting or _is_cheap(n_free, n_values, k + ample) else lean)
    return max(1, min(n_values if width > _NEARLY_ALL * n_values else width, n_free))


def broad_width(data: Dataset, plan: Plan) -> int:
    """The rows of a first pass that needs no samples, or 0 where samples are the better buy.

    They are the better buy where they are a small share of the images, or can be multiplied in the
    few coordinates of a DCT. Neither holds for a wide basis.
    """
    n_values, n_rows = math.prod(data.shape), int(_BROAD * plan.width)
    is_dear = not _is_cheap(data.n_images, n_values, plan.width) and plan.depth == _DEPTHS[0]
    samples_are_dear = data.n_images <= _SAMPLED * plan.width and n_values < _DCT_PART * plan.width
    is_narrow = 4 * max(data.shape) <= n_rows <= min(n_values // 2, data.n_images // 4)
    return n_rows if is_dear and samples_are_dear and is_narrow else 0


def n_tasks(data: Dataset, least_images: int = 500) -> int:
    """A power of two that depends on the data alone, so every scheduler sums in one order."""
    size = data.n_images * math.prod(data.shape)
    # Each task returns a product as large as the basis, which few images do not repay.
    repaid = max(_FEW_TASKS, min(data.n_images // _TASK_IMAGES, _MANY_TASKS), size // _TASK_VALUES)
    wanted = min(data.n_images // least_images, size // _LEAST_TASK_VALUES, repaid, _MAX_TASKS)
    return 1 << max(wanted, 1).bit_length() - 1


def reading_bytes(read_bytes: int, row_bytes: int) -> int:
    """What one task's reads take, with those that it fetches ahead."""
    return _READS_HELD * max(row_bytes, read_bytes)


def _planned(data: Dataset, dtype: str, held: int, plan: Plan) -> Plan:
    """`plan` with its `peak_bytes`, which leaves out the interpreter's own."""
    width, depth, tasks, height, workers, _ = plan
    n_values, rows = math.prod(data.shape), width + N_PROBES + N_WORST_ROWS
    row_bytes = n_values * np.dtype(dtype).itemsize
    workers, height = min(workers, tasks), min(height, max(data.n_images, 1))
    workload = Workload(data.dtype, n_values, data.n_images, factors=data.factors)
    kernels = [k for k in KERNELS if k.suits(workload)]
    read_bytes = reading_bytes(data.read_bytes, n_values * np.dtype(data.dtype).itemsize)
    n_partials = workers + tasks.bit_length() - (tasks == 1)  # Running, or waiting in the tree.

    def pass_bytes(n_rows: int, n_arrays: int) -> int:
        block_bytes = max(k.block_bytes(data, dtype, height, width, n_rows) for k in kernels)
        task_bytes = read_bytes + block_bytes + 2 * N_WORST_ROWS * row_bytes + _SLACK_BYTES
        return (n_arrays + n_partials) * n_rows * row_bytes + workers * task_bytes

    passing = pass_bytes(rows, 2 * depth - 1)
    if n_broad := broad_width(data, plan):
        passing = max(passing, pass_bytes(n_broad + N_PROBES, 2))
    square_bytes = 8 * _N_SQUARES * (depth * rows) ** 2
    slab_bytes = rows * row_bytes * min(n_values, 1 << 15) // n_values  # 8 threads' 4,096 columns.
    finishing = (3 * depth + 1) * rows * row_bytes + square_bytes + slab_bytes
    sketch_bytes = 8 * _N_SKETCHES * N_PROBES * n_values
    peak_bytes = max(passing, finishing) + held * row_bytes + sketch_bytes
    return Plan(width, depth, tasks, height, workers, peak_bytes)


def least_plan(data: Dataset, width: int, dtype: str) -> Plan:
    return _planned(data, dtype, 0, Plan(width, 1, 1, _LEAST_BLOCK_ROWS, 1))


def make_plan(
    data: Dataset, width: int, dtype: str, compute: Compute, *, held: int = 0, least_depth: int = 1
) -> Plan:
    """The fastest plan inside the budget. `held` rows of D values are in memory besides."""
    most_tasks, best_rows = n_tasks(data), block_rows_for(math.prod(data.shape))

    def plans(workers: int) -> list[Plan]:
        """Fastest first: depth is given up, then tasks beyond one for each worker, and blocks."""
        options = [(depth, most_tasks, best_rows) for depth in (*_DEPTHS, least_depth)]
        # Small blocks can triple the work, which only a second worker repays.
        heights = (best_rows, *_SMALL_BLOCKS) if workers <= 2 else (best_rows,)
        for tasks in (most_tasks, min(most_tasks, workers)):
            options += [(least_depth, tasks, height) for height in heights]
        if workers == 1:
            options.append((least_depth, 1, _LEAST_BLOCK_ROWS))
        return [_planned(data, dtype, held, Plan(width, *option, workers)) for option in options]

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
    return plan._replace(peak_bytes=plan.peak_bytes + budget.base_bytes())


def make_update_plan(
    data: Dataset, width: int, dtype: str, compute: Compute, earlier_widths: Sequence[int]
) -> Plan:
    """Each earlier model is held too: its basis, and 32 rows' worth of its float64 sketch."""
    held = sum(earlier + 2 * N_PROBES for earlier in earlier_widths)
    plan = make_plan(data, width, dtype, compute, held=held, least_depth=2)
    # An update's algebra runs on BLAS's threads, which then spin for about as long as a cheap pass
    # takes. Tasks would have to share the cores with them, while a single task uses them.
    return (
        plan._replace(max_tasks=1)
        if _is_cheap(data.n_images, math.prod(data.shape), width)
        else plan
    )
