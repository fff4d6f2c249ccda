"""Merging other stores into one: their images are copied, and their models are added."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampca import rewrite
from streampca.arrays import Array
from streampca.compute import Compute
from streampca.datasets import StoredPositions
from streampca.errors import InputError
from streampca.model import Model, load_summary
from streampca.modelling import pending
from streampca.modelling.outcome import Outcome
from streampca.modelling.update import UpdateOptions, advance
from streampca.store import links
from streampca.store.commit import Commit, Segment
from streampca.store.edits import Editor, namesakes
from streampca.store.log import Store, Transaction
from streampca.store.snapshot import Snapshot
from streampca.summary import Target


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
    first = ours if ours and ours.commit.recipe else others[0]
    for other in others:
        if ours and other.store.name == ours.store.name:
            raise InputError(f"{other.store.name} cannot be merged into itself.")
        if differences := first.recipe.differences(other.recipe):
            raise InputError(
                f"{first.store.name} and {other.store.name} hold different kinds of image: "
                f"{', '.join(differences)}. Index them with the same options."
            )


def merge(
    store: Store, others: Sequence[Store], options: UpdateOptions, resources: Callable[[], Compute]
) -> Merged:
    """Each store comes in one commit. An image that both hold under one name is the other's."""
    snapshots = [Snapshot(other, other.head()) for other in others]
    check_recipes(Snapshot(store, store.head()) if store.exists() else None, snapshots)
    store.create()
    merged, compute = Merged(), resources()
    for other in snapshots:
        store.attempt(functools.partial(_merge, store, other, options, compute, merged))
    return merged


def _merge(
    store: Store,
    other: Snapshot,
    options: UpdateOptions,
    compute: Compute,
    merged: Merged,
    head: Commit,
) -> None:
    ours = Snapshot(store, head)
    same = (
        namesakes(ours, other.catalogue(s))[1] | ~other.live(s.start, s.stop)
        for s in other.segments
    )
    if all(flags.all() for flags in same):
        merged.unchanged += other.commit.n_images
        return
    links.check(other)
    into = (store, (ours if ours.commit.recipe else other).commit.compressed)
    tasks = (rewrite.copier(other, [segment], into=into) for segment in other.segments)
    copies = []
    with compute.progress("Copying", other.commit.n_rows) as advanced:
        for copy in compute.map(operator.call, tasks):
            copies.append(copy)
            advanced(copy.n_rows)
    attempts: list[tuple[dict[str, int], Outcome | None]] = []

    def change(transaction: Transaction) -> None:
        base = Snapshot(store, transaction.base)
        check_recipes(base, [other])
        transaction.set(recipe=other.recipe, compressed=into[1])
        editor = Editor(store, transaction)
        counts = _append(editor, other, copies)
        outcome = _combine(editor.snapshot, [base, other], options, compute)
        if outcome:
            outcome.apply(transaction)
        transaction.summary |= counts | {"from": other.store.name}
        transaction.pin = True
        attempts.append((counts, outcome))

    commit = store.commit("merge", change)
    counts, outcome = attempts[-1]
    for name, count in counts.items():
        setattr(merged, name, getattr(merged, name) + count)
    merged.model = outcome.committed(commit) if outcome else None


def _append(editor: Editor, other: Snapshot, copies: Sequence[Segment]) -> dict[str, int]:
    base = editor.snapshot
    counts = {"added": 0, "unchanged": 0, "replaced": 0}
    gone = [other.removed + base.commit.n_rows]
    for segment, copy in zip(other.segments, copies, strict=True):
        live = other.live(segment.start, segment.stop)
        positions, same = (found[live] for found in namesakes(base, other.catalogue(segment)))
        editor.append(copy)
        gone.append(positions[positions >= 0])
        counts["added"] += int((positions < 0).sum())
        counts["unchanged"] += int(same.sum())
        counts["replaced"] += len(gone[-1]) - int(same.sum())
    editor.remove(np.concatenate(gone))
    editor.finish()
    return counts


def _combine(
    snapshot: Snapshot, sides: Sequence[Snapshot], options: UpdateOptions, compute: Compute
) -> Outcome | None:
    """The model of `snapshot`, whose positions are those of each side in turn."""
    modelled = [side for side in sides if side.commit.model]
    if not modelled:
        return None
    new, owed, steps, offset = [], [], [], 0
    for side in sides:
        commit: Commit = side.commit
        stop, end = offset + (commit.model.stop if commit.model else 0), offset + commit.n_rows
        new.append(stop + np.flatnonzero(snapshot.live(stop, end)))
        excused = side.positions(commit.model and commit.model.removed) + offset
        owed.append(np.setdiff1d(snapshot.removed_in(offset, stop), excused))
        own = pending.weights(side)
        steps.append((np.array([[0, 1.0]]) if own is None else own) + np.array([offset, 0]))
        offset = end
    weights: Array | None = np.concatenate(steps)
    if all(pending.weights(side) is None for side in sides):
        weights = None
    added = StoredPositions(snapshot, np.concatenate(new), weights)
    target = Target(**modelled[0].commit.target)
    summaries = [load_summary(side) for side in modelled]
    return advance(
        snapshot, target, summaries, added, np.concatenate(owed), weights, options, compute
    )
