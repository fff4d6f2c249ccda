"""Choosing between a fit and an update."""

from collections.abc import Callable
from dataclasses import asdict

from streampca.errors import BudgetError, NoVarianceError
from streampca.indexing.codes import for_encoding
from streampca.indexing.fit import blank_images, fit, foreseen, plan_fit
from streampca.indexing.update import UpdateOptions, update
from streampca.pca import solver
from streampca.pca.model import Model
from streampca.pca.options import FitOptions
from streampca.pca.solver.wide.plan import Sizes
from streampca.recipe import Recipe
from streampca.runtime.compute import Compute
from streampca.store import Commit, Store
from streampca.store.long_rows import held_bytes

_MANY_IMAGES = 10**6  # With more, a solve needs no more memory.


def _can_update(commit: Commit, target: FitOptions) -> bool:
    """Whether the commit has the model that `target` asks for."""
    wanted = asdict(target)
    if target.solver == "auto":
        wanted["solver"] = commit.target.get("solver")
    return commit.model is not None and commit.target == wanted


def check_budget(
    store: Store, recipe: Recipe, count_new: Callable[[], int], target: FitOptions, compute: Compute
) -> None:
    """Raise if `refresh` would be refused once the images that `count_new` counts were added.

    Counting takes a listing, so it is left out where any number of images would fit.
    """
    snapshot = foreseen(store, recipe)
    commit = snapshot.commit

    def plan(n_new: int) -> None:
        n_images, model = commit.n_images + n_new, commit.model
        if model is None or not _can_update(commit, target):
            if n_images > 1:
                plan_fit(snapshot, n_images, target, compute)
        elif n_new:
            data, widths = blank_images(snapshot, n_new), model.eigenvalues.shape
            solver.plan_update(Sizes(data, model.metadata["k"], n_images, widths), compute)
            for_encoding(
                store, recipe, held_bytes(store, commit.index and commit.index.basis), compute
            )

    try:
        plan(_MANY_IMAGES)
    except BudgetError:
        plan(count_new())


def refresh(store: Store, target: FitOptions, options: UpdateOptions, compute: Compute) -> Model:
    """A model of the images as they are now: by an update, unless a different one is asked for."""
    if _can_update(commit := store.head(), target):
        return update(store, options, compute)
    try:
        if not commit.n_images:
            raise NoVarianceError(f"{store.name} holds no images, so it has no model.")
        return fit(store, target, compute)
    except NoVarianceError:
        # The fit that later images make possible should be the one that was asked for.
        store.commit("fit", lambda transaction: transaction.set(target=asdict(target), model=None))
        raise
