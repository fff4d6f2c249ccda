"""A transform's form in a store."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from xxhash import xxh3_128

from streampca.arrays import Array, Rows
from streampca.pca.transforms.gap_model import GapModel
from streampca.pca.transforms.preparation import Preparation
from streampca.pca.transforms.transform import Transform
from streampca.store.chunks import ArrayRef, read_chunks, write_array
from streampca.store.commit import StoredTransform, arrays_among
from streampca.store.log import Store, Transaction
from streampca.store.long_rows import CHUNKS_HELD, StoredRows, copy_rows, load_rows, write_rows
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


def load_unfilled(snapshot: Snapshot) -> Transform:
    """The transform without its gap model. It reads its factors when it needs them."""
    stored = snapshot.commit.transform or StoredTransform()
    factors = _StoredValues(snapshot, stored.factors) if stored.factors else None
    return Transform(snapshot.recipe.raw_form.shape, stored.function, factors)


def load_transform(snapshot: Snapshot) -> Transform:
    return replace(load_unfilled(snapshot), gap_model=load_gap_model(snapshot))


def load_gap_model(snapshot: Snapshot) -> GapModel | None:
    """That which the last fit froze, if it met any gap outside the mask."""
    stored, store = snapshot.commit.transform, snapshot.store
    if not (stored and stored.gap_share and stored.gap_mean):
        return None
    mean, ref = _StoredValues(snapshot, stored.gap_mean), stored.gap_basis
    if ref is None:
        return GapModel(mean)
    basis: Rows
    if ref.chunk_columns and snapshot.commit.aids.codes:  # A fit reads it run by run.
        make = functools.partial(StoredRows.of, store, ref)
        basis = store.cache.fetch(("runs", ref.path), make, CHUNKS_HELD * ref.chunk_bytes)
    else:
        basis = load_rows(snapshot, ref)
    return GapModel(mean, basis, np.array(stored.gap_ridges))


def load_stand_in(snapshot: Snapshot) -> GapModel | None:
    """For gaps that the last fit did not meet: the model itself, as in `Model.vectors`."""
    commit = snapshot.commit
    if model := commit.model:
        k, (mean, eigenvalues) = model.metadata["k"], snapshot.load(model.mean, model.eigenvalues)
        basis = load_rows(snapshot, model.basis)[:k]
        return GapModel.of(mean, basis, eigenvalues[:k], model.metadata["total"], commit.n_masked)
    ref = (commit.transform and commit.transform.gap_mean) or (commit.index and commit.index.mean)
    return GapModel(_StoredValues(snapshot, ref)) if ref else None


def load_preparation(snapshot: Snapshot) -> Preparation:
    stored = snapshot.commit.transform or StoredTransform()
    mask, weights = (snapshot.load(r)[0] if r else None for r in (stored.mask, stored.weights))
    files = snapshot.commit.map_files
    return Preparation(stored.function, stored.standardize, mask, weights, files)


def note_map_files(files: Iterable[str], transaction: Transaction) -> None:
    """They are kept apart from the transform, as they hold no images once it is gone either."""
    transaction.set(map_files=tuple(dict.fromkeys((*transaction.state.map_files, *files))))


class NewArrays:
    """Arrays for a transform in the making. As a context, it deletes all that it is not to keep."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._refs: set[ArrayRef] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete(*self._refs)

    def own(self, ref: ArrayRef) -> ArrayRef:
        self._refs.add(ref)
        return ref

    def write(self, values: Array) -> ArrayRef:
        return self.own(write_values(self._snapshot.store, values))

    def write_basis(self, rows: Rows) -> ArrayRef:
        store = self._snapshot.store
        if isinstance(rows, StoredRows):  # Their own array may have more rows, and soon goes.
            return self.own(copy_rows(store, rows, "float32", len(rows))[0])
        return self.own(write_rows(store, rows, "float32")[0])

    def keep(self, values: Iterable[object]) -> None:
        self._refs.difference_update(arrays_among(values).values())

    def delete(self, *refs: ArrayRef | None) -> None:
        self.keep(refs)
        self._snapshot.store.discard(refs, self._snapshot.commit)


def write_transform(
    store: Store,
    preparation: Preparation,
    factors: Array | None,
    write: Callable[[Array], ArrayRef] | None = None,
) -> StoredTransform:
    """What concerns gaps is still to be set."""
    write = write or functools.partial(write_values, store)
    arrays = (preparation.mask, preparation.weights, factors)
    mask, weights, ref = (None if a is None else write(a) for a in arrays)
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
        if isinstance(field, ArrayRef) and name != "gap_basis"
    }
    if stored.gap_basis:
        (copies["gap_basis"],) = write_rows(store, load_rows(source, stored.gap_basis))
    return stored._replace(**copies)


def fingerprint(snapshot: Snapshot) -> tuple[object, ...]:
    """It is equal for transforms that were asked for alike and learnt the same, in any stores."""

    def digest(ref: ArrayRef) -> str:
        hashed = xxh3_128()
        for chunk in range(ref.n_chunks):  # A wide gap model may be too large to hold.
            (values,) = read_chunks(snapshot.store.storage, [(ref, chunk)])
            hashed.update(np.ascontiguousarray(values).data)
        return hashed.hexdigest()

    fields = snapshot.commit.transform or StoredTransform()
    return tuple(digest(field) if isinstance(field, ArrayRef) else field for field in fields)
