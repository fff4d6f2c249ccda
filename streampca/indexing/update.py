"""Folding changes into a store's model, reading only the images that changed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.errors import ConflictError, NoVarianceError, checked_number
from streampca.indexing import choice_of_k, pending
from streampca.indexing.codes import Encoded, encode, write_index
from streampca.indexing.fit import fit, refit
from streampca.indexing.learning import why_relearn
from streampca.indexing.outcome import FitJob, Outcome
from streampca.pca import solver
from streampca.pca.datasets import Dataset
from streampca.pca.linalg import tall
from streampca.pca.linalg.estimate import weakest
from streampca.pca.model import Drift, Model
from streampca.pca.options import AUTO, FitOptions
from streampca.pca.solver.scatter import ScatterOperator
from streampca.pca.state import PCAState, WarmStart
from streampca.runtime.compute import Compute
from streampca.store import Commit, Snapshot, Store, Transaction
from streampca.store.commit import StoredIndex
from streampca.store.datasets import StoredPositions, StoredRange
from streampca.store.links import LinkChangedError
from streampca.store.models import load_model, load_pca, write_pca
from streampca.store.workspace import StoreWorkspace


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
            job = FitJob(snapshot, target, pending.weights_after(snapshot, options.forget), compute)
            outcome = _update(job, earlier, options)
        except NoVarianceError:
            store.commit("update", change)  # A model of images that are gone must not stay.
            raise
        return outcome.committed(store.commit("update", change).commit)

    return store.attempt(work)


def _update(job: FitJob, earlier: PCAState, options: UpdateOptions) -> Outcome:
    snapshot, model, weights = job.snapshot, job.snapshot.commit.model, job.weights
    assert model is not None
    if pending.forgets(snapshot, options.forget):
        earlier = earlier.weighted(options.forget)
    added = StoredRange(snapshot, model.stop, snapshot.commit.n_rows, weights)
    return advance(job, [earlier], added, pending.owed(snapshot), options)


def advance(
    job: FitJob, priors: Sequence[PCAState], added: Dataset, owed: Array, options: UpdateOptions
) -> Outcome:
    """The model of the snapshot's images, which are those of `priors` with `added`, less `owed`."""
    snapshot, target, weights, _ = job
    commit, first = snapshot.commit, priors[0]
    if not commit.n_images:
        raise NoVarianceError(f"{snapshot.store.name} holds no images now, so it has no model.")
    metadata = dict(commit.model.metadata) if commit.model else {"floor": [0, 0], "reached": True}
    # Seen from here the images owed are still there, so a linked array's are read and checked.
    before = Snapshot(snapshot.store, commit, np.setdiff1d(snapshot.removed, owed))
    removed = StoredPositions(before, owed, weights) if len(owed) else None
    new = added if added.n_images else None
    scatter = ScatterOperator(priors, new, removed, n_masked=commit.n_masked)
    has_doubled = commit.index is not None and commit.n_images >= 2 * commit.index.n_images
    renew = options.reindex or not commit.index or has_doubled
    with StoreWorkspace(snapshot.store, "update") as workspace:
        pca, new_explained, failure = _updated(scatter, job, workspace, options)
        # Measuring the variances changes the sketch, so that must not be written yet.
        measures = renew and pca.is_in_memory
        if not failure and options.refit and target.k == AUTO:
            failure = choice_of_k.outdated(pca, has_doubled=has_doubled)
        if cause := failure or _inaccuracy(pca, target, metadata, options, measures):
            warm = WarmStart(pca.basis, settled=pca.n_images == commit.n_images, signs=first.basis)
            outcome = refit(job, warm)
            workspace.discard_results()
            note = f"Refitted the model on all the images, because {cause}."
            outcome = replace(outcome, notes=(*outcome.notes, note))
        else:
            index, encoded = _encoded(job, pca, renew)
            pca = pca.measured(encoded.scatter) if encoded and measures else pca
            stored = write_pca(snapshot.store, pca, commit.n_rows, **metadata | {"cold": False})
            outcome = Outcome(job, workspace, pca, stored, index, encoded.codes if encoded else {})
        if _has_changes(scatter):
            outcome.stored.metadata["drift"] = vars(_drift(first, outcome.pca, new_explained))
    return outcome


def _has_changes(scatter: ScatterOperator) -> bool:
    return bool(scatter.added or scatter.removed or len(scatter.priors) > 1)


def _updated(
    scatter: ScatterOperator, job: FitJob, workspace: StoreWorkspace, options: UpdateOptions
) -> tuple[PCAState, float | None, str]:
    """What `solver.update` gives and "". Where that cannot work: the first prior, and the cause."""
    unchanged = replace(scatter.priors[0], passes=0.0)
    if scatter.n_removed >= scatter.n_images:
        return unchanged, None, "most of its images were removed"
    if cause := why_relearn(job, is_optional_too=options.refit):
        return unchanged, None, cause
    if not _has_changes(scatter):
        return unchanged, None, ""
    if solver.needs_refit(scatter, job.target, job.compute):
        return unchanged, None, "that takes less memory than removing images this large"
    try:
        return *solver.update(scatter, job.target, job.compute, workspace), ""
    except LinkChangedError:
        return unchanged, None, "a linked array has changed"
    except NoVarianceError:
        return unchanged, None, "little variance was left"


def _inaccuracy(
    pca: PCAState,
    target: FitOptions,
    metadata: dict[str, Any],
    options: UpdateOptions,
    measures: bool,
) -> str:
    """Why an updated model is too inaccurate to keep, or "" if it will do."""
    # Writing a new index measures the variances, so their bias is then no reason to refit.
    bias = pca.eigenvalue_bias / weakest(pca.eigenvalues[: pca.k]) if measures else 0
    foreseen = replace(pca, variance_error=pca.variance_error - bias)
    if pca.error < 1 and not (options.refit and _drifted(foreseen, target, metadata)):
        return ""
    return "updates had made it less accurate than its tolerance allows"


def _drifted(pca: PCAState, target: FitOptions, metadata: dict[str, Any]) -> bool:
    """Whether a refit is due. Where a fit fell short, errors must first double from there."""
    error, variance_error = (0, 0) if metadata["reached"] else metadata["floor"]
    return bool(
        pca.error > max(target.tol, 2 * error)
        or pca.variance_error > max(target.variance_tol, 2 * variance_error)
    )


def _encoded(job: FitJob, pca: PCAState, renew: bool) -> tuple[StoredIndex | None, Encoded | None]:
    """To `renew` the index, a new one and all the codes. Otherwise the codes that are lacking."""
    snapshot, _, weights, compute = job
    if renew or (index := snapshot.commit.index) is None:
        fresh = write_index(snapshot, pca)
        return fresh, encode(snapshot, snapshot.segments, fresh, weights, compute)
    uncoded = [segment for segment in snapshot.segments if segment.codes is None]
    return None, encode(snapshot, uncoded, index, weights, compute) if uncoded else None


def _drift(old: PCAState, new: PCAState, new_explained: float | None) -> Drift:
    inside = np.square(tall.inner(new.components, old.components)).sum(axis=1)
    outside = float(np.average(1 - inside, weights=new.eigenvalues[: new.k]))
    turn_degrees = math.degrees(math.asin(math.sqrt(min(max(outside, 0), 1))))
    return Drift(turn_degrees, new_explained, float(old.eigenvalues[: old.k].sum() / old.total))
