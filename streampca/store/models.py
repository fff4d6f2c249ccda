"""A model's form in a store."""

from typing import Any

from streampca.errors import NoModelError
from streampca.pca.model import Drift, Model
from streampca.pca.state import PCAState
from streampca.store import vectors
from streampca.store.chunks import write_array
from streampca.store.commit import StoredModel
from streampca.store.log import Store
from streampca.store.snapshot import Snapshot

# The key in a model's metadata for each of the state's numbers.
_KEYS = {name: name for name in ("n_images", "weight", "total", "k", "error", "variance_error")}
_KEYS |= {"eigenvalue_bias": "doubt", "corrected_bias": "credit", "passes": "passes"}


def _stored(snapshot: Snapshot) -> StoredModel:
    if snapshot.commit.model is None:
        raise NoModelError(f"{snapshot.store.name} has no model yet. Run `streampca fit` on it.")
    return snapshot.commit.model


def load_pca(snapshot: Snapshot) -> PCAState:
    stored = _stored(snapshot)
    names = ("mean", "basis", "eigenvalues", "sketch")
    arrays = snapshot.load(*(getattr(stored, name) for name in names))
    fields: dict[str, Any] = dict(zip(names, arrays, strict=True))
    return PCAState(**fields, **{name: stored.metadata[key] for name, key in _KEYS.items()})


def write_pca(store: Store, pca: PCAState, stop: int, **metadata: Any) -> StoredModel:
    """Store a PCA's arrays. Its version, removed images and weights are still to be set."""
    arrays = (pca.mean, pca.basis, pca.eigenvalues, pca.sketch)
    mean, basis, eigenvalues, sketch = (write_array(store.storage, "models", a) for a in arrays)
    metadata |= {key: getattr(pca, name) for name, key in _KEYS.items()}
    metadata["explained"] = float(pca.eigenvalues[: pca.k].sum() / pca.total)
    return StoredModel(0, stop, None, None, mean, basis, eigenvalues, sketch, metadata)


def as_model(pca: PCAState, shape: tuple[int, ...], stored: StoredModel | None = None) -> Model:
    drift = stored and stored.metadata.get("drift")
    return Model(
        shape,
        pca.mean,
        pca.components,
        pca.variances,
        pca.total_variance,
        pca.n_images,
        pca.error,
        pca.variance_error,
        pca.passes,
        stored.version if stored else 0,
        Drift(**drift) if drift else None,
    )


def load_model(snapshot: Snapshot) -> Model:
    return as_model(load_pca(snapshot), vectors.form(snapshot).shape, _stored(snapshot))
