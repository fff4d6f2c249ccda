"""One attempt at an ingest: find what needs reading, read it, and commit as it goes."""

import time
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from streampca.ingest.batches import Batcher
from streampca.ingest.known import stored_rows, with_counts
from streampca.ingest.labelling import Labeller
from streampca.ingest.missing import missing_files
from streampca.ingest.moves import Moves
from streampca.ingest.pieces import StoredPieces, as_whole_files, with_file_counts
from streampca.ingest.plan import Planner
from streampca.ingest.publish import publish
from streampca.ingest.tally import Ingested
from streampca.ingest.task import Batch, Ingester, Written
from streampca.ingest.workers import Meter, embedding_for_tasks, in_tasks
from streampca.networks import NetworkChoice
from streampca.recipe import Recipe, RecipeOptions
from streampca.runtime.compute import Compute
from streampca.sources import Listing, Part
from streampca.sources.units import StoredLevels
from streampca.store import Catalogue, Commit, Snapshot
from streampca.store.catalogue import STAMP
from streampca.unit_names import are_compatible

COMMIT_EVERY_S = 2.0
# While files have changed, commits are this much rarer: files that took each other's names are
# known for that only within one commit.
_PATIENCE = 30
LOOK_AHEAD = 100_000  # Parts, to size the job.
_MOST_HELD = 1 << 19  # Catalogue rows that wait for a commit.


@dataclass(frozen=True)
class IngestOptions:
    asked: RecipeOptions = field(default_factory=RecipeOptions)
    labels: Any = None
    link: bool = False
    compress: bool = False
    every: int | None = None  # None reads a stored file as before, and all of a new one.
    videos: bool = False
    network: NetworkChoice = field(default_factory=NetworkChoice)
    map_files: tuple[str, ...] = ()  # Of the masks and weights that are given with the sources.
    accept: Callable[[Part], bool] | None = None  # Asked about each part that needs reading.

    def all_map_files(self, commit: Commit) -> tuple[str, ...]:
        """With those that the store remembers."""
        return self.map_files + commit.map_files


def _reported(work: Iterable[Written], advance: Callable[[int], object]) -> Iterator[Written]:
    for written in work:
        advance(written.n_images)
        yield written


def _with_units(recipe: Recipe, parts: Iterable[Part]) -> Recipe:
    """A store that has no units yet holds its sources to the commonest of theirs."""
    named = Counter(part.units for part in parts if part.units)

    def n_agreeing(units: str) -> int:
        return sum(count for other, count in named.items() if are_compatible(units, other))

    return replace(recipe, units=recipe.units or max(named, key=n_agreeing, default=""))


