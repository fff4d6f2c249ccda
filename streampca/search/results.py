"""`match`: from query images to the names of their nearest stored images."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from streampca.arrays import Array
from streampca.io.records import Record
from streampca.runtime.compute import Compute
from streampca.search.engine import Searcher
from streampca.search.options import EVERY_IMAGE, Question, Selection
from streampca.search.rms import n_compared, rms
from streampca.search.selection import check_named, same_image_test, selected
from streampca.search.top_k import NOWHERE
from streampca.sources import Batch, Queries
from streampca.store import Snapshot

_ROUNDING = 1e-12  # Covers that of squaring an RMS difference.
TABLE_COLUMNS = {
    "query": str,
    "rank": int,
    "name": str,
    "label": str,
    "distance": float,
    "rms": float,
}


@dataclass(frozen=True)
class Match(Record):
    """Under SSD, `rms` is the distance as the difference of one value."""

    name: str
    label: str | None
    distance: float
    position: int
    rms: float | None = None

    python_only = ("position",)
    optional = ("rms",)

    @property
    def shown(self) -> float:
        """The distance as people see it, and as `within` takes it."""
        return self.distance if self.rms is None else self.rms


@dataclass(frozen=True)
class Matches(Record):
    """One query's matches, nearest first. In the subspace, the model version that answered."""

    query: str
    matches: list[Match]
    model_version: int | None = None

    optional = ("model_version",)

    def table_rows(self) -> list[tuple[object, ...]]:
        """A query with no match keeps one row, which is otherwise empty."""
        rows: list[tuple[object, ...]] = [
            (self.query, rank, one.name, one.label, one.distance, one.rms)
            for rank, one in enumerate(self.matches, 1)
        ]
        return rows or [(self.query, None, None, None, None, None)]


def match(
    snapshot: Snapshot,
    queries: Queries,
    compute: Compute,
    question: Question,
    selection: Selection = EVERY_IMAGE,
) -> Iterator[Matches]:
    """The nearest stored images to each query, in input order. Ties go to the earlier image.

    Outside the subspace, the result is that of comparing every selected image in float64.
    """
    batches = match_batches(snapshot, queries, compute, question, selection)
    return (matches for _, results in batches for matches in results)


def match_batches(
    snapshot: Snapshot, queries: Queries, compute: Compute, question: Question, selection: Selection
) -> Iterator[tuple[Batch, list[Matches]]]:
    """As `match`, with each batch of queries beside its results. Bad options raise at once."""
    matcher = _Matcher(selected(snapshot, selection), compute, question, selection)
    index = snapshot.commit.index
    version = index.version if index and question.space == "subspace" else None

    def answer(batch: Batch) -> list[Matches]:
        found = matcher.matches(batch)
        return [Matches(name, own, version) for name, own in zip(batch.names, found, strict=True)]

    return ((batch, answer(batch)) for batch in queries.batches(matcher.n_queries))


class _Matcher:
    """Searches a view, and applies the filters that depend on the query."""

    def __init__(
        self, view: Snapshot, compute: Compute, question: Question, selection: Selection
    ) -> None:
        self._view, self._n = view, question.n
        self._n_values = n_compared(view, question.space) if question.metric == "ssd" else None
        self._within = limit = math.inf if selection.within is None else selection.within
        if self._n_values:
            limit *= limit * self._n_values * (1 + _ROUNDING)
        self._is_own = same_image_test() if selection.others else None
        self._searcher = cache(
            lambda n: Searcher(view, compute, replace(question, n=n, limit=limit))
        )
        self.n_queries: int = self._searcher(self._n + selection.others).plan.n_queries

    def matches(self, batch: Batch) -> list[list[Match]]:
        if self._is_own is None:
            return self._nearest(batch.raw, self._n)
        for name in batch.names:
            check_named(name)
        found = self._nearest(batch.raw, self._n + 1)
        return list(map(self._others, batch.names, batch.raw, found))

    def _others(self, name: str, row: Array, nearest: list[Match]) -> list[Match]:
        """Links may have put one file in the store under several names. Each takes a place."""
        assert self._is_own is not None
        n_asked = self._n + 1
        while True:
            others = [one for one in nearest if not self._is_own(name, one.name)]
            if len(others) >= self._n or len(nearest) < n_asked:
                return others[: self._n]
            n_asked *= 2
            (nearest,) = self._nearest(row[None], n_asked)

    def _nearest(self, rows: Array, n: int) -> list[list[Match]]:
        positions, distances = self._searcher(n).search(rows)
        is_found, n_values = positions != NOWHERE, self._n_values
        askers, positions = np.nonzero(is_found)[0].tolist(), positions[is_found]
        images = self._view.describe(positions)
        found: list[list[Match]] = [[] for _ in rows]
        for asker, image, distance, position in zip(
            askers, images, distances[is_found].tolist(), positions.tolist(), strict=True
        ):
            one = Match(*image, distance, position, rms(distance, n_values) if n_values else None)
            if not one.shown > self._within:
                found[asker].append(one)
        return found
