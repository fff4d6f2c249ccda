"""Joining small segments, and reclaiming removed images, old versions and orphans."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streampca import rewrite
from streampca.arrays import Array
from streampca.compute import Compute
from streampca.errors import InputError
from streampca.io.storage import TEMPORARY, created_ms, now_ms
from streampca.modelling import pending
from streampca.store import layout
from streampca.store.chunks import write_array
from streampca.store.commit import Commit, Segment
from streampca.store.edits import renumbered, shifted, shifted_weights
from streampca.store.log import Store, Transaction
from streampca.store.snapshot import Snapshot

_ROUNDS = 3  # Segments that other writers keep changing are left for another day.
_STAGING_MS = 60_000  # No commit takes longer to move into place.


class Compacted(NamedTuple):
    segments_before: int
    segments_after: int
    reclaimed_images: int
    orphans_deleted: int
    orphans_spared: int  # Too recent: a running command may still commit them.
    versions_given_up: list[int]

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


class _Rewrite(NamedTuple):
    old: tuple[Segment, ...]  # Neighbours.
    left_out: Array
    new: Segment | None = None  # None where nothing is left of them.

    @property
    def n_rows(self) -> int:
        return self.old[-1].stop - self.old[0].start


class _Round(NamedTuple):
    base: Commit
    commit: Commit
    is_complete: bool


def compact(store: Store, grace_s: float, compute: Compute) -> Compacted:
    """Work that began over `grace_s` ago and is still uncommitted is cleared, and so is redone."""
    if not 0 <= grace_s < math.inf:
        raise InputError(f"--grace must be 0 or more seconds, not {grace_s}.")
    rounds: list[_Round] = []
    while not rounds or (not rounds[-1].is_complete and len(rounds) < _ROUNDS):
        rounds.append(store.attempt(functools.partial(_round, store, grace_s, compute)))
    last = rounds[-1].commit
    versions = {version for base, *_ in rounds for version in (*base.kept, base.version)}
    return Compacted(
        len(rounds[0].base.segments),
        len(last.segments),
        sum(base.n_rows - commit.n_rows for base, commit, _ in rounds),
        *_sweep(store, last.horizon_ms),
        sorted(versions - {0, last.version}),
    )


def _round(store: Store, grace_s: float, compute: Compute, start: Commit) -> _Round:
    """The copying comes first, so that the commit is quick and busy writers cannot starve it."""
    rewrites = _rewritten(Snapshot(store, start), compute)
    horizon_ms = _horizon_ms(store, grace_s)
    tried: list[tuple[Commit, bool]] = []

    def change(transaction: Transaction) -> None:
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
        tried.append((base, len(valid) == len(rewrites)))

    commit = store.commit("compact", change)
    store.discard((value for one in rewrites for value in one.new or ()), commit)
    return _Round(tried[-1][0], commit, tried[-1][1])


def _droppable(snapshot: Snapshot) -> Array:
    """Removed images that the model still counts must stay until an update has read them."""
    return np.setdiff1d(snapshot.removed, pending.owed(snapshot), assume_unique=True)


def _inside(positions: Array, start: int, stop: int) -> Array:
    return positions[slice(*np.searchsorted(positions, [start, stop]))]


def _still_holds(one: _Rewrite, snapshot: Snapshot, droppable: Array) -> bool:
    span = (one.old[0].start, one.old[-1].stop)
    unchanged = tuple(snapshot.overlapping(*span)) == one.old
    return unchanged and bool(np.isin(one.left_out, _inside(droppable, *span)).all())


def _groups(snapshot: Snapshot, dropped: Array) -> Iterator[list[Segment]]:
    """Neighbours that make one segment of a good size."""
    group: list[Segment] = []
    full, n_rows, home = rewrite.full_rows(snapshot.commit), 0, None
    for segment in snapshot.segments:
        n_left = segment.n_rows - len(_inside(dropped, segment.start, segment.stop))
        apart = n_left >= full or (n_left and rewrite.home(segment) != home)
        if group and (apart or n_rows >= 4 * full):
            yield group
            group, n_rows = [], 0
        group.append(segment)
        n_rows += 4 * full if n_left >= full else n_left  # A full segment ends its group.
        home = rewrite.home(segment) if n_left else home
    if group:
        yield group


def _rewritten(snapshot: Snapshot, compute: Compute) -> list[_Rewrite]:
    dropped = _droppable(snapshot)
    groups = _groups(snapshot, dropped)
    planned = (_Rewrite(tuple(g), _inside(dropped, g[0].start, g[-1].stop)) for g in groups)
    wanted = [one for one in planned if len(one.old) > 1 or len(one.left_out)]
    copied = [one for one in wanted if len(one.left_out) < one.n_rows]
    done = [one for one in wanted if len(one.left_out) == one.n_rows]
    tasks = (rewrite.copier(snapshot, one.old, one.left_out) for one in copied)
    with compute.progress("Compacting", sum(one.n_rows for one in copied)) as advance:
        for one, copy in zip(copied, compute.map(operator.call, tasks), strict=True):
            done.append(one._replace(new=copy))
            advance(one.n_rows)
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
        model = model._replace(
            stop=int(shifted(np.array(model.stop), dropped)),
            removed=written("models", still(snapshot.positions(model.removed))),
            weights=None
            if weights is None
            else written("models", shifted_weights(weights, dropped)),
        )
    removed = written("catalogue", still(snapshot.removed))
    transaction.set(removed=removed, model=model, extras={}, lineage=snapshot.commit.version + 1)


def _horizon_ms(store: Store, grace_s: float) -> int:
    """The time before which uncommitted work is cleared."""
    if grace_s:
        return now_ms() - round(float(grace_s) * 1000)
    # With no grace all of it goes, even what is named ahead of this machine's clock.
    paths = _ours(store, (layout.SCRATCH, *layout.GROUPS)) - store.head().arrays().keys()
    return max([now_ms(), *(int(created_ms(path)) + 1 for path in paths)])


def _sweep(store: Store, horizon_ms: int) -> tuple[int, int]:
    """Delete what no commit uses and none can come to use. Returns (deleted, spared)."""
    paths = _ours(store, ("", layout.LOG, layout.SCRATCH, *layout.GROUPS))
    staged = {path for path in paths if path.rpartition("/")[2].startswith(TEMPORARY)}
    # Listed first: whatever is committed after this look at the log is newer than the horizon.
    unused = {p for p in paths - staged if "/" in p} - store.attempt(store.arrays_in_use)
    old = [path for path in unused if created_ms(path) < horizon_ms]
    stale_ms = min(horizon_ms, now_ms()) - _STAGING_MS  # These are named by the clock alone.
    store.storage.delete(*old, *(path for path in staged if created_ms(path) < stale_ms))
    return len(old), len(unused) - len(old)


def _ours(store: Store, folders: Sequence[str]) -> set[str]:
    paths = (f"{f}/{name}".lstrip("/") for f in folders for name in store.storage.names(f))
    return {path for path in paths if created_ms(path) < math.inf}
