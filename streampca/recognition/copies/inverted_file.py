"""Finding the signatures with the nearest keys, under any turn, without comparing all pairs.

Each signature is filed in the lists of its few nearest centroids, turned to face each. Two that
are alike very probably share a list and face the same way in it, so only the members of a list
are compared, and under one turn. A small collection is one list, searched under all turns.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.recognition.copies.signatures import KEY_SIDE, keys, turned_each, turns_between, unit
from streampca.recognition.copies.views import N_TURNS
from streampca.runtime.compute import Compute

N_NEAREST = 6
_LEAST_SCORE = 0.5  # Keys that correlate less are no neighbours.
_MOST_EXACT = 3000  # Up to here, comparing all pairs costs no more than the lists do.
_N_FILINGS = 12  # The lists that each signature is in.
_MOST_CENTROIDS = 4096
_SAMPLE_ROWS = 16  # For each centroid, to place it.
_N_ROUNDS = 2  # Of k-means.
# A member meets only so many of those before it, so that a crowd costs linear time.
_WINDOW_ROWS = 8192
_TILE_ROWS = 128
_RUN_ROWS = 4096

# For each signature: its filings while they are sorted, and its nearest.
ROW_BYTES = _N_FILINGS * (2 + 1 + 8 + 4 + 1) + N_NEAREST * (4 + 1 + 4)
WORK_BYTES = 4 * _TILE_ROWS * max(N_TURNS * _MOST_CENTROIDS, _WINDOW_ROWS) * 2


class Entries(NamedTuple):
    """Rows of signatures in increasing order, each with the turn under which it is compared."""

    rows: Array
    turns: Array


class Nearest:
    """Each probe's best (n, N_NEAREST) `rows`, in no order. Unused places hold -1."""

    def __init__(self, n_probes: int) -> None:
        self.rows = np.full((n_probes, N_NEAREST), -1, np.int32)
        self.turns = np.zeros(self.rows.shape, np.uint8)  # They make the row look like the probe.
        self.scores = np.zeros(self.rows.shape, np.float32)

    def offer(self, probes: Array, rows: Array, turns: Array, scores: Array) -> None:
        """At most one for each probe. Other lists may have offered the same pair before."""
        held = self.scores[probes]
        is_same = (self.rows[probes] == rows[:, None]) & (self.turns[probes] == turns[:, None])
        better = (scores > held.min(axis=1)) & ~is_same.any(axis=1)
        places = probes[better], held[better].argmin(axis=1)
        self.rows[places], self.turns[places] = rows[better], turns[better]
        self.scores[places] = scores[better]


@dataclass(frozen=True)
class InvertedFile:
    signatures: Array
    centroids: Array | None  # (N_TURNS, n_lists, key length): each under every turn, undone.
    lists: list[Entries]

    @classmethod
    def of(cls, signatures: Array, rows: Array, compute: Compute) -> "InvertedFile":
        """Over those increasing `rows` of the signatures."""
        if len(rows) <= _MOST_EXACT:
            return cls(signatures, None, [Entries(rows, np.zeros(len(rows), np.uint8))])
        # This many balance the cost of filing with that of comparing within the lists.
        n_lists = min(int(_N_FILINGS * math.sqrt(len(rows)) / 4), _MOST_CENTROIDS)
        centroids = _k_means(signatures, rows, n_lists, compute)
        return cls(signatures, centroids, _filed(signatures, rows, centroids, _N_FILINGS, compute))

    def among_members(self, compute: Compute) -> Nearest:
        """Each member's nearest among the earlier ones.

        Were later ones allowed, a crowd could fall into cliques that know only each other.
        """
        probes = self._in_all_turns(self.lists[0].rows) if self.centroids is None else None
        meetings = probes or [(members, members) for members in self.lists]
        return self._search(self.signatures, meetings, compute, earlier=True)

    def near(self, queries: Array, compute: Compute) -> Nearest:
        """The nearest members to each of these signatures."""
        rows = np.arange(len(queries))
        if self.centroids is None:
            return self._search(queries, self._in_all_turns(rows), compute, earlier=False)
        probes = _filed(queries, rows, self.centroids, _N_FILINGS, compute)
        meetings = list(zip(probes, self.lists, strict=True))
        return self._search(queries, meetings, compute, earlier=False)

    def _in_all_turns(self, rows: Array) -> list[tuple[Entries, Entries]]:
        each = (Entries(rows, np.full(len(rows), turn, np.uint8)) for turn in range(N_TURNS))
        return [(probes, self.lists[0]) for probes in each]

    def _search(
        self,
        queries: Array,
        meetings: list[tuple[Entries, Entries]],
        compute: Compute,
        *,
        earlier: bool,
    ) -> Nearest:
        nearest = Nearest(len(queries))

        def compare(meeting: tuple[Entries, Entries]) -> list[tuple[Array, ...]]:
            probes, members = meeting
            own = keys(queries, *probes)
            theirs = own if members is probes else keys(self.signatures, *members)
            floors = np.maximum(nearest.scores[probes.rows].min(axis=1), _LEAST_SCORE)
            stops = members.rows.searchsorted(probes.rows) if earlier else None
            return [
                (
                    probes.rows[ours],
                    members.rows[others],
                    turns_between(probes.turns[ours], members.turns[others]),
                    scores,
                )
                for ours, others, scores in _best(own, theirs, floors, stops)
            ]

        for offers in compute.map(compare, list(_bounded(meetings, earlier))):
            for offer in offers:
                nearest.offer(*offer)
        return nearest


