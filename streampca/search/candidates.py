"""Which stored images a batch of queries has to be measured against."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.search.kdtree import FAR, Boxes, Leaves
from streampca.search.points import BASE, REST, QueryPoints, weights
from streampca.search.top_k import true_cells

_TILE_VALUES = 1 << 17
_SAMPLE_ROWS = 1024


class Pairs(NamedTuple):
    """Query numbers, and places among the flattened leaves."""

    queries: Array
    places: Array


class Work(NamedTuple):
    """What it takes to apply the bound."""

    n_leaves: int  # That some query visits.
    n_values: int  # In those leaves.
    n_products: int  # Of two values.
    n_pairs: float  # That pass, as estimated from a sample.


def heaviest(queries: Array, n_queries: int, n_pairs: int) -> Array:
    """The queries with most pairs, without which no more than `n_pairs` are left."""
    counts = np.bincount(queries, minlength=n_queries)
    order = np.argsort(counts)
    dropped: Array = order[np.cumsum(counts[order]) > n_pairs]
    return dropped


def joined(pieces: list[Pairs]) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*pieces, strict=True)))


def without(pairs: Pairs, known: Pairs, n_places: int) -> Pairs:
    """Those not `known`. Only the few whose place is in a known pair need be looked up."""
    keys, seen = (one.queries.astype(np.int64) * n_places + one.places for one in (pairs, known))
    is_seen = np.zeros(n_places, bool)
    is_seen[known.places] = True
    doubtful = np.flatnonzero(is_seen[pairs.places])
    seen.sort()
    fresh = np.ones(len(keys), bool)
    fresh[doubtful] = seen.take(seen.searchsorted(keys[doubtful]), mode="clip") != keys[doubtful]
    return Pairs(pairs.queries[fresh], pairs.places[fresh])


class Candidates:
    """A batch of query points against one set of leaves."""

    def __init__(self, asked: QueryPoints, leaves: Leaves) -> None:
        points, self._shared = asked
        self._points, self._leaves = points, leaves
        self._weights = weights(points)
        if leaves.boxes is None:
            self._box_bounds = np.full((1, len(points)), -np.inf, np.float32)
        else:
            self._own = Boxes.of_points(points)
            self._box_bounds = leaves.boxes.bounds(self._own)

    def seeds(self, limits: Array, count: int, n_leaves: int) -> Pairs:
        """For each query, the `count` images in its nearest leaves likeliest to lower its limit."""
        queries = np.flatnonzero((self._box_bounds <= limits).any(axis=0))
        if not len(queries):
            return Pairs(queries, queries)
        leaves, leaf_rows = self._leaves, self._leaves.positions.shape[1]
        chosen = self._nearest_leaves(queries, max(n_leaves, 2 * count // leaf_rows + 2))
        # A guess at the distance, not a bound: only the shared parts of the residuals line up.
        guessing = self._weights[queries]
        guessing[:, REST] = -2 * self._shared[queries]
        guesses = np.empty((*chosen.shape, leaf_rows), np.float32)
        order = np.argsort(chosen, axis=None)
        for cells in np.split(order, np.flatnonzero(np.diff(chosen.flat[order])) + 1):
            askers, ranks = np.divmod(cells, chosen.shape[1])
            guesses[askers, ranks] = guessing[askers] @ leaves.points[chosen.flat[cells[0]]].T
        guesses = guesses.reshape(len(queries), -1)
        count = min(count, guesses.shape[1])
        likeliest = np.argpartition(guesses, count - 1)[:, :count]
        room = self._room(limits, queries)
        askers, ranks = true_cells(np.take_along_axis(guesses, likeliest, axis=1) <= room[:, None])
        ranks, rows = np.divmod(likeliest[askers, ranks], leaf_rows)
        return Pairs(queries[askers], chosen[askers, ranks] * leaf_rows + rows)

    def _nearest_leaves(self, queries: Array, count: int) -> Array:
        boxes = self._leaves.boxes
        if boxes is None:
            return np.zeros((len(queries), 1), np.intp)
        # Many boxes may hold a query; the distance to their centres tells them apart.
        centres = (boxes.low + boxes.high) / 2
        apart = (centres**2).sum(axis=0) / 8 - self._own.low[:, queries].T @ (centres / 4)
        apart += self._box_bounds[:, queries].T
        count = min(count, apart.shape[1])
        return np.argpartition(apart, count - 1)[:, :count]

    def work(self, limits: Array) -> Work:
        """What `within` would do for these limits."""
        points, visits = self._leaves.points, self._box_bounds <= limits
        n_leaves = int(visits.any(axis=1).sum())
        stored = points.reshape(-1, points.shape[2])
        # An odd stride does not keep to the same places in the leaves.
        sample = stored[:: len(stored) // min(_SAMPLE_ROWS, 8 * _TILE_VALUES // len(limits)) | 1]
        n_near = np.count_nonzero(sample @ self._weights.T <= self._room(limits, slice(None)))
        n_values, n_pairs = points[0].size, float(n_near) * len(stored) / len(sample)
        return Work(n_leaves, n_leaves * n_values, int(visits.sum()) * n_values, n_pairs)

    def _room(self, limits: Array, queries: Array | slice) -> Array:
        """The most that a point's product with each query's weights may be."""
        room: Array = np.minimum(limits[queries] - self._points[queries, BASE], FAR)
        return room

    def within(self, limits: Array, n_pairs: int) -> tuple[Pairs, Array]:
        """Every pair whose bound is within its query's limit, given in the points' units.

        Where that would be more than `n_pairs`, the queries with most are returned apart instead.
        """
        limits = limits.copy()
        held, n_held = [Pairs(np.empty(0, np.int32), np.empty(0, np.int32))], 0
        for pairs in self.tiles(limits):
            held.append(pairs)
            n_held += len(pairs.queries)
            if n_held > n_pairs:
                queries, places = joined(held)
                limits[heaviest(queries, len(limits), n_pairs // 2)] = np.nan
                kept = ~np.isnan(limits)[queries]
                held, n_held = [Pairs(queries[kept], places[kept])], int(kept.sum())
        return joined(held), np.flatnonzero(np.isnan(limits))

    def tiles(self, limits: Array) -> Iterator[Pairs]:
        """The pairs within `limits`, a few at a time. The caller may lower `limits` meanwhile."""
        leaves = self._leaves
        leaf_rows = leaves.positions.shape[1]
        for leaf in np.flatnonzero((self._box_bounds <= limits).any(axis=1)).tolist():
            askers = np.flatnonzero(self._box_bounds[leaf] <= limits).astype(np.int32)
            own = self._weights[askers].T
            step = _TILE_VALUES // max(1, len(askers)) + 1
            for first in range(0, leaf_rows, step):
                room = self._room(limits, askers)
                bounds = leaves.points[leaf, first : first + step] @ own
                rows, columns = true_cells(bounds <= room.astype(np.float32))
                if len(rows):
                    yield Pairs(askers[columns], (rows + leaf * leaf_rows + first).astype(np.int32))
