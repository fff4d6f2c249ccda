"""What a new model is to be, and that model once it is written but not yet committed."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import ConflictError
from streampca.indexing import choice_of_k
from streampca.indexing.codes import SegmentCodes
from streampca.pca.model import Model
from streampca.pca.options import FitOptions
from streampca.pca.state import PCAState
from streampca.runtime.compute import Compute
from streampca.store import Commit, Snapshot, Transaction
from streampca.store.chunks import write_array
from streampca.store.commit import StoredIndex, StoredModel, StoredTransform, arrays_among
from streampca.store.models import committed_model
from streampca.store.workspace import StoreWorkspace


class FitJob(NamedTuple):
    snapshot: Snapshot  # The images that the model is to describe.
    target: FitOptions
    weights: Array | None  # Rows of (first position, weight). None weighs all as 1.
    compute: Compute


@dataclass(frozen=True)
class Outcome:
    job: FitJob
    workspace: StoreWorkspace
    pca: PCAState
    stored: StoredModel
    index: StoredIndex | None  # None keeps the one in use.
    codes: SegmentCodes = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    is_fit: bool = False  # Whether it read all the images, and so wrote any transform itself.

    def apply(self, transaction: Transaction) -> None:
        """Put it on top of whatever was committed meanwhile."""
        snapshot, state = self.job.snapshot, transaction.state
        if state.lineage != snapshot.commit.lineage:
            raise ConflictError(f"{snapshot.store.name} was compacted or rolled back meanwhile.")
        storage, version = snapshot.store.storage, transaction.base.version + 1
        removed, weights = snapshot.commit.removed, None
        if removed != state.removed and removed:  # Its array may be cleared away at any time.
            removed = write_array(storage, "models", snapshot.removed)
            transaction.own(removed)
        if self.job.weights is not None:
            weights = write_array(storage, "models", self.job.weights)
        transaction.own(weights)
        if (transform := snapshot.commit.transform) != state.transform:
            transaction.set(transform=transform, extras={})  # They were made from the old vectors.
        transaction.set(
            model=self.stored._replace(version=version, removed=removed, weights=weights),
            target=asdict(self.job.target),
            index=self.index._replace(version=version) if self.index else state.index,
            segments=tuple(
                s._replace(codes=self.codes.get((s.start, s.stop), None if self.index else s.codes))
                for s in state.segments
            ),
        )
        transaction.summary |= {"n_components": self.pca.k, "estimated_error": self.pca.error}

    def discard(self, commit: Commit) -> None:
        """Delete those of its arrays that `commit` does not use."""
        used = arrays_among((*self.stored, *(self.index or ()), *self.codes.values()))
        # A wide model that did not change goes on with its arrays, which earlier versions need.
        earlier = self.job.snapshot.commit.arrays()
        own = [used[path] for path in used.keys() - earlier.keys()]
        transform = self.job.snapshot.commit.transform if self.is_fit else None
        self.job.snapshot.store.discard([*own, *(transform or ())], commit)

    def committed(self, commit: Commit) -> Model:
        """Finish after `commit`: its model, with what the user should know."""
        self.discard(commit)
        self.workspace.clear()
        pca, target, notes = self.pca, self.job.target, list(self.notes)
        if (transform := commit.transform) and transform.gap_mean:
            notes += _fit_notes(transform) if self.is_fit else _update_notes(transform)
        notes += choice_of_k.notes(pca, target)
        if not pca.meets(target):
            notes.append(
                f"The tolerance was not reached: the estimated excess error is {pca.error:.1e} "
                f"against {target.tol:.1e}, and the variance error {pca.variance_error:.2%} "
                f"against {target.variance_tol:.2%}. Run `streampca fit` to go further."
            )
        model = committed_model(pca, Snapshot(self.job.snapshot.store, commit))
        n_bytes = math.prod(model.basis.shape) * model.basis.dtype.itemsize
        if n_bytes <= self.job.compute.room_bytes // 2:  # In memory, it outlasts its version.
            model = replace(model, basis=np.asarray(model.basis))
        return replace(model, notes=tuple(notes))


def _fit_notes(transform: StoredTransform) -> Iterator[str]:
    if transform.n_unseen:
        yield f"{transform.n_unseen:,} pixels were missing in every image, and are masked."
    if not transform.gap_share:
        return
    rank, n_rounds = len(transform.gap_ridges), transform.gap_rounds
    if not rank:
        how = "each took its pixel's mean, since no component predicted them better"
    else:
        ending = "settled after" if transform.gap_settled else "had not settled after"
        how = f"were filled from {rank} components. The fill {ending} {n_rounds} rounds"
    yield (
        f"{100 * transform.gap_share:.3g}% of the values were missing, and {how}. Values hidden as "
        f"a test came back with an RMS error of {transform.gap_error:.3g}. The variances and "
        "their errors are those of the filled images."
    )


def _update_notes(transform: StoredTransform) -> Iterator[str]:
    if transform.gap_share:
        yield (
            "Any gaps were filled from the last fit's components, and the variances are those of "
            "the filled images."
        )
