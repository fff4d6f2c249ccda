"""Searching short float rows by bounds from their whole vectors, where the codes rule out few."""

import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.runtime.compute import Compute
from streampca.search.candidates import heaviest
from streampca.search.reranking import Reranker
from streampca.search.rounded_parts import Part, Piece
from streampca.search.rounding import Bounded, Bounds, Frame
from streampca.search.top_k import Found, TopK

_TABLE_VALUES = 1 << 19  # Calibrated on Zen 5. Smaller tables leave threads waiting for the GIL.
_REMOTE_SHARES = 3  # A stream from an object store holds as much as this many threads are allowed.
_NO_PAIRS = Bounded(np.empty(0, np.intp), np.empty(0, np.int64), np.empty(0), np.empty(0))


class _Screened(NamedTuple):
    part: Part
    pairs: Bounded  # Their rows are positions.
    scanning: Array  # The queries that let too many through, whose pairs are left out.


def _joined(pieces: Iterable[Bounded]) -> Bounded:
    return Bounded(*map(np.concatenate, zip(_NO_PAIRS, *pieces, strict=True)))


def _chosen(pairs: Bounded, which: Array) -> Bounded:
    return Bounded(*(column[which] for column in pairs))


class Screen:
    """Gives the reranker only the pairs whose lower bounds are within the n-th upper bound."""

    def __init__(self, frame: Frame, rows: Array, reranker: Reranker) -> None:
        self._reranker, self._top_k = reranker, reranker.top_k
        self._frame, self._rows = frame, rows
        self._uppers, self._lock = TopK(len(rows), self._top_k.n), threading.Lock()
        # Half of the pairs wait to be measured. The rest are with the tasks that run or are done.
        self._most_waiting = reranker.plan.n_pairs // 2
        self._most_in_task = self._most_waiting // (2 * reranker.plan.n_threads + 1)

    def search(self, parts: Sequence[Part]) -> None:
        bounds = {
            quantize: Bounds(self._frame, self._frame.rounded(self._rows, quantize=quantize))
            for quantize in {part.is_quantized for part in parts}
        }
        n_threads = self._reranker.plan.n_threads
        if self._reranker.snapshot.store.storage.remote and any(p.needs_reading for p in parts):
            n_threads = max(1, n_threads // _REMOTE_SHARES)
        tasks = Compute(workers=n_threads)
        waiting: list[Bounded] = []
        n_waiting = 0
        screened = tasks.map(lambda part: self._screen(part, bounds[part.is_quantized]), parts)
        for part, pairs, scanning in screened:
            if len(scanning):
                self._reranker.scan(part.start, part.stop, scanning)
            waiting.append(pairs)
            n_waiting += len(pairs.queries)
            if n_waiting > self._most_waiting:
                self._measure(_joined(waiting))
                waiting, n_waiting = [], 0
        self._measure(_joined(waiting))

    def _limits(self) -> Array:
        limits: Array = np.minimum(self._top_k.limits, self._uppers.limits)
        return limits

    def _tighten(self, pairs: Bounded) -> Bounded:
        """Lower the limits by the pairs' upper bounds, and keep the pairs that are still within."""
        with self._lock:
            self._uppers.add(Found(pairs.queries, pairs.rows, pairs.upper))
        return self._within(pairs)

    def _within(self, pairs: Bounded) -> Bounded:
        return _chosen(pairs, ~(pairs.lower > self._limits()[pairs.queries]))

    def _screen(self, part: Part, bounds: Bounds) -> _Screened:
        is_scanning = np.zeros(len(self._rows), bool)
        kept, fresh = _NO_PAIRS, list[Bounded]()
        for piece in part.pieces(_TABLE_VALUES // len(self._rows)):
            fresh.append(self._near(part, piece, bounds, is_scanning))
            # Lowering the limits sorts all of them, so it waits for about as many pairs.
            if sum(len(one.rows) for one in fresh) > min(
                self._uppers.distances.size, self._most_in_task
            ):
                kept, fresh = _joined([self._within(kept), self._tighten(_joined(fresh))]), []
                kept = _chosen(kept, self._affordable(kept.queries, is_scanning))
            if is_scanning.all():
                break
        if any(len(one.rows) for one in fresh):
            kept = _joined([kept, self._tighten(_joined(fresh))])
        return _Screened(part, kept, np.flatnonzero(is_scanning))

    def _affordable(self, queries: Array, is_scanning: Array) -> Array:
        """Which pairs to keep. If there are too many, the queries with most turn to scanning."""
        if len(queries) > self._most_in_task:
            is_scanning[heaviest(queries, len(is_scanning), self._most_in_task // 2)] = True
        return ~is_scanning[queries]

    def _near(self, part: Part, piece: Piece, bounds: Bounds, is_scanning: Array) -> Bounded:
        (offsets, stored), n = piece, self._top_k.n
        dots, limits = bounds.dots(stored.values), self._limits()

        def bounded(rows: Array, queries: Array) -> Bounded:
            positions = np.add(offsets[rows], part.start, dtype=np.int64)
            return bounds.pairs(stored, dots, rows, queries)._replace(rows=positions)

        if len(dots) > n and len(askers := np.flatnonzero(np.isinf(limits) & ~is_scanning)):
            likeliest = bounds.likeliest(stored, dots, askers, n)  # They give the first limits.
            self._tighten(bounded(likeliest.ravel(), askers.repeat(n)))
            limits = self._limits()
        rows, queries = bounds.near(stored, dots, limits)
        if not len(rows):
            return _NO_PAIRS
        wanted = self._affordable(queries, is_scanning)
        return bounded(rows[wanted], queries[wanted])

    def _measure(self, pairs: Bounded) -> None:
        """First the pairs that set the limits. Their true distances rule out half of the rest."""
        pairs = self._within(pairs)
        is_first = pairs.upper <= self._limits()[pairs.queries]
        self._reranker.pairs(pairs.queries[is_first], pairs.rows[is_first])
        rest = self._within(_chosen(pairs, ~is_first))
        self._reranker.pairs(rest.queries, rest.rows)
