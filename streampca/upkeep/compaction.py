"""Joining small segments, and reclaiming removed images, old versions and orphans."""

import operator
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streampca import rewrite, scratch
from streampca.arrays import Array
from streampca.compute import Compute
from streampca.modelling import pending
from streampca.store.chunks import write_array
from streampca.store.commit import Segment
from streampca.store.edits import renumbered
from streampca.store.log import GROUPS, Store, Transaction
from streampca.store.snapshot import Snapshot
from streampca.store.storage import TEMPORARY, created_ms

GRACE_S = 3600.0
_ARRAY_NAME = r"[0-9a-f]{11}-[0-9a-f]+"


class Compacted(NamedTuple):
    segments_before: int
    segments_after: int
    reclaimed_images: int
    orphans_deleted: int
    orphans_spared: int  # Too recent: a running command may still commit them.
    versions_given_up: list[int]

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


def compact(store: Store, grace_s: float, compute: Compute) -> Compacted:
    """Work that began over `grace_s` ago and is still uncommitted is cleared, and so is redone."""
    copies: dict[tuple[Any, ...], Segment] = {}  # They outlast a lost race for the commit.
    bases = []

    def change(transaction: Transaction) -> None:
        base = transaction.base
        snapshot = Snapshot(store, base)
        # Images that the model still counts must stay until an update has read them.
        dropped = np.setdiff1d(snapshot.removed, pending.owed(snapshot))
        segments = _rewritten(snapshot, dropped, copies, compute)
        horizon_ms = max(base.horizon_ms + 1, int((time.time() - grace_s) * 1000))
        transaction.set(segments=renumbered(segments), horizon_ms=horizon_ms, kept=(), pinned=())
        if len(dropped):
            _renumber(snapshot, dropped, transaction)
        transaction.summary["reclaimed_images"] = len(dropped)
        bases.append(base)

    def work(_: object) -> Any:
        copies.clear()
        return store.commit("compact", change)

    commit, base = store.attempt(work), bases[-1]
    store.discard((ref for segment in copies.values() for ref in segment), commit)
    return Compacted(
        len(base.segments),
        len(commit.segments),
        base.n_rows - commit.n_rows,
        *_sweep(store, commit.horizon_ms),
        [*base.kept, base.version] if base.version else [],
    )


def _groups(snapshot: Snapshot, dropped: Array) -> Iterator[list[Segment]]:
    """Neighbours that make one segment of a good size. Segments with nothing left are passed over."""
    group: list[Segment] = []
    full_bytes, total_bytes = rewrite.full_bytes(snapshot.commit), 0.0
    for segment in snapshot.segments:
        n_left = segment.n_rows - int(
            np.diff(np.searchsorted(dropped, [segment.start, segment.stop]))[0]
        )
        size_bytes = rewrite.size_bytes(segment) * n_left / segment.n_rows
        alone = segment.images is None or size_bytes >= full_bytes
        if group and (alone or total_bytes >= 4 * full_bytes):
            yield group
            group, total_bytes = [], 0
        if alone and n_left:
            yield [segment]
        elif n_left:
            group.append(segment)
            total_bytes += size_bytes
    if group:
        yield group


def _rewritten(
    snapshot: Snapshot, dropped: Array, copies: dict[tuple[Any, ...], Segment], compute: Compute
) -> list[Segment]:
    keys, tasks = [], {}
    for group in _groups(snapshot, dropped):
        left_out = dropped[slice(*np.searchsorted(dropped, [group[0].start, group[-1].stop]))]
        keys.append(key := (*group, left_out.tobytes()))
        if (len(group) > 1 or len(left_out)) and key not in copies:
            tasks[key] = rewrite.copier(snapshot, group, left_out)
    n_rows = sum(segment.n_rows for key in tasks for segment in key[:-1])
    with compute.progress("Compacting", n_rows) as advance:
        for key, copy in zip(tasks, compute.map(operator.call, tasks.values()), strict=True):
            copies[key] = copy
            advance(sum(segment.n_rows for segment in key[:-1]))
    return [copies.get(key, key[0]) for key in keys]


def _renumber(snapshot: Snapshot, dropped: Array, transaction: Transaction) -> None:
    """Move every stored position down past the images that were dropped."""

    def moved(positions: Any) -> Any:
        return positions - np.searchsorted(dropped, positions)

    storage, model = snapshot.store.storage, snapshot.commit.model
    owed, weights = pending.owed(snapshot), pending.weights(snapshot)
    removed = write_array(storage, "catalogue", moved(owed)) if len(owed) else None
    if model is not None:
        model = model._replace(stop=int(moved(model.stop)), removed=None)
        if weights is not None:
            steps = np.column_stack([moved(weights[:, 0]), weights[:, 1]])
            model = model._replace(weights=write_array(storage, "models", steps))
            transaction.own(model.weights)
    transaction.own(removed)
    transaction.set(removed=removed, model=model, extras={}, lineage=snapshot.commit.version + 1)


def _sweep(store: Store, horizon_ms: int) -> tuple[int, int]:
    """Delete what no commit uses and none can come to use. Returns (deleted, spared)."""
    paths = _arrays(store, (*GROUPS, scratch.FOLDER))
    # Listed first: whatever is committed after this look at the log is newer than the horizon.
    unused = paths - store.attempt(store.arrays_in_use)
    old = [path for path in unused if created_ms(path) < horizon_ms]
    for path in old:
        store.storage.delete(path)
    for folder in ("", "log", scratch.FOLDER, *GROUPS):
        for name in store.storage.names(folder):
            staged = name.removeprefix(TEMPORARY)
            if (
                staged != name
                and re.fullmatch(_ARRAY_NAME, staged)
                and created_ms(staged) < horizon_ms - 60_000
            ):
                store.storage.delete(f"{folder}/{name}".lstrip("/"))
    return len(old), len(unused) - len(old)


def _arrays(store: Store, folders: Sequence[str]) -> set[str]:
    names = ((folder, name) for folder in folders for name in store.storage.names(folder))
    return {f"{folder}/{name}" for folder, name in names if re.fullmatch(_ARRAY_NAME, name)}
