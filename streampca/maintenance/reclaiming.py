"""One commit that rewrites segments, without their removed images, and gives up the history."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.indexing import pending
from streampca.maintenance import orphans
from streampca.runtime.compute import Compute, Job
from streampca.store import Commit, Segment, Snapshot, Transaction, grids, places, rewrite
from streampca.store.chunks import write_array
from streampca.store.commit import arrays_among
from streampca.store.edits import renumbered, shifted, shifted_weights
from streampca.store.snapshot import within


class Rewrite(NamedTuple):
    old: tuple[Segment, ...]  # Neighbours.
    left_out: Array
    new: Segment | None = None  # None where nothing is left of them.

    @property
    def n_rows(self) -> int:
        return self.old[-1].stop - self.old[0].start

    @property
    def old_bytes(self) -> int:
        return sum(ref.n_bytes for old in self.old for ref in arrays_among(old).values())

    @property
    def new_bytes(self) -> int:
        """About the room that the copy needs, before any compression."""
        return self.old_bytes * (self.n_rows - len(self.left_out)) // self.n_rows


class Round(NamedTuple):
    base: Commit
    commit: Commit
    is_complete: bool  # False where another writer changed a segment while it was copied.


def joined(snapshot: Snapshot) -> list[Rewrite]:
    """All that there is to do: small neighbours become one, and removed images are left out."""
    dropped = _droppable(snapshot)
    groups = _groups(snapshot, dropped)
    planned = (Rewrite(tuple(g), within(dropped, g[0].start, g[-1].stop)) for g in groups)
    return [one for one in planned if len(one.old) > 1 or len(one.left_out)]


def singly(snapshot: Snapshot, dropped: Array | None = None) -> list[Rewrite]:
    """Each segment that has images to drop, by itself, from the one that needs the least room."""
    dropped = _droppable(snapshot) if dropped is None else dropped
    planned = (Rewrite((s,), within(dropped, s.start, s.stop)) for s in snapshot.segments)
    return sorted((one for one in planned if len(one.left_out)), key=lambda one: one.new_bytes)


def run(start: Snapshot, planned: Sequence[Rewrite], grace_s: float, compute: Compute) -> Round:
    """The copying comes first, so that the commit is quick and busy writers cannot starve it."""
    store, rewrites = start.store, _copied(start, planned, compute)
    horizon_ms = orphans.horizon_ms(store, grace_s)

    def change(transaction: Transaction) -> bool:
        snapshot = Snapshot(store, base := transaction.base)
        droppable = _droppable(snapshot)
        valid = [one for one in rewrites if _still_holds(one, snapshot, droppable)]
        new = {
            old.start: one.new if old is one.old[0] else None for one in valid for old in one.old
        }
        transaction.set(
            segments=renumbered(filter(None, (new.get(s.start, s) for s in base.segments))),
            horizon_ms=max(base.horizon_ms, horizon_ms),
        )
        transaction.give_up_history()
        dropped = np.concatenate([droppable[:0], *(one.left_out for one in valid)])
        if len(dropped):
            _drop(snapshot, dropped, transaction)
        transaction.summary["reclaimed_images"] = len(dropped)
        return len(valid) == len(rewrites)

    base, commit, is_complete = store.commit("compact", change)
    store.discard((value for one in rewrites for value in one.new or ()), commit)
    return Round(base, commit, is_complete)


def _droppable(snapshot: Snapshot) -> Array:
    """Removed images that the model still counts must stay until an update has read them."""
    return np.setdiff1d(snapshot.removed, pending.owed(snapshot), assume_unique=True)


def _still_holds(one: Rewrite, snapshot: Snapshot, droppable: Array) -> bool:
    span = (one.old[0].start, one.old[-1].stop)
    unchanged = tuple(snapshot.overlapping(*span)) == one.old
    return unchanged and bool(np.isin(one.left_out, within(droppable, *span)).all())


def _groups(snapshot: Snapshot, dropped: Array) -> Iterator[list[Segment]]:
    """Neighbours that make one segment of a good size."""
    group: list[Segment] = []
    full, n_rows, home = rewrite.full_rows(snapshot.commit), 0, None
    for segment in snapshot.segments:
        n_left = segment.n_rows - len(within(dropped, segment.start, segment.stop))
        apart = n_left >= full or (n_left and rewrite.home(segment) != home)
        if group and (apart or n_rows >= 4 * full):
            yield group
            group, n_rows = [], 0
        group.append(segment)
        n_rows += 4 * full if n_left >= full else n_left  # A full segment ends its group.
        home = rewrite.home(segment) if n_left else home
    if group:
        yield group


def _copied(snapshot: Snapshot, wanted: Sequence[Rewrite], compute: Compute) -> list[Rewrite]:
    copied = [one for one in wanted if len(one.left_out) < one.n_rows]
    done = [one for one in wanted if len(one.left_out) == one.n_rows]
    if jobs := [Job(rewrite.copier(snapshot, c.old, c.left_out), c.n_rows) for c in copied]:
        copies = rewrite.for_copying(snapshot, compute).map_jobs("Compacting", operator.call, jobs)
        done += [one._replace(new=copy) for one, copy in zip(copied, copies, strict=True)]
    return sorted(done, key=lambda one: one.old[0].start)


def _drop(snapshot: Snapshot, dropped: Array, transaction: Transaction) -> None:
    """Move every stored position down past the images that were dropped."""

    def written(group: str, array: Array) -> Any:
        ref = write_array(snapshot.store.storage, group, array) if len(array) else None
        transaction.own(ref)
        return ref

    def still(positions: Array) -> Array:
        return shifted(np.setdiff1d(positions, dropped, assume_unique=True), dropped)

    model, weights = snapshot.commit.model, pending.weights(snapshot)
    if model is not None:
        steps = np.empty(0) if weights is None else shifted_weights(weights, dropped)
        model = model._replace(
            stop=int(shifted(np.array(model.stop), dropped)),
            removed=written("models", still(snapshot.positions(model.removed))),
            weights=written("models", steps),
        )
    places.save(snapshot.store, transaction, places.after_dropping(places.load(snapshot), dropped))
    grids.prune(snapshot.store, transaction)
    removed = written("catalogue", still(snapshot.removed))
    transaction.set(removed=removed, model=model, extras={}, lineage=snapshot.commit.version + 1)
