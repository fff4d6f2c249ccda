"""One read of a dataset: its scatter matrix times a few rows, with its exact sums."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from streampca.arrays import Array
from streampca.pca.datasets import Dataset, split
from streampca.pca.linalg.blocks import Centering
from streampca.pca.linalg.dct import DCT
from streampca.pca.linalg.estimate import N_PROBES
from streampca.pca.linalg.quantize import Quantized
from streampca.pca.solver.plan import N_WORST_ROWS, Plan, can_round, n_tasks
from streampca.pca.solver.reader import Reader
from streampca.runtime.compute import Compute
from streampca.runtime.reduction import Job

T = TypeVar("T")
Task = Callable[[Reader, Sequence[Array]], T]


class Moments(NamedTuple):
    """Weighted sums over rows a, about the frame's origin. They add."""

    weight: float
    sums: Array  # Of a, in float64.
    squares: float  # Of |a|^2.
    products: Array  # Of (Q a) a, for each row of Q and then for each probe.
    worst_rows: Array  # The rows that Q explains worst, times the root of their weight.
    worst_residuals: Array  # What Q leaves of their squared lengths.


class Passes(NamedTuple):
    """Runs passes in one frame, by one plan."""

    centering: Centering
    plan: Plan
    compute: Compute
    quantized: bool = False  # Whether products may be as rough as 8-bit digits make them.

    def multiply(
        self, title: str, data: Dataset, rows: Array, dct: DCT | None = None, *, probe: bool
    ) -> Moments:
        """The moments for Q = `rows`, which are in the `dct` space if that is given.

        A pass that rounds takes each of them to one digit.
        """
        rounded = dct is None and self.quantized and can_round(data)
        task = functools.partial(_multiply, probe=probe, rounded=rounded)
        arrays = Quantized.of(rows) if rounded else [rows, *(dct or ())]
        add: Callable[[Moments, Moments], Moments] = functools.partial(
            _add, overwrite=self.compute.is_local
        )
        # In the coarse space a task's result is small, so fewer images repay it.
        n_parts = n_tasks(data, 128) if dct and not probe else None
        return self.run(title, data, task, add, arrays, n_parts, rounded=rounded)

    def gram(self, data: Dataset, rows: Array) -> Array:
        """The weighted sum of `outer(Q a, Q a)`: half the work of `multiply`."""
        return self.run("Measuring", data, _gram, np.add, [rows])

    def run(
        self,
        title: str,
        data: Dataset,
        task: Task[T],
        combine: Callable[[T, T], T],
        arrays: Sequence[Array],
        n_parts: int | None = None,
        *,
        rounded: bool = False,
    ) -> T:
        """Combine `task(reader, arrays)` over the parts of `data`."""
        parts = split(data, min(n_parts or n_tasks(data), self.plan.max_tasks))
        centering = self.centering
        block_rows = self.plan.rounded_rows if rounded else self.plan.block_rows
        leaf = functools.partial(_leaf, task, centering.scale, centering.dtype, block_rows)
        compute = self.compute
        if self.quantized:
            # BLAS's threads change the last bits, and later rounding would magnify that.
            compute = replace(compute, workers=min(self.plan.workers, len(parts)))
        elif len(parts) > 1:
            compute = replace(compute, workers=self.plan.workers)
        with compute.broadcast([centering.origin, *arrays]) as shared:
            jobs = [Job(part, part.n_images) for part in parts]
            return compute.reduce(title, leaf, jobs, combine, shared)


def _leaf(
    task: Task[T], scale: float, dtype: str, block_rows: int, shared: Sequence[Array], data: Dataset
) -> T:
    reader = Reader(data, Centering(shared[0], scale, dtype), block_rows)
    # Overflow shows in the sums, and the solver then starts again in float64.
    with np.errstate(over="ignore", invalid="ignore"):
        return task(reader, shared[1:])


def _multiply(reader: Reader, arrays: Sequence[Array], *, probe: bool, rounded: bool) -> Moments:
    (n_rows, n_values), dtype = arrays[0].shape, reader.centering.dtype
    if rounded:
        blocks = reader.rounded(Quantized(*arrays), probe=probe)
    elif (dct := DCT(*arrays[1:]) if arrays[1:] else None) and not probe:
        blocks = reader.shrunk(arrays[0], dct)
    else:
        blocks = reader.projected(arrays[0], dct, probe=probe)
    if probe:  # A sample stays in the coarse space. A full pass, which is probed, comes out of it.
        n_values = len(reader.centering.origin)
    # Not `zeros`: its pages would fault twice, once for reading and once for writing.
    products = np.full((n_rows + N_PROBES * probe, n_values), 0, dtype, order="F")
    total = Moments(0.0, np.zeros(n_values), 0.0, products, products[:0].copy(), np.empty(0))
    for block in blocks:
        weights, codes, squares = block.weights, block.codes, block.squares
        if probe:
            left = (squares - np.vecdot(codes[:, :n_rows], codes[:, :n_rows])) * weights
            is_full = len(total.worst_residuals) == N_WORST_ROWS
            worst = np.flatnonzero(left > (total.worst_residuals.min() if is_full else -np.inf))
            worst = np.sort(worst[np.argsort(-left[worst], kind="stable")[:N_WORST_ROWS]])
            worst_rows = block.images.take(worst) * np.sqrt(weights[worst, None], dtype=dtype)
            total = _with_worst_rows(total, worst_rows, left[worst])
        for columns, product, sums in block.combinations():
            products[:, columns] += product
            total.sums[columns] += sums
        total = total._replace(
            weight=total.weight + weights.sum(), squares=total.squares + squares @ weights
        )
    return total


def _with_worst_rows(moments: Moments, worst_rows: Array, worst_residuals: Array) -> Moments:
    """`moments` with the worst of its own suspects and these."""
    if not len(worst_residuals):
        return moments
    both, n_held = (
        np.concatenate([moments.worst_residuals, worst_residuals]),
        len(moments.worst_residuals),
    )
    worst = np.sort(np.argsort(-both, kind="stable")[:N_WORST_ROWS])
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


def _gram(reader: Reader, arrays: Sequence[Array]) -> Array:
    gram = np.zeros((len(arrays[0]),) * 2)
    for block in reader.projected(arrays[0], None, probe=False):
        gram += weighted_gram(block.codes, block.weights)
    return gram


def weighted_gram(codes: Array, weights: Array) -> Array:
    scaled = codes * np.sqrt(weights)[:, None]
    gram: Array = scaled.T @ scaled
    return gram
