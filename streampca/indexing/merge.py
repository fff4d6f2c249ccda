"""Merging other stores into one: their images are copied, and their models are added."""

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import ConflictError, DamagedError, InputError, NoVarianceError
from streampca.indexing import pending
from streampca.indexing.outcome import FitJob, Outcome
from streampca.indexing.update import UpdateOptions, advance, update
from streampca.pca.model import Model
from streampca.pca.options import FitOptions
from streampca.runtime.compute import Compute, Job
from streampca.store import (
    Commit,
    Segment,
    Snapshot,
    Store,
    Transaction,
    grids,
    links,
    places,
    rewrite,
)
from streampca.store.datasets import StoredPositions
from streampca.store.edits import Editor, find_by_name, segments_between
from streampca.store.embeddings import with_same_inputs
from streampca.store.models import load_pca
from streampca.store.transforms import copy_transform, fingerprint, note_map_files


@dataclass
class Merged:
    added: int = 0
    unchanged: int = 0
    replaced: int = 0
    model: Model | None = field(default=None, repr=False)

    def to_json(self) -> dict[str, Any]:
        counts = {"added": self.added, "unchanged": self.unchanged, "replaced": self.replaced}
        return counts | (self.model.to_json() if self.model else {})


def check_recipes(ours: Snapshot | None, others: Sequence[Snapshot]) -> None:
    leader = ours if ours and ours.commit.recipe else others[0]
    # A store that has no units takes those of the first that does, so the rest must suit that too.
    with_units = [one for one in others if one.recipe.units and not leader.recipe.units]
    for first, other in product([leader, *with_units[:1]], others):
        if ours and other.store.name == ours.store.name:
            raise InputError(f"{other.store.name} cannot be merged into itself.")
        if differences := first.recipe.differences(other.recipe):
            raise InputError(
                f"{first.store.name} and {other.store.name} hold different kinds of image: "
                f"{', '.join(differences)}. Index them with the same options."
            )
        old, new = sorted((first, other), key=lambda side: side.recipe.decoder_version)
        if old.recipe.decoder_version < new.recipe.decoder_version and grids.with_axes(new):
            raise InputError(
                f"{new.store.name} holds arrays with named axes or units, and {old.store.name} was "
                "made by an earlier streampca, which misread those. Index its sources again."
            )


def merge(
    store: Store, others: Sequence[Store], options: UpdateOptions, resources: Callable[[], Compute]
) -> Merged:
    """An image that two stores hold under one name is the later store's.

    Each store's images come in one commit and its model in the next, so that neither commit waits
    on long work. In between, or after a crash there, the images are merely pending.
    """
    if not others:
        raise InputError("No store to merge was given.")
    snapshots = [Snapshot(other, other.head()) for other in others]
    check_recipes(Snapshot(store, store.head()) if store.exists() else None, snapshots)
    store.create()
    store.commit("create", functools.partial(_adopt, snapshots[0].commit))
    merged, compute = Merged(), resources()
    for other in others:
        other.attempt(functools.partial(_merge, store, options, compute, merged, other))
    head = store.head()
    if head.model or any(snapshot.commit.model for snapshot in snapshots):
        with contextlib.suppress(NoVarianceError):
            if merged.model is None or merged.model.version != head.version:
                merged.model = update(store, options, compute)
    return merged


def _adopt(other: Commit, transaction: Transaction) -> None:
    if transaction.state.recipe is None:
        transaction.set(recipe=other.recipe, compressed=other.compressed)


class _Copied(NamedTuple):
    """Another store's images, committed."""

    before: Snapshot
    after: Snapshot
    counts: dict[str, int]


def _merge(
    store: Store,
    options: UpdateOptions,
    compute: Compute,
    merged: Merged,
    source: Store,
    commit: Commit,
) -> None:
    other = Snapshot(source, commit)
    copied = store.attempt(lambda head: _copy(Snapshot(store, head), other, compute))
    for name, count in copied.counts.items():
        setattr(merged, name, getattr(merged, name) + count)
    before, after = copied.before.commit, copied.after.commit
    # Its model describes all of its rows. Where only some came, an update reads those instead.
    if commit.model is None or after.n_rows != before.n_rows + commit.n_rows:
        return
    # So it does where its model is of other vectors, as where each store fills gaps in its own way.
    if after.has_gaps or fingerprint(copied.after) != fingerprint(other):
        return
    if FitOptions(**after.target).center != FitOptions(**commit.target).center:
        return

    def change(transaction: Transaction) -> None:
        if transaction.base.model != after.model:
            raise ConflictError(f"Another writer changed the model of {store.name}.")
        outcome.apply(transaction)

    # Where another writer gets in the way, the update at the end takes the images in.
    with contextlib.suppress(ConflictError, DamagedError, NoVarianceError):
        outcome = _combine(copied.after, [copied.before, other], options, compute)
        merged.model = outcome.committed(store.commit("merge", change).commit)


