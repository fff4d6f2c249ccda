"""Fitting a store's model to all of its images."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.errors import ConflictError, DamagedError
from streampca.indexing import pending
from streampca.indexing.codes import encode, for_encoding, write_codes, write_index
from streampca.indexing.learning import Learnt, new_transform
from streampca.indexing.noiseless import noiseless_values
from streampca.indexing.outcome import FitJob, Outcome
from streampca.indexing.spilling import spilled
from streampca.io.records import Record
from streampca.pca import solver
from streampca.pca.datasets import ArrayData
from streampca.pca.model import Model
from streampca.pca.options import FitOptions
from streampca.pca.solver.plan import n_tasks
from streampca.pca.state import Codes, PCAState, WarmStart
from streampca.pca.transforms.preparation import Preparation
from streampca.pca.transforms.transform import Transform
from streampca.recipe import Recipe
from streampca.runtime.compute import Compute
from streampca.store import Commit, Snapshot, Store, Transaction, links, vectors
from streampca.store.datasets import StoredRange
from streampca.store.models import load_pca, write_pca
from streampca.store.scratch import Checkpoints
from streampca.store.transforms import fingerprint, load_preparation, note_map_files
from streampca.store.workspace import StoreWorkspace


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
    is_wide: bool  # Whether it iterates on the short side.


def _all_images(snapshot: Snapshot, weights: Array | None) -> StoredRange:
    if not snapshot.commit.n_images:
        raise snapshot.empty()
    return StoredRange(snapshot, 0, snapshot.commit.n_rows, weights)


@dataclass(frozen=True)
class _Blank(ArrayData):
    """Images to plan with. They take no memory, and cost as much to read as the store's own."""

    least_run: int = 1


def foreseen(store: Store, recipe: Recipe) -> Snapshot:
    """The store to plan for, which need not exist yet."""
    head = store.head() if store.exists() else Commit()
    return Snapshot(store, head.with_recipe(recipe))


def blank_images(snapshot: Snapshot, transform: Transform, n_images: int) -> ArrayData:
    form, storage = transform.form(snapshot.recipe.raw_form), snapshot.store.storage
    images = np.broadcast_to(np.zeros((), form.dtype), (n_images, *form.shape))
    least_run = vectors.least_run(snapshot, transform)
    return _Blank(images, read_bytes=storage.batch_bytes, least_run=least_run)


def plan_fit(
    snapshot: Snapshot,
    n_images: int,
    target: FitOptions,
    preparation: Preparation,
    compute: Compute,
) -> FitPlan:
    """Raises where the fit would be refused. No image is read, or need be there yet."""
    transform = preparation.foreseen(snapshot.recipe.raw_form.shape)
    data, form = (
        blank_images(snapshot, transform, n_images),
        transform.form(snapshot.recipe.raw_form),
    )
    plan, is_wide = solver.first_plan(data, target, compute)
    if not is_wide:  # Otherwise the solver finds the codes itself.
        k = min(max(target.fixed_k, 1), plan.width)
        for_encoding(snapshot.store, form, 4 * k * form.n_values, compute)
    return FitPlan(
        data.n_images,
        form.n_values,
        "tsqr" if solver.is_exact(data, target) and not is_wide else "krylov",
        plan.width,
        plan.max_tasks if is_wide else min(plan.max_tasks, n_tasks(data)),
        plan.workers,
        plan.block_rows,
        n_images * snapshot.recipe.raw_form.row_bytes,
        plan.peak_bytes,
        is_wide,
    )


def fit(
    store: Store,
    target: FitOptions,
    compute: Compute,
    preparation: Preparation | None = None,
    forget: float = 1.0,
) -> Model:
    """Without a `preparation`, the images are prepared as they were for the last fit."""

    def work(commit: Commit) -> Model:
        snapshot = Snapshot(store, commit)
        n_images = _all_images(snapshot, None).n_images
        wanted = preparation or load_preparation(snapshot)
        plan = plan_fit(snapshot, n_images, target, wanted, compute)  # It may refuse.
        job = FitJob(snapshot, target, pending.weights_after(snapshot, forget), compute)
        outcome = _fitted(job, wanted, None if plan.is_wide else _warm(snapshot, target, wanted))

        def change(transaction: Transaction) -> None:
            now = transaction.base.model
            try:
                if now != commit.model and now and now.weights:
                    raise ConflictError(f"Another writer changed the weights in {store.name}.")
                outcome.apply(transaction)
            except ConflictError:  # The fit starts again, and writes all its arrays anew.
                outcome.discard(transaction.base)
                raise
            note_map_files(wanted.files, transaction)
            transaction.pin = now is not None

        return outcome.committed(store.commit("fit", change).commit)

    return store.attempt(work)


