"""A model's form in a store."""

from dataclasses import replace
from typing import Any

from streampca.arrays import Rows
from streampca.errors import NoModelError
from streampca.pca.model import Drift, Model
from streampca.pca.state import PCAState
from streampca.pca.transforms.transform import Transform
from streampca.store import vectors
from streampca.store.chunks import write_array
from streampca.store.commit import StoredModel
from streampca.store.log import Store
from streampca.store.long_rows import StoredRows, load_rows, write_rows
from streampca.store.snapshot import Snapshot

# The key in a model's metadata for each of the state's numbers.
_KEYS = {name: name for name in ("n_images", "weight", "total", "k", "error", "variance_error")}
_KEYS |= {"eigenvalue_bias": "doubt", "corrected_bias": "credit", "passes": "passes"}
_OPTIONAL = ("center", "noise_floor")  # Format 1 lacks these.


def _stored(snapshot: Snapshot) -> StoredModel:
    if snapshot.commit.model is None:
        raise NoModelError(f"{snapshot.store.name} has no model yet. Run `streampca fit` on it.")
    return snapshot.commit.model


def load_pca(snapshot: Snapshot) -> PCAState:
    """The basis and the sketch of a wide model stay in the store, and are read in runs."""
    stored, store = _stored(snapshot), snapshot.store
    basis: Rows
    sketch: Rows
    if stored.basis.chunk_columns:
        mean, eigenvalues = snapshot.load(stored.mean, stored.eigenvalues)
        basis = StoredRows.of(store, *filter(None, (stored.basis, stored.spare)))
        sketch = StoredRows.of(store, stored.sketch)
    else:
        refs = stored.mean, stored.eigenvalues, stored.basis, stored.sketch
        mean, eigenvalues, basis, sketch = snapshot.load(*refs)
    numbers = {name: stored.metadata[key] for name, key in _KEYS.items()}
    numbers |= {name: stored.metadata[name] for name in _OPTIONAL if name in stored.metadata}
    return PCAState(mean=mean, basis=basis, eigenvalues=eigenvalues, sketch=sketch, **numbers)


def write_pca(store: Store, pca: PCAState, stop: int, **metadata: Any) -> StoredModel:
    """Store a PCA's arrays. Its version, removed images and weights are still to be set."""
    mean, eigenvalues = (
        write_array(store.storage, "models", a) for a in (pca.mean, pca.eigenvalues)
    )
    basis, *spare = write_rows(store, pca.basis, n_first=pca.k)
    (sketch,) = write_rows(store, pca.sketch)
    metadata |= {key: getattr(pca, name) for name, key in _KEYS.items()}
    metadata |= {name: getattr(pca, name) for name in _OPTIONAL}
    metadata["explained"] = float(pca.eigenvalues[: pca.k].sum() / pca.total)
    return StoredModel(0, stop, None, None, mean, basis, eigenvalues, sketch, metadata, *spare)


def as_model(pca: PCAState, shape: tuple[int, ...]) -> Model:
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
        Transform(shape),
        noise_floor=pca.noise_floor,
        spare_variance=pca.eigenvalues[pca.k :] / pca.divisor,
    )


def committed_model(pca: PCAState, snapshot: Snapshot) -> Model:
    """With what the commit says of it. `pca` is the snapshot's."""
    stored = _stored(snapshot)
    drift = stored.metadata.get("drift")
    return replace(
        as_model(pca, vectors.form(snapshot).shape),
        version=stored.version,
        drift=Drift(**drift) if drift else None,
        transform=vectors.transform_of(snapshot).in_memory(),
    )


def load_model(snapshot: Snapshot) -> Model:
    basis = load_rows(snapshot, _stored(snapshot).basis)
    return committed_model(replace(load_pca(snapshot), basis=basis), snapshot)
