"""Fitting a store's model to all of its images."""

import contextlib
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.errors import ConflictError, DamagedError
from streampca.indexing import pending
from streampca.indexing.codes import encode, for_encoding, write_index
from streampca.indexing.outcome import FitJob, Outcome
from streampca.io.records import Record
from streampca.pca import solver
from streampca.pca.datasets import ArrayData
from streampca.pca.model import Model
from streampca.pca.options import FitOptions
from streampca.pca.solver.plan import n_tasks
from streampca.pca.state import PCAState, WarmStart
from streampca.recipe import Recipe
from streampca.runtime.compute import Compute
from streampca.store import Commit, Snapshot, Store, Transaction, links, vectors
from streampca.store.datasets import StoredRange
from streampca.store.models import load_pca, write_pca
from streampca.store.scratch import Checkpoints


@dataclass(frozen=True)
class FitPlan(Record):
    """What a fit would do."""

    n_images: int
    n_values: int
    solver: str
    n_directions: int  # Kept at first; a share of the variance may need more.
    n_tasks: int
    workers: int
    block_rows: int
    pass_bytes: int
    peak_bytes: int


def _all_images(snapshot: Snapshot, weights: Array | None) -> StoredRange:
    if not snapshot.commit.n_images:
        raise snapshot.empty()
    return StoredRange(snapshot, 0, snapshot.commit.n_rows, weights)


def blank_images(store: Store, recipe: Recipe, n_images: int) -> ArrayData:
    """Images to plan with. They take no memory."""
    return ArrayData(
        np.broadcast_to(np.zeros((), recipe.dtype), (n_images, *recipe.shape)),
        read_bytes=store.storage.batch_bytes,
    )


def plan_fit(
    store: Store, recipe: Recipe, n_images: int, target: FitOptions, compute: Compute
) -> FitPlan:
    """Raises where the fit would be refused. No image is read, or need be there yet."""
    data = blank_images(store, recipe, n_images)
    plan = solver.first_plan(data, target, compute)
    for_encoding(store, recipe, min(max(int(target.k), 1), plan.width), compute)
    return FitPlan(
        data.n_images,
        recipe.n_values,
        "tsqr" if solver.is_exact(data, target) else "krylov",
        plan.width,
        min(plan.max_tasks, n_tasks(data)),
        plan.workers,
        plan.block_rows,
        n_images * recipe.row_bytes,
        plan.peak_bytes,
    )


def fit(store: Store, target: FitOptions, compute: Compute) -> Model:
    def work(commit: Commit) -> Model:
        snapshot = Snapshot(store, commit)
        n_images = _all_images(snapshot, None).n_images
        plan_fit(store, vectors.form(snapshot), n_images, target, compute)  # It may refuse.
        job = FitJob(snapshot, target, pending.weights(snapshot), compute)
        outcome = _fitted(job, _warm(snapshot, target))

        def change(transaction: Transaction) -> None:
            now = transaction.base.model
            if now != commit.model and now and now.weights:
                raise ConflictError(f"Another writer changed the weights in {store.name}.")
            outcome.apply(transaction)
            transaction.pin = now is not None

        return outcome.committed(store.commit("fit", change).commit)

    return store.attempt(work)


def _warm(snapshot: Snapshot, target: FitOptions) -> WarmStart | None:
    """The present basis, unless this very fit made it: the same seed gives the same model."""
    model, n_pending = snapshot.commit.model, pending.n_pending(snapshot)
    if model is None:
        return None
    repeated = snapshot.commit.target | {"seed": target.seed} == asdict(target)
    if repeated and not n_pending and model.metadata["cold"] and model.metadata["reached"]:
        return None
    with contextlib.suppress(DamagedError):  # A fit is how a damaged model is replaced.
        return WarmStart(load_pca(snapshot).basis, n_pending < model.metadata["n_images"] // 4)
    return None


def refit(job: FitJob, warm: WarmStart | None) -> Outcome:
    """A new model and index for a store's own target, by whichever solver suits it now."""
    outcome = _fitted(job._replace(target=job.target.automatic()), warm)
    # The record stays as it was, so that repeating the same `index` command still only updates.
    return replace(outcome, job=job)


def _fitted(job: FitJob, warm: WarmStart | None) -> Outcome:
    """A model and an index of all the snapshot's images."""
    snapshot, target, weights, compute = job
    store, data, written = snapshot.store, _all_images(snapshot, weights), []
    links.check(snapshot)

    def measure(pca: PCAState) -> Array:
        index = write_index(snapshot, pca)
        encoded = encode(snapshot, snapshot.segments, index, weights, compute)
        written.append((index, encoded.codes))
        return encoded.scatter

    images = [segment.images or segment.rows for segment in snapshot.segments]
    inputs = (images, snapshot.commit.removed, weights is None or weights.tolist())
    checkpoints = Checkpoints(store, repr(inputs))
    pca = solver.fit(
        data, target, compute, warm=warm, measure=measure, checkpoint=checkpoints.recall
    )
    checkpoints.clear()
    # Updates compare their drift with what a fit can reach on these images.
    metadata: dict[str, Any] = {"cold": warm is None, "reached": pca.meets(target)}
    metadata["floor"] = [pca.error, pca.variance_error]
    stored = write_pca(store, pca, snapshot.commit.n_rows, **metadata)
    resumed = f"Resumed an interrupted fit: {checkpoints.n_resumed} of its passes were done."
    notes = (resumed,) if checkpoints.n_resumed else ()
    return Outcome(job, pca, stored, *written[0], notes)