def _warm(snapshot: Snapshot, target: FitOptions, preparation: Preparation) -> WarmStart | None:
    """The present basis, unless this very fit made it: the same seed gives the same model."""
    model, n_pending = snapshot.commit.model, pending.n_pending(snapshot)
    if model is None or not preparation.is_like(load_preparation(snapshot)):
        return None
    repeated = replace(FitOptions(**snapshot.commit.target), seed=target.seed) == target
    if repeated and not n_pending and model.metadata["cold"] and model.metadata["reached"]:
        return None
    with contextlib.suppress(DamagedError):  # A fit is how a damaged model is replaced.
        basis = np.asarray(load_pca(snapshot).basis)
        return WarmStart(basis, n_pending < model.metadata["n_images"] // 4)
    return None


def refit(job: FitJob, warm: WarmStart | None) -> Outcome:
    """A new model and index for a store's own target, by whichever solver suits it now."""
    automatic = job._replace(target=job.target.automatic())
    outcome = _fitted(automatic, load_preparation(job.snapshot), warm)
    # The record stays as it was, so that repeating the same `index` command still only updates.
    return replace(outcome, job=outcome.job._replace(target=job.target))


class _Indexer:
    """Writes a fit's index, and its images' codes."""

    def __init__(self, job: FitJob) -> None:
        self._job = job

    def encode(self, pca: PCAState) -> Array:
        snapshot, _, weights, compute = self._job
        self.index = write_index(snapshot, pca)
        encoded = encode(snapshot, snapshot.segments, self.index, weights, compute)
        self.codes = encoded.codes
        return encoded.scatter

    def take(self, pca: PCAState, codes: Codes) -> None:
        self.index = write_index(self._job.snapshot, pca)
        self.codes = write_codes(self._job.snapshot, self.index, codes)


def _fitted(job: FitJob, preparation: Preparation, warm: WarmStart | None) -> Outcome:
    """A model and an index of all the snapshot's images."""
    links.check(job.snapshot)
    _all_images(job.snapshot, None)  # It refuses an empty store.
    with new_transform(job, preparation) as learnt:
        return _solved(job, learnt, warm)


def _solved(job: FitJob, learnt: Learnt, warm: WarmStart | None) -> Outcome:
    snapshot, target, weights, compute = prepared = job._replace(snapshot=learnt.snapshot)
    store, indexer = snapshot.store, _Indexer(prepared)
    images = [s.embeddings or s.images or s.rows for s in snapshot.segments]
    inputs = (images, snapshot.commit.removed, weights is None or weights.tolist())
    checkpoints = Checkpoints(store, repr((*inputs, fingerprint(snapshot))))
    n_noiseless, passes = noiseless_values(prepared)
    with StoreWorkspace(store, "fit") as workspace, spilled(prepared) as readable:
        pca = solver.fit(
            _all_images(readable, weights),
            target,
            compute,
            warm=warm or learnt.warm,
            indexer=indexer,
            checkpoint=checkpoints.recall,
            workspace=workspace,
            n_masked=n_noiseless,
        )
        checkpoints.clear()
        pca = replace(pca, passes=pca.passes + learnt.passes + passes)
        # Updates compare their drift with what a fit can reach on these images.
        metadata: dict[str, Any] = {"cold": warm is None, "reached": pca.meets(target)}
        metadata["floor"] = [pca.error, pca.variance_error]
        stored = write_pca(store, pca, snapshot.commit.n_rows, **metadata)
    resumed = f"Resumed an interrupted fit: {checkpoints.n_resumed} of its passes were done."
    notes = (resumed,) if checkpoints.n_resumed else ()
    job = job._replace(snapshot=job.snapshot.changed(transform=snapshot.commit.transform))
    return Outcome(job, workspace, pca, stored, indexer.index, indexer.codes, notes, is_fit=True)
