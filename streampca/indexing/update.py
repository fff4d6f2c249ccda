"""Folding changes into a store's model, reading only the images that changed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.errors import ConflictError, NoVarianceError, checked_number
from streampca.indexing import pending
from streampca.indexing.codes import encode, write_index
from streampca.indexing.fit import fit, refit
from streampca.indexing.outcome import Outcome
from streampca.pca import solver
from streampca.pca.datasets import Dataset
from streampca.pca.linalg import tall
from streampca.pca.linalg.estimate import weakest
from streampca.pca.model import Drift, Model
from streampca.pca.options import FitOptions
from streampca.pca.solver.scatter import ScatterOperator
from streampca.pca.state import PCAState, WarmStart
from streampca.runtime.compute import Compute
from streampca.store.commit import Commit
from streampca.store.datasets import StoredPositions, StoredRange
from streampca.store.links import LinkChangedError
from streampca.store.log import Store, Transaction
from streampca.store.models import load_model, load_pca, write_pca
from streampca.store.snapshot import Snapshot


@dataclass(frozen=True)
class UpdateOptions:
    forget: float = 1.0  # Multiplies the weight of the images already in the model.
    reindex: bool = False
    refit: bool = True  # Whether to restore accuracy once the estimate passes the tolerance.

    def __post_init__(self) -> None:
        rule = "--forget must be a number above 0 and at most 1"
        forget = checked_number(self.forget, lambda factor: 0 < factor <= 1, rule)
        object.__setattr__(self, "forget", float(forget))


def update(store: Store, options: UpdateOptions, compute: Compute) -> Model:
    def work(commit: Commit) -> Model:
        snapshot, target = Snapshot(store, commit), FitOptions(**commit.target)
        if commit.model is None:
            return fit(store, target.automatic(), compute)

        def change(transaction: Transaction) -> None:
            base = transaction.base
            if (base.model, base.lineage) != (commit.model, commit.lineage):
                if outcome:
                    outcome.discard(base)
                raise ConflictError(f"Another writer changed the model of {store.name}.")
            if outcome:
                outcome.apply(transaction)
            else:
                transaction.set(model=None)

        outcome, earlier = None, load_pca(snapshot)
        uncoded = any(segment.codes is None for segment in commit.segments)
        overdue = options.refit and _drifted(earlier, target, commit.model.metadata)
        if not (pending.n_pending(snapshot) or uncoded or overdue or options.reindex):
            return replace(load_model(snapshot), passes=0.0, notes=("The model is up to date.",))
        try:
            outcome = _update(snapshot, earlier, target, options, compute)
        except NoVarianceError:
            store.commit("update", change)  # A model of images that are gone must not stay.
            raise
        return outcome.committed(store.commit("update", change).commit)

    return store.attempt(work)


def _update(
    snapshot: Snapshot,
    earlier: PCAState,
    target: FitOptions,
    options: UpdateOptions,
    compute: Compute,
) -> Outcome:
    model, weights = snapshot.commit.model, pending.weights(snapshot)
    assert model is not None
    # With no new image, the weights would keep their ratios. So a rerun forgets nothing more.
    if options.forget != 1 and pending.n_new(snapshot):
        steps = np.array([[0, 1.0]]) if weights is None else weights[weights[:, 0] < model.stop]
        weights = np.concatenate([steps * [1, options.forget], [[model.stop, 1.0]]])
        earlier = earlier.weighted(options.forget)
    added = StoredRange(snapshot, model.stop, snapshot.commit.n_rows, weights)
    owed = pending.owed(snapshot)
    return advance(snapshot, target, [earlier], added, owed, weights, options, compute)


def advance(
    snapshot: Snapshot,
    target: FitOptions,
    summaries: Sequence[PCAState],
    added: Dataset,
    owed: Array,
    weights: Array | None,
    options: UpdateOptions,
    compute: Compute,
) -> Outcome:
    """The model of the snapshot's images, which are `summaries` with `added`, less `owed`."""
    commit, first = snapshot.commit, summaries[0]
    if not commit.n_images:
        raise NoVarianceError(f"{snapshot.store.name} holds no images now, so it has no model.")
    metadata = dict(commit.model.metadata) if commit.model else {"floor": [0, 0], "reached": True}
    # Seen from here the images owed are still there, so a linked array's are read and checked.
    before = Snapshot(snapshot.store, commit, np.setdiff1d(snapshot.removed, owed))
    removed = StoredPositions(before, owed, weights) if len(owed) else None
    scatter = ScatterOperator(summaries, added if added.n_images else None, removed)
    summary, new_explained, cause = replace(first, passes=0.0), None, ""
    changed = bool(scatter.added or removed or len(summaries) > 1)
    if len(owed) >= commit.n_images:
        cause = "most of its images were removed"
    elif changed:
        try:
            summary, new_explained = solver.update(scatter, target, compute)
        except LinkChangedError:
            cause = "a linked array has changed"
        except NoVarianceError:
            cause = "little variance was left"
    renew = options.reindex or not commit.index or commit.n_images >= 2 * commit.index.n_images
    # A new index measures the variances, so their doubt is then no reason to refit.
    eigenvalue_bias = (
        summary.eigenvalue_bias / weakest(summary.eigenvalues[: summary.k]) if renew else 0
    )
    foreseen = replace(summary, variance_error=summary.variance_error - eigenvalue_bias)
    if not cause and (
        summary.error >= 1 or (options.refit and _drifted(foreseen, target, metadata))
    ):
        cause = f"its estimated error had reached {summary.error:.1e}"
        cause += f" ({summary.variance_error:.1%} in the variances)"
    if cause:
        warm = WarmStart(
            summary.basis, settled=summary.n_images == commit.n_images, signs=first.basis
        )
        outcome = refit(snapshot, target, weights, warm, compute)
        note = f"Refitted the model on all the images, because {cause}."
        outcome = replace(outcome, notes=(*outcome.notes, note))
    else:
        outcome = _indexed(snapshot, target, summary, metadata, weights, renew, compute)
    if changed:
        outcome.stored.metadata["drift"] = vars(_drift(first, outcome.summary, new_explained))
    return outcome


