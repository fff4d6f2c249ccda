"""One read of a dataset: its scatter matrix times a few rows, with its exact sums."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from streampca.arrays import Array
from streampca.pca.datasets import Dataset, split
from streampca.pca.kernels.base import Kernel, Operand, Reader, Workload
from streampca.pca.kernels.choice import choose
from streampca.pca.linalg import slabs
from streampca.pca.linalg.blocks import Centering
from streampca.pca.linalg.estimate import N_PROBES
from streampca.pca.solver.plan import N_WORST_ROWS, Plan, n_tasks
from streampca.runtime.compute import Compute, Job

T = TypeVar("T")
Task = Callable[[Reader, Sequence[Array]], T]


class Moments(NamedTuple):
    """Weighted sums over rows a, about the centering's origin. They add."""

    weight: float
    sums: Array  # Of a, in float64.
    squares: float  # Of |a|^2.
    products: Array  # Of (Q a) a, for each row of Q and then for each probe.
    worst_rows: Array  # The rows that Q explains worst, times the root of their weight.
    worst_residuals: Array  # What Q leaves of their squared lengths.


class Passes(NamedTuple):
    """Runs passes with one centering and one plan."""

    centering: Centering
    plan: Plan
    compute: Compute
    workload: Workload

    @property
    def quantizes(self) -> bool:
        return choose(self.workload).quantizes

    def multiply(self, title: str, data: Dataset, operand: Operand, *, probe: bool) -> Moments:
        """The moments for that Q: in its coordinates, or with `probe` in the pixels'."""
        kernel, rows = operand
        task = functools.partial(_multiply, type(kernel), probe=probe)
        add = functools.partial(_add, overwrite=self.compute.is_local)
        # In reduced coordinates a task's result is small, so fewer images repay it.
        n_parts = n_tasks(data, 128) if kernel.is_reduced and not probe else None
        height = kernel.block_rows(self.plan.block_rows, len(self.centering.origin))
        passes = self._replace(plan=self.plan._replace(block_rows=height))
        moments: Moments = passes.run(title, data, task, add, kernel.operands(rows), n_parts)
        return moments

    def gram(self, data: Dataset, rows: Array) -> Array:
        """The weighted sum of `outer(Q a, Q a)`: half the work of `multiply`."""
        kernel = choose(self.workload._replace(tol=0))
        task = functools.partial(_gram, type(kernel))
        return self.run("Measuring", data, task, np.add, kernel.operands(rows))

    def run(
        self,
        title: str,
        data: Dataset,
        task: Task[T],
        combine: Callable[[T, T], T],
        arrays: Sequence[Array],
        n_parts: int | None = None,
    ) -> T:
        """Combine `task(reader, arrays)` over the parts of `data`."""
        centering, plan, compute, _ = self
        parts = split(data, min(n_parts or n_tasks(data), plan.max_tasks))
        n_threads = compute.task_threads(min(plan.workers, len(parts)))
        leaf = functools.partial(_leaf, task, *centering[1:], plan.block_rows, n_threads)
        if self.quantizes:
            # BLAS's threads change the last bits, and quantizing would magnify that.
            compute = replace(compute, workers=min(plan.workers, len(parts)))
        elif len(parts) > 1:
            compute = replace(compute, workers=plan.workers)
        with compute.broadcast([centering.origin, *arrays]) as shared:
            jobs = [Job(part, part.n_images) for part in parts]
            return compute.reduce(title, leaf, jobs, combine, shared)


def _leaf(
    task: Task[T],
    scale: float,
    dtype: str,
    block_rows: int,
    n_threads: int,
    shared: Sequence[Array],
    data: Dataset,
) -> T:
    reader = Reader(data, Centering(shared[0], scale, dtype), block_rows)
    # Overflow shows in the sums, and the solver then starts again in float64.
    with np.errstate(over="ignore", invalid="ignore"), slabs.threads(n_threads):
        return task(reader, shared[1:])


def _multiply(
    kernel: type[Kernel], reader: Reader, operands: Sequence[Array], *, probe: bool
) -> Moments:
    n_rows, dtype = len(operands[0]), reader.centering.dtype
    n_values = len(reader.centering.origin) if probe else operands[0].shape[1]
    # Not `zeros`: its pages would fault twice, once for reading and once for writing.
    products = np.full((n_rows + N_PROBES * probe, n_values), 0, dtype, order=kernel.order)
    total = Moments(0.0, np.zeros(n_values), 0.0, products, products[:0].copy(), np.empty(0))
    for block in kernel.blocks(reader, operands, probe=probe):
        weights, codes, squares = block.weights, block.codes, block.squares
        if probe:
            left = (squares - np.vecdot(codes[:, :n_rows], codes[:, :n_rows])) * weights
            is_full = len(total.worst_residuals) == N_WORST_ROWS
            worst = np.flatnonzero(left > (total.worst_residuals.min() if is_full else -np.inf))
            worst = worst[worst_places(left[worst])]
            worst_rows = block.images.take(worst) * np.sqrt(weights[worst, None], dtype=dtype)
            total = _with_worst_rows(total, worst_rows, left[worst])
        for columns, product, sums in kernel.combinations(block):
            products[:, columns] += product
            total.sums[columns] += sums
        total = total._replace(
            weight=total.weight + weights.sum(), squares=total.squares + squares @ weights
        )
    return total


def worst_places(residuals: Array) -> Array:
    """The places of the N_WORST_ROWS largest, in order of place."""
    return np.sort(np.argsort(-residuals, kind="stable")[:N_WORST_ROWS])


def _with_worst_rows(moments: Moments, worst_rows: Array, worst_residuals: Array) -> Moments:
    """`moments` with the worst of its own worst rows and these."""
    if not len(worst_residuals):
        return moments
    both = np.concatenate([moments.worst_residuals, worst_residuals])
    worst, n_held = worst_places(both), len(moments.worst_residuals)
    rows = [moments.worst_rows[worst[worst < n_held]], worst_rows[worst[worst >= n_held] - n_held]]
    return moments._replace(worst_rows=np.concatenate(rows), worst_residuals=both[worst])


def _add(a: Moments, b: Moments, *, overwrite: bool) -> Moments:
    a = _with_worst_rows(a, b.worst_rows, b.worst_residuals)
    return a._replace(
        weight=a.weight + b.weight,
        sums=a.sums + b.sums,
        squares=a.squares + b.squares,
        products=np.add(a.products, b.products, out=a.products if overwrite else None),
    )


def _gram(kernel: type[Kernel], reader: Reader, operands: Sequence[Array]) -> Array:
    gram = np.zeros((len(operands[0]),) * 2)
    for block in kernel.blocks(reader, operands, probe=False):
        gram += weighted_gram(block.codes, block.weights)
    return gram


def weighted_gram(codes: Array, weights: Array) -> Array:
    """In the codes' precision, which leaves an entry right in proportion to its two columns."""
    scaled = codes * np.sqrt(weights).astype(codes.dtype)[:, None]
    gram: Array = scaled.T @ scaled
    return gram
