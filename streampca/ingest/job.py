"""An ingest from start to end: choose the recipe, find the work, run it, and commit as it goes."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

from streampca import budget
from streampca.compute import Compute, n_cores
from streampca.errors import InputError
from streampca.ingest.batches import Batcher
from streampca.ingest.known import stored_rows, with_counts
from streampca.ingest.labelling import Labeller
from streampca.ingest.publish import publish
from streampca.ingest.tally import Ingested
from streampca.ingest.task import Batch, Ingester, Written
from streampca.recipe import Recipe, Wishes
from streampca.sources import Labels, Listing, Part, choose_recipe, decode_bytes, estimated_rows
from streampca.store.catalogue import STAMP, Catalogue, concatenate
from streampca.store.commit import Commit
from streampca.store.log import Store, Transaction
from streampca.store.snapshot import Snapshot

COMMIT_EVERY_S = 2.0
_LOOK_AHEAD = 100_000  # Parts, to size the job.
_MOST_HELD = 1 << 19  # Catalogue rows that wait for a commit.
_THREAD_BYTES, _PROCESS_BYTES = 50 * budget.MB, 110 * budget.MB
_PROCESSES_FROM_S = 0.8  # A shorter job would not repay their start.


@dataclass(frozen=True)
class IngestOptions:
    wishes: Wishes = field(default_factory=Wishes)
    labels: Any = None
    link: bool = False
    compress: bool = False
    every: int = 1
    accept: Callable[[Part], bool] | None = None  # Asked about each part that needs reading.


def ingest(
    store: Store, sources: Any, options: IngestOptions, resources: Callable[[], Compute]
) -> Ingested:
    """Nothing is created until the sources and labels have been checked."""
    listing, recipe, notes = _survey(store, sources, options)
    tally = Ingested(notes=notes)
    labeller = None
    if options.labels is not None:
        labeller = Labeller(Labels.load(options.labels, store.options), listing)
    if options.link:
        _check_linkable(listing, recipe)
    store.create()
    commit = store.commit("create", lambda transaction: _adopt(store, transaction, recipe, options))
    if commit.recipe != recipe:  # Another writer chose first.
        return ingest(store, listing.sources, options, resources)
    compute = resources()

    def work(commit: Commit) -> None:
        # After a conflict, what was committed counts as unchanged.
        tally.unchanged, tally.skipped = -tally.added - tally.replaced, []
        _Run(Snapshot(store, commit), options, labeller, compute, tally).run(listing)

    store.attempt(work)
    tally.ignored += listing.ignored
    return tally


def foresee(store: Store, sources: Any, options: IngestOptions) -> tuple[Recipe, int]:
    """The store's recipe, and about how many images it would hold after this ingest."""
    listing, recipe, _ = _survey(store, sources, options)
    snapshot = Snapshot(store, store.head() if store.exists() else Commit())
    counted = with_counts(snapshot, listing)
    n_new = sum(max(estimated_rows(p, recipe) - n, 0) for p, n, is_done in counted if not is_done)
    return recipe, snapshot.commit.n_images + n_new


def _survey(
    store: Store, sources: Any, options: IngestOptions
) -> tuple[Listing, Recipe, list[str]]:
    """The listing, the recipe, and what to say about a new one."""
    recipe, notes = store.head().recipe if store.exists() else None, []
    listing = Listing(
        sources, options=store.options, exclude=store.name, every=options.every, recipe=recipe
    )
    if recipe is None:
        recipe, choice = choose_recipe(listing, options.wishes)
        notes.append(choice)
    recipe.check(options.wishes, store.name)
    listing.recipe = recipe
    return listing, recipe, notes


def _adopt(store: Store, transaction: Transaction, recipe: Recipe, options: IngestOptions) -> None:
    if transaction.state.recipe is None:
        transaction.set(recipe=recipe, compressed=options.compress)
    elif options.compress and not transaction.state.compressed:
        raise InputError(f"{store.name} was made without --compress. Drop it, or use a new store.")


def _check_linkable(parts: Iterable[Part], recipe: Recipe) -> None:
    if recipe.patches:
        raise InputError("--link leaves whole images in place, so it cannot go with --patches.")
    for part in parts:
        if not part.problem and (part.n_rows is None or part.array is not None):
            raise InputError(
                f"{part.name} cannot be linked: only a Zarr, .npy or HDF5 array in a file can. "
                "Drop --link."
            )