def _bounded(
    meetings: list[tuple[Entries, Entries]], earlier: bool
) -> Iterator[tuple[Entries, Entries]]:
    """The same, with long lists cut into pieces."""

    def cut(entries: Entries, start: int, stop: int) -> Entries:
        return Entries(entries.rows[max(start, 0) : stop], entries.turns[max(start, 0) : stop])

    for probes, members in meetings:
        if not (len(probes.rows) and len(members.rows)):
            continue
        if len(members.rows) <= _WINDOW_ROWS:
            yield probes, members
        elif earlier:
            for at in range(0, len(members.rows), _RUN_ROWS):
                stop = at + _RUN_ROWS
                yield cut(probes, at, stop), cut(members, stop - _WINDOW_ROWS, stop)
        else:
            for at in range(0, len(members.rows), _WINDOW_ROWS):
                yield probes, cut(members, at, at + _WINDOW_ROWS)


def _best(
    own: Array, theirs: Array, floors: Array, stops: Array | None
) -> Iterator[tuple[Array, Array, Array]]:
    """For each rank: the places in `own`, those in `theirs`, and their products above `floors`.

    Each of `own` meets only the places before its stop, and the `stops` rise by one at a time.
    """
    places = np.zeros((N_NEAREST, len(own)), np.intp)
    scores = np.zeros(places.shape, np.float32)
    for at in range(0, len(own), _TILE_ROWS):
        tile = slice(at, at + _TILE_ROWS)
        if stops is None:
            products = own[tile] @ theirs.T
        else:
            ends = stops[tile]
            products = own[tile] @ theirs[: ends[-1] + 1].T
            products[:, ends[0] :] *= np.arange(ends[0], products.shape[1]) < ends[:, None]
        active = np.arange(at, at + len(products))
        for rank in range(N_NEAREST):
            best, each = products.argmax(axis=1), np.arange(len(products))
            places[rank, active], scores[rank, active] = best, products[each, best]
            products[each, best] = 0
            above = scores[rank, active] > floors[active]
            if 2 * np.count_nonzero(above) < len(active):
                products, active = products[above], active[above]
            if not len(active):
                break
    for rank in range(N_NEAREST):
        if len(found := np.flatnonzero(scores[rank] > floors)):
            yield found, places[rank, found], scores[rank, found]


def _k_means(signatures: Array, rows: Array, n_lists: int, compute: Compute) -> Array:
    """Spherical k-means on a sample, in which each key joins under its best turn."""
    sample = np.random.default_rng(0).permutation(rows)[: n_lists * _SAMPLE_ROWS]
    means = keys(signatures, sample[:n_lists], np.zeros(n_lists, np.uint8))
    for _ in range(_N_ROUNDS):
        lists, turns = _nearest_centroids(signatures, sample, _undone(means), 1, compute)
        np.add.at(means, lists[:, 0], keys(signatures, sample, turns[:, 0]))
        unit(means)
    return _undone(means)


def _undone(means: Array) -> Array:
    """Such that a key's product with [turn, i] is that of the turned key with mean i."""
    squares = means.reshape(-1, KEY_SIDE, KEY_SIDE)
    inverses = turns_between(np.arange(N_TURNS), np.zeros(N_TURNS, np.uint8))
    stack = [turned_each(squares, np.full(len(means), turn)) for turn in inverses]
    return np.reshape(stack, (N_TURNS, *means.shape))


def _filed(
    signatures: Array, rows: Array, centroids: Array, count: int, compute: Compute
) -> list[Entries]:
    lists, turns = _nearest_centroids(signatures, rows, centroids, count, compute)
    order = np.argsort(lists, axis=None, kind="stable")
    edges = lists.ravel()[order].searchsorted(np.arange(1, centroids.shape[1], dtype=lists.dtype))
    return [
        Entries(rows[part // count].astype(np.int32), turns.ravel()[part])
        for part in np.split(order, edges)
    ]


def _nearest_centroids(
    signatures: Array, rows: Array, centroids: Array, count: int, compute: Compute
) -> tuple[Array, Array]:
    """(len(rows), count) twice: the numbers of the lists, and the turns that face them."""
    lists, turns = (np.empty((len(rows), count), dtype) for dtype in (np.uint16, np.uint8))
    columns = centroids.reshape(-1, centroids.shape[2]).T.copy()

    def place(at: int) -> None:
        tile = slice(at, at + _TILE_ROWS)
        own = keys(signatures, rows[tile], np.zeros(len(rows[tile]), np.uint8))
        products = (own @ columns).reshape(len(own), N_TURNS, -1)
        best = np.argpartition(products.max(axis=1), -count)[:, -count:]
        lists[tile] = best
        turns[tile] = products[np.arange(len(own))[:, None], :, best].argmax(axis=2)

    list(compute.map(place, range(0, len(rows), _TILE_ROWS)))
    return lists, turns
