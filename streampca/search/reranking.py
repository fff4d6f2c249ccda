"""Reading stored pixels and measuring them, in the order in which they lie."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.runtime.compute import Compute
from streampca.search.metrics import Metric
from streampca.search.plan import Plan
from streampca.search.top_k import Found, TopK, distinct, true_cells
from streampca.store import Snapshot, vectors

# Past this share of a block's rows, measuring a query against all of them is cheaper.
_DENSE_SHARE = 1 / 10
_TABLE_QUERIES = 48
_NONE = np.empty(0, np.int64)


class _Block(NamedTuple):
    positions: Array  # Sorted.
    queries: Array  # With `places` in `positions`, the pairs to measure.
    places: Array
    scanning: Array  # The queries to measure against every row.


@dataclass(frozen=True)
class Reranker:
    """Adds to `top_k` what it measures."""

    snapshot: Snapshot
    metric: Metric
    top_k: TopK
    plan: Plan

    def pairs(self, queries: Array, positions: Array) -> None:
        self._run(distinct(positions), queries, positions, _NONE)

    def scan(
        self, start: int, stop: int, scanning: Array, pairs: tuple[Array, Array] = (_NONE, _NONE)
    ) -> None:
        """Measure `scanning` against every live image in a range, and `pairs` in the same read."""
        self._run(np.flatnonzero(self.snapshot.live(start, stop)) + start, *pairs, scanning)

    def _run(self, wanted: Array, queries: Array, positions: Array, scanning: Array) -> None:
        order = np.argsort(positions)
        queries, positions = queries[order], positions[order]

        def blocks() -> Iterator[_Block]:
            for first in range(0, len(wanted), self.plan.block_rows):
                run = wanted[first : first + self.plan.block_rows]
                inside = slice(*np.searchsorted(positions, [run[0], run[-1] + 1]))
                places = np.searchsorted(run, positions[inside])
                yield _Block(run, queries[inside], places, scanning)

        is_worth_threads = len(wanted) > 2 * self.plan.block_rows
        apply = Compute(workers=self.plan.n_threads).map if is_worth_threads else map
        for found in apply(self._measure, blocks()):
            self.top_k.add(found)

    def _measure(self, block: _Block) -> Found:
        rows = vectors.take(self.snapshot, block.positions)
        queries, places, limits = block.queries, block.places, self.top_k.limits
        dense = np.bincount(queries, minlength=len(limits)) > max(16, _DENSE_SHARE * len(rows))
        if dense.sum() < 4:
            dense[:] = False
        dense[block.scanning] = True
        if dense.any():
            sparse = ~dense[queries]
            screened = self._screen(np.flatnonzero(dense), rows, limits)
            queries, places = map(
                np.concatenate, zip((queries[sparse], places[sparse]), *screened, strict=True)
            )
        return Found(queries, block.positions[places], self.metric.pairs(queries, rows, places))

    def _screen(self, dense: Array, rows: Array, limits: Array) -> Iterator[tuple[Array, Array]]:
        """The pairs of `dense` queries and rows that may be among the nearest."""
        n, n_rows = self.top_k.n, self.metric.table_rows
        n_queries = min(_TABLE_QUERIES, n_rows)
        for top in range(0, len(rows), n_rows):
            table = self.metric.table(rows[top : top + n_rows])
            for first in range(0, len(dense), n_queries):
                queries = dense[first : first + n_queries]
                distances, margins = table(queries)
                near = ~(distances > limits[queries, None] + margins)
                if np.count_nonzero(near) > 2 * n * len(queries):
                    nth = np.partition(distances, n - 1, axis=1)[:, n - 1 : n]
                    near &= ~(distances > nth + 2 * margins)
                askers, places = true_cells(near)
                yield queries[askers], top + places