class _Run:
    def __init__(
        self,
        snapshot: Snapshot,
        options: IngestOptions,
        labeller: Labeller | None,
        compute: Compute,
        tally: Ingested,
    ) -> None:
        self._snapshot, self._options, self._labeller = snapshot, options, labeller
        self._compute, self._tally = compute, tally
        self._stored: set[str] = set()  # Files to read again, of which the store holds something.
        self._unchanged: list[Part] = []  # Whose labels may still change.
        self._done: list[Written] = []
        self._n_held = 0
        self._due_s = time.monotonic() + COMMIT_EVERY_S

    def run(self, listing: Listing) -> None:
        snapshot, recipe = self._snapshot, self._snapshot.recipe
        parts = self._to_read(listing)
        first = list(islice(parts, _LOOK_AHEAD))
        batcher = Batcher(recipe, snapshot.commit.n_rows, self._compute.workers, first)
        compute, processes = self._resources(first, batcher.total_s)
        total = batcher.n_expected if len(first) < _LOOK_AHEAD else None
        ingester = Ingester(snapshot.store, recipe, snapshot.commit.compressed, self._options.link)
        batches = self._batches(batcher, chain(first, parts))
        with compute.progress("Reading", total) as advance:
            for written in compute.map(ingester, batches, processes=processes):
                advance(len(written.same) + sum(len(c) for c, _ in written.segments))
                self._collect(written)
        self._relabel_unchanged()
        self._commit(last=True)

    def _to_read(self, listing: Listing) -> Iterator[Part]:
        accept = self._options.accept
        for part, n_stored, is_done in with_counts(self._snapshot, listing):
            if is_done:
                self._tally.unchanged += n_stored
                if self._labeller:
                    self._unchanged.append(part)
                    if len(self._unchanged) >= _LOOK_AHEAD // 10:
                        self._relabel_unchanged()
            elif accept is None or accept(part):
                if n_stored:
                    self._stored.add(part.name)
                yield part

    def _relabel_unchanged(self) -> None:
        whole, self._unchanged = self._unchanged, []
        batcher = Batcher(self._snapshot.recipe, 0, 1, whole)
        for parts in batcher.batches(whole, alone=False):
            self._keep(stored_rows(self._snapshot, parts)[0], counted=True)

    def _keep(self, stored: Catalogue, *, counted: bool) -> None:
        """Note images that need no reading. Their labels may be new."""
        if not counted:
            self._tally.unchanged += len(stored)
        if self._labeller:
            # They are counted already, and the commit will count them again.
            self._collect(Written([], stored, [], Ingested(unchanged=-len(stored))))

    def _batches(self, batcher: Batcher, parts: Iterable[Part]) -> Iterator[Batch]:
        for batch in batcher.batches(parts, alone=self._options.link):
            again = [part for part in batch if part.name in self._stored]
            stored = stored_rows(self._snapshot, again)[0] if again else concatenate([])
            run = batch[0]
            is_whole = len(batch) == 1 and run.n_rows and len(stored) == run.stop - run.start
            if is_whole and (stored.rows[:, STAMP] == run.stamp).all():
                # An earlier ingest of this array got this far.
                self._keep(stored, counted=False)
                continue
            self._stored.difference_update(p.name for p in again if p.stop >= (p.n_rows or 0))
            yield Batch(batch, stored, batcher.limits().n_rows)

    def _resources(self, first: Sequence[Part], total_s: float) -> tuple[Compute, bool]:
        """As many workers as the budget holds, and whether they should be processes."""
        compute, recipe = self._compute, self._snapshot.recipe
        if compute.client is not None or not first:
            return compute, False
        largest = max(first, key=lambda part: part.size_bytes)
        task_bytes = decode_bytes(largest, recipe) + _THREAD_BYTES
        held_bytes = 600 * len(first)
        room_bytes = (
            compute.budget_for(f"Reading {largest.name}", held_bytes + task_bytes) - held_bytes
        )
        n_processes = min(
            compute.workers, room_bytes // (task_bytes + _PROCESS_BYTES - _THREAD_BYTES)
        )
        # Threads do as well where each file is large, as decoders then release the GIL.
        n_small = sum(
            p.is_small_work and (p.kind != "image" or p.size_bytes < 200_000) for p in first
        )
        in_memory = self._snapshot.store.name.startswith("memory:") or largest.name.startswith(
            "memory:"
        )
        if (
            total_s > _PROCESSES_FROM_S
            and 2 * n_small > len(first)
            and n_processes > 1
            and not in_memory
        ):
            return replace(compute, workers=n_processes), True
        # Copying an array waits on the disk half of the time.
        copying = compute.workers == n_cores() and all(part.n_rows for part in first)
        n_threads = min(compute.workers * (2 if copying else 1), room_bytes // task_bytes)
        return replace(compute, workers=n_threads), False

    def _collect(self, written: Written) -> None:
        if labeller := self._labeller:
            segments = [(labeller.apply(catalogue), ref) for catalogue, ref in written.segments]
            written = written._replace(segments=segments, same=labeller.apply(written.same))
        self._done.append(written)
        self._n_held += len(written.same) + sum(len(c) for c, _ in written.segments)
        if time.monotonic() >= self._due_s or self._n_held > _MOST_HELD:
            self._commit(last=False)

    def _commit(self, *, last: bool) -> None:
        began_s, done, self._done, self._n_held = time.monotonic(), self._done, [], 0
        if done:
            self._tally.add(publish(self._snapshot.store, done, self._compute, last=last))
        ended_s = time.monotonic()
        self._due_s = ended_s + (COMMIT_EVERY_S and max(COMMIT_EVERY_S, 5 * (ended_s - began_s)))
