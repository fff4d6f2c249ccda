"""A transform's form in a store."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from streampca.arrays import Array
from streampca.pca.transforms.gap_model import GapModel
from streampca.pca.transforms.preparation import Preparation
from streampca.pca.transforms.transform import Transform
from streampca.store.chunks import ArrayRef, write_array
from streampca.store.commit import StoredTransform
from streampca.store.log import Store
from streampca.store.snapshot import Snapshot


@dataclass(frozen=True)
class _StoredValues:
    """A value for each pixel. Only the chunks of a run that is asked for are read."""

    snapshot: Snapshot
    ref: ArrayRef

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return np.dtype(self.ref.dtype)

    def __getitem__(self, run: slice, /) -> Array:
        return self.snapshot.load_run(self.ref, run)


def load_transform(snapshot: Snapshot) -> Transform:
    """It reads its arrays when it needs them."""
    commit = snapshot.commit
    stored = commit.transform or StoredTransform()
    # Gaps that came after a fit which met none take the mean of its index, until the next fit.
    mean = stored.gap_mean or (commit.index.mean if commit.has_gaps and commit.index else None)
    return Transform(
        snapshot.recipe.shape,
        stored.function,
        _StoredValues(snapshot, stored.factors) if stored.factors else None,
        GapModel(_StoredValues(snapshot, mean)) if mean else None,
    )


def load_preparation(snapshot: Snapshot) -> Preparation:
    stored = snapshot.commit.transform or StoredTransform()
    mask, weights = (snapshot.load(r)[0] if r else None for r in (stored.mask, stored.weights))
    return Preparation(stored.function, stored.standardize, mask, weights)


def write_transform(
    store: Store, preparation: Preparation, factors: Array | None
) -> StoredTransform:
    """What concerns gaps is still to be set."""
    arrays = (preparation.mask, preparation.weights, factors)
    mask, weights, ref = (None if a is None else write_values(store, a) for a in arrays)
    n_masked = 0 if factors is None else int(np.count_nonzero(factors == 0))
    return StoredTransform(
        preparation.function, preparation.standardize, mask, weights, ref, n_masked
    )


def write_values(store: Store, values: Array) -> ArrayRef:
    return write_array(store.storage, "models", values)


def copy_transform(source: Snapshot, store: Store) -> StoredTransform | None:
    """The source's, with its arrays written into `store`."""
    if (stored := source.commit.transform) is None:
        return None
    copies: dict[str, Any] = {
        name: write_values(store, source.load(field)[0])
        for name, field in stored._asdict().items()
        if isinstance(field, ArrayRef)
    }
    return stored._replace(**copies)


def fingerprint(snapshot: Snapshot) -> tuple[object, ...]:
    """It is equal for transforms that were asked for alike and learnt the same, in any stores."""
    return tuple(
        xxh3_128_hexdigest(snapshot.load(field)[0].data) if isinstance(field, ArrayRef) else field
        for field in snapshot.commit.transform or StoredTransform()
    )