def _copy(ours: Snapshot, other: Snapshot, compute: Compute) -> _Copied:
    check_recipes(ours, [other])
    held = [
        segment.start + np.flatnonzero(_twins(ours, other, segment)[1])
        for segment in other.segments
    ]
    n_held = sum(map(len, held))
    # Removed images come along only with the model, which may still have to forget them.
    whole = other.commit.model is not None and not n_held
    left_out = [
        positions if whole else np.union1d(positions, other.removed_in(s.start, s.stop))
        for s, positions in zip(other.segments, held, strict=True)
    ]
    wanted = [
        pair for pair in zip(other.segments, left_out, strict=True) if len(pair[1]) < pair[0].n_rows
    ]
    if wanted:
        compute.call(functools.partial(links.check, other))
    into = (ours.store, ours.commit.compressed)
    jobs = [Job(rewrite.copier(other, [s], gone, into), s.n_rows - len(gone)) for s, gone in wanted]
    copies = list(rewrite.for_copying(other, compute).map_jobs("Copying", operator.call, jobs))
    dropped = np.concatenate([other.removed[:0], *left_out])
    its_places = places.after_dropping(places.load(other), dropped)
    its_grids = grids.of_files_held(other) if other.commit.grids or ours.commit.grids else {}

    def change(transaction: Transaction) -> dict[str, int]:
        transaction.expect_recipe(ours.recipe, ours.store.name)
        transaction.adopt_units(other.recipe.units, ours.store.name)
        editor = Editor(ours.store, transaction)
        editor.add_places(transaction.base.n_rows + its_places)
        counts = _append(editor, copies, other.removed if whole else other.removed[:0])
        grids.record(ours.store, transaction, its_grids)
        note_map_files(other.commit.map_files, transaction)
        counts["unchanged"] += n_held
        transaction.set(has_gaps=transaction.state.has_gaps or other.commit.has_gaps)
        if not transaction.state.target:  # No fit was ever asked of it.
            transform = copy_transform(other, ours.store)
            transaction.own(*(transform or ()))
            transaction.set(target=other.commit.target, transform=transform)
        transaction.summary |= counts | {"from": other.store.name}
        transaction.pin = True
        return counts

    base, commit, counts = ours.store.commit("merge", change)
    return _Copied(Snapshot(ours.store, base), Snapshot(ours.store, commit), counts)


def _twins(ours: Snapshot, other: Snapshot, segment: Segment) -> tuple[Array, Array]:
    """`find_by_name` of the segment's images. Stores with other names need no reading."""
    if not any(segments_between(ours, segment.first, segment.last)):
        return np.empty(0, np.int64), np.empty(0, bool)
    positions, same = find_by_name(ours, other.catalogue(segment))
    same = with_same_inputs(ours, positions, same, other, segment)
    live = other.live(segment.start, segment.stop)
    return np.where(live, positions, -1), same & live


def _append(editor: Editor, copies: Sequence[Segment], removed: Array) -> dict[str, int]:
    """Add the copies, with `removed` counted from their first row, over images of their names."""
    base = editor.snapshot
    copies = [editor.append(copy) for copy in copies]
    editor.remove(removed + base.commit.n_rows)
    joined, old, new, n_same = editor.snapshot, [removed[:0]], [removed[:0]], 0
    for copy in copies:
        positions, same = _twins(base, joined, copy)
        old.append(positions[positions >= 0])
        new.append(copy.start + np.flatnonzero(positions >= 0))
        n_same += int(same.sum())
    editor.replace(gone := np.concatenate(old), np.concatenate(new))
    editor.finish()
    n_added = sum(copy.n_rows for copy in copies) - len(removed) - len(gone)
    return {"added": n_added, "unchanged": n_same, "replaced": len(gone) - n_same}


def _combine(
    snapshot: Snapshot, sides: Sequence[Snapshot], options: UpdateOptions, compute: Compute
) -> Outcome:
    """The model of `snapshot`, whose positions are those of each side in turn."""
    new, owed, steps, offset = [], [], [], 0
    for side in sides:
        model = side.commit.model
        stop, end = offset + (model.stop if model else 0), offset + side.commit.n_rows
        new.append(stop + np.flatnonzero(snapshot.live(stop, end)))
        excused = side.positions(model.removed if model else None) + offset
        owed.append(np.setdiff1d(snapshot.removed_in(offset, stop), excused))
        own = pending.weights(side)
        steps.append((np.array([[0, 1.0]]) if own is None else own) + np.array([offset, 0]))
        offset = end
    forgot = any(pending.weights(side) is not None for side in sides)
    weights = np.concatenate(steps) if forgot else None
    added = StoredPositions(snapshot, np.concatenate(new), weights)
    priors = [load_pca(side) for side in sides if side.commit.model]
    job = FitJob(snapshot, FitOptions(**snapshot.commit.target), weights, compute)
    return advance(job, priors, added, np.concatenate(owed), options)