def _drifted(summary: PCAState, target: FitOptions, metadata: dict[str, Any]) -> bool:
    """Whether a refit is due. Where a fit fell short, errors must first double from there."""
    error, variance_error = (0, 0) if metadata["reached"] else metadata["floor"]
    return bool(
        summary.error > max(target.tol, 2 * error)
        or summary.variance_error > max(target.variance_tol, 2 * variance_error)
    )


def _indexed(
    snapshot: Snapshot,
    target: FitOptions,
    summary: PCAState,
    metadata: dict[str, Any],
    weights: Array | None,
    renew: bool,
    compute: Compute,
) -> Outcome:
    """Encode the images that have no code or, to `renew` the index, all of them."""
    index, fresh, codes = snapshot.commit.index, None, {}
    if renew or index is None:
        fresh = write_index(snapshot, summary)
        encoded = encode(snapshot, snapshot.segments, fresh, weights, compute)
        summary, codes = summary.measured(encoded.scatter), encoded.codes
    elif uncoded := [segment for segment in snapshot.segments if segment.codes is None]:
        codes = encode(snapshot, uncoded, index, weights, compute).codes
    stored = write_pca(
        snapshot.store, summary, snapshot.commit.n_rows, **metadata | {"cold": False}
    )
    return Outcome(snapshot, target, summary, stored, weights, fresh, codes)


def _drift(old: PCAState, new: PCAState, new_explained: float | None) -> Drift:
    inside = np.square(tall.inner(new.components, old.components)).sum(axis=1)
    outside = float(np.average(1 - inside, weights=new.eigenvalues[: new.k]))
    turn_degrees = math.degrees(math.asin(math.sqrt(min(max(outside, 0), 1))))
    return Drift(turn_degrees, new_explained, float(old.eigenvalues[: old.k].sum() / old.total))
