"""Choosing between a fit and an update."""

import functools
from collections.abc import Callable
from dataclasses import asdict

from streampca.errors import BudgetError, NoVarianceError
from streampca.indexing.codes import for_encoding
from streampca.indexing.fit import blank_images, fit, plan_fit
from streampca.indexing.update import UpdateOptions, update
from streampca.pca import solver
from streampca.pca.model import Model
from streampca.pca.options import FitOptions
from streampca.pca.solver.wide.plan import Sizes
from streampca.pca.transforms.preparation import Preparation
from streampca.runtime.compute import Compute
from streampca.store import Snapshot, Store, Transaction, vectors
from streampca.store.long_rows import held_bytes
from streampca.store.transforms import (
    load_preparation,
    load_transform,
    note_map_files,
    write_transform,
)

_MANY_IMAGES = 10**6  # With more, a solve needs no more memory.


def _can_update(snapshot: Snapshot, target: FitOptions, preparation: Preparation) -> bool:
    """Whether the snapshot has the model that is asked for."""
    if snapshot.commit.model is None:
        return False
    stored = FitOptions(**snapshot.commit.target)
    is_alike = target == (stored.automatic() if target.solver == "auto" else stored)
    return is_alike and preparation.is_like(load_preparation(snapshot))


def check_budget(
    snapshot: Snapshot,
    count_new: Callable[[], int],
    target: FitOptions,
    preparation: Preparation,
    compute: Compute,
) -> None:
    """Raise if `refresh` would be refused once the images that `count_new` counts were added.

    Counting takes a listing, so it is left out where any number of images would fit.
    """
    store, commit = snapshot.store, snapshot.commit

    def plan(n_new: int) -> None:
        n_images, model = commit.n_images + n_new, commit.model
        if model is None or not _can_update(snapshot, target, preparation):
            if n_images > 1:
                plan_fit(snapshot, n_images, target, preparation, compute)
        elif n_new:
            data = blank_images(snapshot, load_transform(snapshot), n_new)
            k, widths = model.metadata["k"], model.eigenvalues.shape
            sizes = Sizes(data, k, n_images, widths, center=target.center)
            solver.plan_update(sizes, compute)
            basis_bytes = held_bytes(store, commit.index and commit.index.basis)
            for_encoding(store, vectors.form(snapshot), basis_bytes, compute)

    try:
        plan(_MANY_IMAGES)
    except BudgetError:
        plan(count_new())


def refresh(
    store: Store,
    target: FitOptions,
    preparation: Preparation,
    options: UpdateOptions,
    compute: Compute,
) -> Model:
    """A model of the images as they are now: by an update, unless a different one is asked for."""
    snapshot = Snapshot(store, store.head())
    if _can_update(snapshot, target, preparation):
        # The same mask or weights may have come from another file.
        if not set(preparation.files) <= set(snapshot.commit.map_files):
            store.commit("update", functools.partial(note_map_files, preparation.files))
        return update(store, options, compute)
    try:
        if not snapshot.n_images:
            raise NoVarianceError(f"{store.name} holds no images, so it has no model.")
        return fit(store, target, compute, preparation, options.forget)
    except NoVarianceError:
        store.commit("fit", functools.partial(_remember, store, target, preparation))
        raise


def _remember(
    store: Store, target: FitOptions, preparation: Preparation, transaction: Transaction
) -> None:
    """The fit that later images make possible should be the one that was asked for."""
    transaction.set(target=asdict(target), model=None)
    note_map_files(preparation.files, transaction)
    if not preparation.is_like(load_preparation(Snapshot(store, transaction.state))):
        transform = write_transform(store, preparation, preparation.factors(None, None))
        transaction.own(*transform)
        uncoded = tuple(segment._replace(codes=None) for segment in transaction.state.segments)
        transaction.set(transform=transform, index=None, segments=uncoded, extras={})
