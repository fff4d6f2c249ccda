"""Finding the signatures with the nearest keys, under any turn, without comparing all pairs.

Each signature is filed in the lists of its few nearest centroids, turned to face each. Two that
are alike very probably share a list and face the same way in it, so only the members of a list
are compared, and under one turn. A small collection is one list, searched under all turns.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.recognition.copies.centroids import Centroids
from streampca.recognition.copies.likeness import keys, turns_between
from streampca.recognition.copies.nearest import TILE_ROWS, Nearest, best_products
from streampca.recognition.copies.views import N_TURNS
from streampca.runtime.compute import Compute

_MOST_EXACT = 3000  # Up to here, comparing all pairs costs about as much as the lists do.
_N_FILINGS = 12  # The lists that each signature is in.
# These two bound the comparisons for each signature, however many there are and however alike.
_MOST_CENTROIDS = 3072
_WINDOW_ROWS = 8192  # A member meets no more than this many of those before it.
_RUN_ROWS = _WINDOW_ROWS // 2

# Sorting the filings takes 20 bytes for each at its peak, and leaves 5.
LIST_BYTES, FILING_BYTES = 5 * _N_FILINGS, 20 * _N_FILINGS
WORK_BYTES = 3 * 4 * TILE_ROWS * N_TURNS * _MOST_CENTROIDS  # For each thread.


class Entries(NamedTuple):
    """Rows of signatures in increasing order, each with the turn under which it is compared."""

    rows: Array
    turns: Array


Meeting = tuple[Entries, Entries]  # Probes, and the members that they are compared with.


@dataclass(frozen=True)
class InvertedFile:
    signatures: Array
    centroids: Centroids | None  # None where there is one list.
    lists: list[Entries]

    @classmethod
    def of(cls, signatures: Array, rows: Array, compute: Compute) -> "InvertedFile":
        """Over those increasing `rows` of the signatures."""
        if len(rows) <= _MOST_EXACT:
            return cls(signatures, None, [_facing(rows, 0)])
        # This many balance the cost of filing with that of comparing within the lists.
        n_lists = min(int(_N_FILINGS * math.sqrt(len(rows)) / 4), _MOST_CENTROIDS)
        centroids = Centroids.fit(signatures, rows, n_lists, compute)
        return cls(signatures, centroids, _filed(signatures, rows, centroids, compute))

    def among_members(self, compute: Compute) -> Nearest:
        """Each member's nearest among the earlier ones.

        Were later ones allowed, a crowd could fall into cliques that know only each other.
        """
        if self.centroids is None:
            meetings = _in_all_turns(self.lists[0].rows, self.lists[0])
        else:
            # A crowd may have all its lists to itself. It meets others through their first members.
            firsts = np.unique(np.concatenate([members.rows[:1] for members in self.lists]))
            meetings = [(members, members) for members in self.lists]
            meetings += _in_all_turns(firsts, _facing(firsts, 0))
        return self._search(self.signatures, meetings, compute, earlier=True)

    def near(self, queries: Array, compute: Compute) -> Nearest:
        """The nearest members to each of these signatures."""
        rows = np.arange(len(queries))
        if self.centroids is None:
            meetings = _in_all_turns(rows, self.lists[0])
        else:
            probes = _filed(queries, rows, self.centroids, compute)
            meetings = list(zip(probes, self.lists, strict=True))
        return self._search(queries, meetings, compute, earlier=False)

    def _search(
        self, queries: Array, meetings: list[Meeting], compute: Compute, *, earlier: bool
    ) -> Nearest:
        nearest = Nearest(len(queries))

        def compare(meeting: Meeting) -> list[tuple[Array, ...]]:
            probes, members = meeting
            own = keys(queries, *probes)
            theirs = own if members is probes else keys(self.signatures, *members)
            floors = nearest.floors[probes.rows]
            stops = members.rows.searchsorted(probes.rows) if earlier else None
            return [
                (
                    probes.rows[ours],
                    members.rows[others],
                    turns_between(probes.turns[ours], members.turns[others]),
                    scores,
                )
                for ours, others, scores in best_products(own, theirs, floors, stops)
            ]

        for offers in compute.map(compare, list(_bounded(meetings, earlier))):
            for offer in offers:
                nearest.offer(*offer)
        return nearest


def _facing(rows: Array, turn: int) -> Entries:
    return Entries(rows, np.full(len(rows), turn, np.uint8))


def _in_all_turns(rows: Array, members: Entries) -> list[Meeting]:
    return [(_facing(rows, turn), members) for turn in range(N_TURNS)]


def _bounded(meetings: list[Meeting], earlier: bool) -> Iterator[Meeting]:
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


def _filed(signatures: Array, rows: Array, centroids: Centroids, compute: Compute) -> list[Entries]:
    """Those rows, in a list for each centroid."""
    numbers, turns = centroids.nearest(signatures, rows, _N_FILINGS, compute)
    order = np.argsort(numbers, axis=None, kind="stable")
    edges = numbers.ravel()[order].searchsorted(np.arange(1, centroids.count, dtype=numbers.dtype))
    return [
        Entries(rows[part // _N_FILINGS].astype(np.int32), turns.ravel()[part])
        for part in np.split(order, edges)
    ]
