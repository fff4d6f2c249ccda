"""What has changed among a store's images since its model was made."""

import numpy as np

from streampca.arrays import Array
from streampca.store import Snapshot


def n_new(snapshot: Snapshot) -> int:
    """Images that the model has not taken in."""
    model, n_rows = snapshot.commit.model, snapshot.commit.n_rows
    return snapshot.n_live(model.stop if model else 0, n_rows)


def owed(snapshot: Snapshot) -> Array:
    """The positions of removed images that the model still counts."""
    if (model := snapshot.commit.model) is None or model.removed == snapshot.commit.removed:
        return np.empty(0, np.int64)
    gone = snapshot.removed_in(0, model.stop)
    return np.setdiff1d(gone, snapshot.positions(model.removed), assume_unique=True)


def n_pending(snapshot: Snapshot) -> int:
    return n_new(snapshot) + len(owed(snapshot))


def weights(snapshot: Snapshot) -> Array | None:
    """The model's rows of (first position, weight), if it has forgotten anything."""
    model = snapshot.commit.model
    return snapshot.load(model.weights)[0] if model and model.weights else None


def forgets(snapshot: Snapshot, forget: float) -> bool:
    """With no new image, the weights would keep their ratios. So a rerun forgets nothing more."""
    return forget != 1 and snapshot.commit.model is not None and n_new(snapshot) > 0


def weights_after(snapshot: Snapshot, forget: float) -> Array | None:
    """As `weights`, once the model's images have become `forget` times as heavy."""
    steps, model = weights(snapshot), snapshot.commit.model
    if model is None or not forgets(snapshot, forget):
        return steps
    steps = np.array([[0, 1.0]]) if steps is None else steps[steps[:, 0] < model.stop]
    return np.concatenate([steps * [1, forget], [[model.stop, 1.0]]])