class Run:
    """Each commit is added to `tally` at once, so the counts survive a conflict."""

    def __init__(
        self,
        snapshot: Snapshot,
        listing: Listing,
        options: IngestOptions,
        labeller: Labeller | None,
        compute: Compute,
        tally: Ingested,
        levels: StoredLevels | None,
    ) -> None:
        self._snapshot, self._labeller, self._levels = snapshot, labeller, levels
        self._options, self._compute, self._tally = options, compute, tally
        self._stored: set[str] = set()  # Files to read again, of which the store holds something.
        self._unchanged: list[Part] = []  # Whose labels may still change.
        self._done: list[Written] = []
        self._n_held = 0
        self._listing, self._moves = listing, Moves(snapshot, listing, labeller)
        self._listed = array("q")  # The hashes of the parts' names.
        self._has_changed_files = self._is_within_file = self._awaits_file = False
        self._due_s = time.monotonic() + COMMIT_EVERY_S

    def run(self) -> None:
        snapshot, recipe = self._snapshot, self._snapshot.recipe
        parts = self._to_read()
        first = list(islice(parts, LOOK_AHEAD))
        n_stored, options = snapshot.commit.n_rows, snapshot.store.options
        batcher = Batcher(recipe, n_stored, self._compute.workers, first, options)
        total = batcher.n_expected if len(first) < LOOK_AHEAD else None
        if first:
            with self._compute.progress(
                "Embedding" if recipe.embedding else "Reading", total
            ) as advance:
                self._read(
                    self._batches(batcher, chain(first, parts)), first, batcher, Meter(advance)
                )
        self._relabel_unchanged()
        self._commit(last=True)
        self._tally.notes += self._moves.notes()
        if snapshot.n_images:
            self._count_missing()

    def _read(
        self, batches: Iterator[Batch], first: list[Part], batcher: Batcher, meter: Meter
    ) -> None:
        snapshot, options, compute = self._snapshot, self._options, self._compute
        embed = embedding_for_tasks(snapshot, options.network, compute, meter)
        planner = Planner(snapshot, compute, first, batcher.total_s)
        recipe = _with_units(snapshot.recipe, first)
        settings = snapshot.store, recipe, snapshot.commit.compressed, options.link
        task_for = partial(Ingester, *settings, embed, self._levels)
        with closing(in_tasks(task_for, batches, planner, planner.usual())) as results:
            work = with_file_counts(_reported(results, meter.finished))
            # Whether the labels fit a file shows only once all of its images are known.
            for written in as_whole_files(work) if self._labeller else work:
                self._collect(written)

    def _count_missing(self) -> None:
        now = Snapshot(self._snapshot.store, self._snapshot.store.head())
        files = missing_files(now, self._listing.folders, np.asarray(self._listed))
        self._tally.missing, self._tally.first_missing = files.total(), next(iter(files), None)

    def _to_read(self) -> Iterator[Part]:
        unread = self._not_done(self._listing, self._options.accept)
        while page := list(islice(unread, LOOK_AHEAD)):
            new = [part for part in page if part.name not in self._stored]
            self._snapshot, moved = self._moves.by_stamp(self._snapshot, new)
            if moved.moved:
                page = list(self._not_done(page, None))
                moved.unchanged = -moved.moved  # They were just found under their new names.
                self._tally.add(moved)
            self._has_changed_files |= len(page) > 1 and bool(self._stored)
            yield from page

    def _not_done(
        self, parts: Iterable[Part], accept: Callable[[Part], bool] | None
    ) -> Iterator[Part]:
        for part, n_stored, is_done in with_counts(self._snapshot, parts):
            self._listed.append(hash(part.name))
            if is_done:
                self._tally.unchanged += n_stored
                if self._labeller:
                    self._unchanged.append(part)
                    if len(self._unchanged) >= LOOK_AHEAD // 10:
                        self._relabel_unchanged()
            elif accept is None or accept(part):
                if n_stored:
                    self._stored.add(part.name)
                yield part

    def _relabel_unchanged(self) -> None:
        whole, self._unchanged = self._unchanged, []
        batcher = Batcher(self._snapshot.recipe, 0, 1, whole)
        for parts in batcher.batches(whole, alone=False):
            self._relabel(stored_rows(self._snapshot, parts)[0])

    def _relabel(self, stored: Catalogue) -> None:
        """Images that need no reading may still have new labels."""
        if self._labeller:
            self._collect(Written([], stored, [], Ingested(), was_read=False))

    def _batches(self, batcher: Batcher, parts: Iterable[Part]) -> Iterator[Batch]:
        for batch in batcher.batches(parts, alone=self._options.link):
            again = [part for part in batch if part.name in self._stored]
            run = batch[0]
            if run.piece:
                if not run.piece.start:
                    pieces = StoredPieces(stored_rows(self._snapshot, again)[0])
                    self._stored.discard(run.name)
                yield Batch(batch, pieces.take(run.piece), batcher.limits().n_rows)
                continue
            stored, _ = stored_rows(self._snapshot, again)
            is_whole = len(batch) == 1 and run.n_rows and len(stored) == run.stop - run.start
            if is_whole and (stored.rows[:, STAMP] == run.stamp).all():
                # An earlier ingest of this array got this far.
                self._tally.unchanged += len(stored)
                self._relabel(stored)
                continue
            self._stored.difference_update(p.name for p in again if p.stop >= (p.n_rows or 0))
            yield Batch(batch, stored, batcher.limits().n_rows)

    def _collect(self, written: Written) -> None:
        if labeller := self._labeller:
            labeller.verify(written.catalogues)
            segments = [(labeller.apply(catalogue), ref) for catalogue, ref in written.segments]
            written = written._replace(segments=segments, same=labeller.apply(written.same))
        self._done.append(written)
        self._n_held += written.n_images
        if written.goes_on and not self._is_within_file:  # A move shows only in the whole file.
            self._awaits_file = self._moves.may_have_moved(self._snapshot, written)
        self._is_within_file = written.goes_on
        due_s = self._due_s + self._has_changed_files * _PATIENCE * COMMIT_EVERY_S
        is_due = time.monotonic() >= due_s or self._n_held > _MOST_HELD
        if is_due and not (self._is_within_file and self._awaits_file):
            self._commit(last=False)

    def _commit(self, *, last: bool) -> None:
        began_s, done, self._done, self._n_held = time.monotonic(), self._done, [], 0
        if done:
            self._tally.add(publish(self._snapshot, done, self._compute, self._moves, last=last))
        ended_s = time.monotonic()
        # Slow commits are spaced out, so that they take at most a sixth of the time.
        self._due_s = ended_s + (COMMIT_EVERY_S and max(COMMIT_EVERY_S, 5 * (ended_s - began_s)))
