"""Sharing out the alignment and confirmation of pairs among the workers, inside the budget."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import compress, filterfalse
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streampca.arrays import Array
from streampca.recognition.copies import crowds, measurements, pair_tasks
from streampca.recognition.copies.candidates import Pairs
from streampca.recognition.copies.confirmation import Verdict
from streampca.recognition.copies.groups import Pair
from streampca.recognition.copies.keepers import Facts, Holder, Standing, plain_facts
from streampca.recognition.copies.origins import Origins
from streampca.recognition.copies.pair_tasks import Aligned, Query, Run, Seen
from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute
from streampca.store import Snapshot

T = TypeVar("T")

_ALIGNED_AT_ONCE, _CONFIRMED_AT_ONCE = 512, 32
_ROWS_BYTES = 4 * MB  # For one side of a task's pairs, unless a single image is larger.
_ALIGNING_BYTES, _LEAST_CONFIRMING_BYTES = 40 * MB, 32 * MB
_VALUE_BYTES = 24  # For each value of those rows: the copies of both sides, and their float forms.
_FACTS_BYTES, _PAIR_BYTES = 1200, 100  # Held here for an image that aligns, and for any pair.
# Confirming holds the GIL for much of the time. So many pairs repay the start of processes.
_PAIRS_FOR_PROCESSES, _PROCESS_BYTES = 256, 80 * MB


class Match(NamedTuple):
    similarity: float
    is_confirmed: bool


SAME = Match(1.0, True)


class Comparer:
    """Each method gives the pairs that align and are not refuted. `facts` then has their images."""

    def __init__(self, snapshot: Snapshot, compute: Compute) -> None:
        self._snapshot, self._compute = snapshot, compute
        self._most_pairs = max(1, _ROWS_BYTES // snapshot.recipe.row_bytes // 4)
        self._confirming_bytes = _LEAST_CONFIRMING_BYTES
        self._origins = Origins(snapshot, compute.local)
        self._refused: list[Pair] = []  # Though their stored pixels are very alike.
        self.facts: dict[int, Facts] = {}

    def __call__(self, pairs: Sequence[Pair]) -> dict[Pair, Match]:
        return self._compare(np.array(pairs, np.int64).reshape(-1, 2), None, {})

    def proposed(self, pairs: Pairs) -> dict[Pair, Match]:
        """Of the candidates among the stored images."""
        both = np.column_stack([pairs.left, pairs.right])
        matches = self._compare(both, pairs.turns, {})
        # Equal stored pixels are proposed with the first of them alone. Where that is another
        # picture, files of one size may still be copies of each other.
        firsts: dict[tuple[int, int], int] = {}
        others = []
        for left, right in both[pairs.scores == 1].tolist():
            n_bytes = self.facts[left].holder.n_bytes if left in self.facts else None
            if n_bytes and not matches.get((left, right), Match(0, False)).is_confirmed:
                others.append((firsts.setdefault((right, n_bytes), left), left))
        others = [pair for pair in others if pair[0] != pair[1]]
        nearest = crowds.nearest_pairs(
            self._snapshot, self._compute.local, self._refused, self.facts
        )
        others += sorted(set(nearest).difference(matches, self._refused))
        return matches | self(others)

    def with_queries(self, queries: Sequence[Query], pairs: Pairs) -> dict[Pair, Match]:
        """Of the candidates whose left sides are places in `queries`."""
        keyed = {~place: query for place, query in enumerate(queries)}
        both = np.column_stack([~pairs.left.astype(np.int64), pairs.right])
        return {(~key, p): m for (key, p), m in self._compare(both, pairs.turns, keyed).items()}

    def _compare(
        self, pairs: Array, turns: Array | None, queries: Mapping[int, Query]
    ) -> dict[Pair, Match]:
        if turns is not None and not queries and self._snapshot.recipe.dtype != "uint8":
            is_left = ~self._differ_as_measurements(pairs, turns)
            pairs, turns = pairs[is_left], turns[is_left]
        waiting = self._align(pairs, turns, queries) if len(pairs) else []
        self._origins.expect(query.origin.name for query in queries.values())
        self._learn(p for one in waiting for p in one[:2])
        # Blank pixels say nothing. Only their files' bytes can make two such images copies.
        waiting = [o for o in waiting if not o.is_blank or self.facts[o.right].holder.n_bytes]
        matches: dict[Pair, Match] = {}
        while waiting:
            waiting = self._confirm(waiting, queries, matches)
        return matches

    def _learn(self, positions: Iterable[int]) -> None:
        """Files are looked at before they are read, so that any later change shows."""
        new = {p for p in positions if p >= 0 and p not in self.facts}
        facts = dict(plain_facts(self._snapshot, np.array(sorted(new), np.int64)))
        self._origins.learn(facts)
        self.facts |= facts

    def _differ_as_measurements(self, pairs: Array, turns: Array) -> Array:
        """Which pairs of a deep store's images are refused by their correlation alone."""
        facts = plain_facts(self._snapshot, np.unique(pairs))
        whole = [p for p, one in facts if self._origins.is_stored_whole(p, one)]
        is_tried, scores = np.isin(pairs, whole).all(axis=1) & (turns == 0), np.ones(len(pairs))
        if len(tried := pairs[is_tried]):
            runs = self._runs(len(tried), _ALIGNED_AT_ONCE)
            tasks = (self._run(tried[run], {}) for run in runs)
            found = self._map("Correlating", measurements.correlations, tasks, runs, 0)
            scores[is_tried] = np.concatenate(list(found))
        differ: Array = scores < measurements.LEAST_CORRELATION
        alike = pairs[differ & (scores > crowds.ALIKE)]
        self._learn(alike.ravel().tolist())
        self._refused += map(tuple, alike.tolist())
        return differ

    def _align(
        self, pairs: Array, turns: Array | None, queries: Mapping[int, Query]
    ) -> list[Aligned]:
        runs = self._runs(len(pairs), _ALIGNED_AT_ONCE)
        tasks = ((self._run(pairs[r], queries), None if turns is None else turns[r]) for r in runs)
        found = self._map("Aligning", pair_tasks.aligned, tasks, runs, _ALIGNING_BYTES)
        return [one for some in found for one in some]

    def _confirm(
        self, waiting: list[Aligned], queries: Mapping[int, Query], matches: dict[Pair, Match]
    ) -> list[Aligned]:
        """Add to `matches`, and give the pairs that have to be tried again with more memory."""
        pairs, room_bytes = np.array([one[:2] for one in waiting]), self._confirming_bytes
        origins = self._origins
        most_pairs = min(_CONFIRMED_AT_ONCE, max(1, _ROWS_BYTES // (origins.most_bytes + 1)))
        runs = self._runs(len(pairs), most_pairs)

        def task(run: slice) -> Any:
            stored = {p for p in pairs[run].ravel().tolist() if p >= 0}
            own = {p: origins.of(p, self.facts[p].name) for p in stored}
            alignments = [one.alignment for one in waiting[run]]
            return self._run(pairs[run], queries), alignments, own, room_bytes

        # Two tasks wait for each worker, and a pair has two sides.
        task_bytes = room_bytes + 6 * most_pairs * origins.most_bytes
        is_long = len(pairs) >= _PAIRS_FOR_PROCESSES
        results = self._map(
            "Confirming", pair_tasks.confirmed, map(task, runs), runs, task_bytes, is_long
        )
        postponed: list[Aligned] = []
        for (verdicts, seen, needed_bytes), run in zip(results, runs, strict=True):
            for one, verdict in zip(waiting[run], verdicts, strict=False):
                self._note_differences((one.left, one.right), verdict)
                is_copy = verdict.is_copy
                if is_copy or (is_copy is None and not one.is_blank):
                    is_confirmed = bool(is_copy) and origins.shrunk.isdisjoint(one[:2])
                    similarity = round(one.alignment.similarity, 3)
                    matches[one.left, one.right] = Match(similarity, is_confirmed)
                elif one.left >= 0 and not one.is_blank and one.alignment.similarity > crowds.ALIKE:
                    self._refused.append((one.left, one.right))
            for position in filterfalse(origins.shrunk.__contains__, seen):
                self.facts[position] = _with(self.facts[position], seen[position])
            postponed += waiting[run][len(verdicts) :]
            if needed_bytes > room_bytes:
                self._confirming_bytes = max(self._confirming_bytes, needed_bytes * 9 // 8)
        return postponed

    def _note_differences(self, pair: Pair, verdict: Verdict) -> None:
        if pair[0] < 0:  # A query has no say in which stored image is kept.
            return
        for own, other in compress((pair, pair[::-1]), verdict.lacks):
            self.facts[own] = self.facts[own]._replace(fuller=(*self.facts[own].fuller, other))
        for own, other in (pair, pair[::-1]) if verdict.is_edit else ():
            self.facts[own] = self.facts[own]._replace(edits=(*self.facts[own].edits, other))
        if verdict.captioned is not None:
            own = pair[verdict.captioned]
            self.facts[own] = self.facts[own]._replace(has_caption=True)

    def _runs(self, n_pairs: int, most: int) -> list[slice]:
        step = min(most, self._most_pairs, max(4, -(-n_pairs // self._compute.workers)))
        return [slice(at, min(at + step, n_pairs)) for at in range(0, n_pairs, step)]

    def _run(self, pairs: Array, queries: Mapping[int, Query]) -> Run:
        own = {key: queries[key] for key in pairs[:, 0].tolist() if key < 0}
        return Run(self._snapshot, pairs, own)

    def _map(
        self,
        title: str,
        function: Callable[[Any], T],
        tasks: Iterable[Any],
        runs: Sequence[slice],
        task_bytes: int,
        processes: bool = False,
    ) -> Iterator[T]:
        n_pairs: int = runs[-1].stop
        task_bytes += _VALUE_BYTES * int(runs[0].stop) * self._snapshot.recipe.n_values
        held_bytes = _FACTS_BYTES * len(self.facts) + _PAIR_BYTES * n_pairs

        def need(n_tasks: int) -> int:
            return held_bytes + n_tasks * (task_bytes + _PROCESS_BYTES * processes * (n_tasks > 1))

        compute = self._compute.allow(f"{title} copies", need).compute
        with compute.progress(title, n_pairs) as advance:
            results = compute.map(function, tasks if runs[1:] else list(tasks), processes=processes)
            for result, run in zip(results, runs, strict=True):
                advance(run.stop - run.start)
                yield result


def _with(facts: Facts, seen: Seen) -> Facts:
    # The stored pixels may stand in for a file that now holds another picture.
    is_replaced = facts.holder.n_bytes and seen.width and not seen.n_bytes
    holder = Holder(Standing.GONE) if is_replaced else facts.holder
    return facts._replace(holder=holder, is_in_reach=seen.width is not None, **seen._asdict())
