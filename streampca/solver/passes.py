"""One read of a dataset: its scatter matrix times a few rows, with its exact sums."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streampca import scratch
from streampca.arrays import Array
from streampca.compute import Compute, Job
from streampca.datasets import Dataset, split
from streampca.linalg import tall
from streampca.linalg.blocks import Frame, centred_blocks, row_squares
from streampca.linalg.coarse import Coarse
from streampca.linalg.estimate import N_PROBES, probes
from streampca.solver.plan import N_SUSPECTS, Plan, n_tasks

T = TypeVar("T")


class Moments(NamedTuple):
    """Weighted sums over rows a, about the frame's origin. They add."""

    weight: float
    sums: Array  # Of a, in float64.
    squares: float  # Of |a|^2.
    products: Array  # Of (Q a) a, for each row of Q and then for each probe.
    suspects: Array  # The rows that Q explains worst, times the root of their weight.
    suspicions: Array  # What Q leaves of their squared lengths.


class Passes(NamedTuple):
    """Runs passes in one frame, by one plan."""

    frame: Frame
    plan: Plan
    compute: Compute

    def multiply(
        self, title: str, data: Dataset, rows: Array, coarse: Coarse | None = None, *, probe: bool
    ) -> Moments:
        """The moments for Q = `rows`, which are in the `coarse` space if that is given."""
        task = functools.partial(_multiply, probe=probe)
        return self.run(title, data, task, _add, [rows, *(coarse or ())])

    def gram(self, data: Dataset, rows: Array) -> Array:
        """The weighted sum of `outer(Q a, Q a)`: half the work of `multiply`."""
        return self.run("Measuring", data, _gram, np.add, [rows])

    def run(
        self,
        title: str,
        data: Dataset,
        task: Callable[[Any, Sequence[Array]], T],
        combine: Callable[[T, T], T],
        arrays: Sequence[Array],
    ) -> T:
        """Combine `task(blocks, arrays)` over the parts of `data`; see `centred_blocks`."""
        parts = split(data, min(n_tasks(data), self.plan.max_tasks))
        frame = self.frame
        leaf = functools.partial(_leaf, task, frame.scale, frame.dtype, self.plan.block_rows)
        compute = self.compute
        if len(parts) > 1:
            compute = replace(compute, workers=self.plan.workers)
        with scratch.shared([frame.origin, *arrays], data.store, compute) as shared:
            jobs = [Job(part, part.n_images) for part in parts]
            return compute.reduce(title, leaf, jobs, combine, shared)


def _leaf(
    task: Callable[[Any, Sequence[Array]], T],
    scale: float,
    dtype: str,
    block_rows: int,
    shared: Sequence[Array],
    data: Dataset,
) -> T:
    frame = Frame(shared[0], scale, dtype)
    # Overflow shows in the sums, and the solver then starts again in float64.
    with np.errstate(over="ignore", invalid="ignore"):
        return task(
            centred_blocks(data.stream(), frame, min(block_rows, data.n_images)), shared[1:]
        )


def _multiply(blocks: Any, arrays: Sequence[Array], *, probe: bool) -> Moments:
    rows, coarse = arrays[0], Coarse(*arrays[1:]) if arrays[1:] else None
    total: Moments | None = None
    for weights, block in blocks:
        small = block if coarse is None else coarse.shrink(block)
        # A sample stays in the coarse space. A full pass, which is probed, comes out of it.
        block = block if probe else small
        if total is None:
            signs = probes(block.shape[1])[: N_PROBES * probe].astype(block.dtype)
            products = np.zeros((len(rows) + len(signs), block.shape[1]), block.dtype)
            total = Moments(0.0, np.zeros(block.shape[1]), 0.0, products, block[:0], weights[:0])
        codes = np.ones((len(block), len(total.products) + 1), block.dtype)
        np.matmul(small, rows.T, out=codes[:, : len(rows)])
        np.matmul(block, signs.T, out=codes[:, len(rows) : -1])
        squares = row_squares(block) * weights
        if probe:
            left = squares - row_squares(codes[:, : len(rows)]) * weights
            total = _suspect(total, block, left, weights)
        codes *= weights[:, None].astype(block.dtype)
        for columns in tall.slabs(block.shape[1]):
            product = codes.T @ block[:, columns]
            total.products[:, columns] += product[:-1]
            total.sums[columns] += product[-1]
        total = total._replace(
            weight=total.weight + weights.sum(), squares=total.squares + squares.sum()
        )
    assert total is not None
    return total


def _suspect(moments: Moments, rows: Array, suspicions: Array, weights: Array) -> Moments:
    """`moments` with the worst of its own suspects and these."""
    n_held = len(moments.suspicions)
    both = np.concatenate([moments.suspicions, suspicions])
    worst = np.sort(np.argsort(-both, kind="stable")[:N_SUSPECTS])
    old, new = worst[worst < n_held], worst[worst >= n_held] - n_held
    if not len(new):
        return moments
    fresh = rows[new] * np.sqrt(weights[new, None]).astype(rows.dtype)
    suspects = np.concatenate([moments.suspects[old], fresh])
    return moments._replace(suspects=suspects, suspicions=both[worst])


def _add(a: Moments, b: Moments) -> Moments:
    a = _suspect(a, b.suspects, b.suspicions, np.ones(len(b.suspects)))
    return a._replace(
        weight=a.weight + b.weight,
        sums=a.sums + b.sums,
        squares=a.squares + b.squares,
        products=a.products + b.products,
    )


def _gram(blocks: Any, arrays: Sequence[Array]) -> Array:
    gram = np.zeros((len(arrays[0]),) * 2)
    for weights, block in blocks:
        gram += weighted_gram(block @ arrays[0].T, weights)
    return gram


def weighted_gram(codes: Array, weights: Array) -> Array:
    scaled = codes * np.sqrt(weights)[:, None]
    gram: Array = scaled.T @ scaled
    return gram
