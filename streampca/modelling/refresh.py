"""Choosing between a fit and an update."""

from dataclasses import asdict

from streampca.compute import Compute
from streampca.errors import NoVarianceError
from streampca.model import Model
from streampca.modelling.fit import fit
from streampca.modelling.update import UpdateOptions, update
from streampca.store.log import Store
from streampca.summary import Target


def refresh(store: Store, target: Target, options: UpdateOptions, compute: Compute) -> Model:
    """A model of the images as they are now: by an update, unless a different one is asked for."""
    commit, wanted = store.head(), asdict(target)
    if target.solver == "auto":
        wanted["solver"] = commit.target.get("solver")
    if commit.model and commit.target == wanted:
        return update(store, options, compute)
    try:
        if not commit.n_images:
            raise NoVarianceError(f"{store.name} holds no images, so it has no model.")
        return fit(store, target, compute)
    except NoVarianceError:
        # The fit that later images make possible should be the one that was asked for.
        store.commit("fit", lambda transaction: transaction.set(target=asdict(target), model=None))
        raise
