"""A wide model's arrays, which are written and read in runs of columns, and never held whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streampca.arrays import RUN_VALUES, WIDE_VALUES, Array, Rows
from streampca.errors import ConflictError, DamagedError
from streampca.pca.linalg import slabs
from streampca.store.cache import Cache
from streampca.store.chunks import ArrayRef, encode_columns, metadata, read_chunks, write_array
from streampca.store.log import Store
from streampca.store.snapshot import Snapshot

CHUNKS_HELD = 3  # By each `StoredRows`: enough for threads that read neighbouring columns.


@dataclass(frozen=True, eq=False)
class StoredRows:
    """`Rows`: the first `n_rows` of some arrays, one after another, times `factor`."""

    store: Store
    refs: tuple[ArrayRef, ...]
    n_rows: int
    factor: float = 1.0

    @cached_property
    def _recent(self) -> Cache:
        return Cache(CHUNKS_HELD * sum(ref.chunk_bytes + 1024 for ref in self.refs))

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredRows, (self.store, self.refs, self.n_rows, self.factor)

    @classmethod
    def of(cls, store: Store, *refs: ArrayRef) -> "StoredRows":
        return cls(store, refs, sum(ref.shape[0] for ref in refs))

    @classmethod
    def empty(
        cls,
        store: Store,
        folder: str,
        counts: Sequence[int],
        n_values: int,
        dtype: str,
        tag: str = "",
    ) -> "StoredRows":
        """New arrays of so many rows, still to be filled. Each name has the hex digits `tag`."""
        storage, refs = store.storage, []
        for n_rows in filter(None, counts):
            path = f"{folder}/{storage.new_name().replace('-', f'-{tag}')}"
            refs.append(ArrayRef(path, (n_rows, n_values), dtype, n_rows, False, RUN_VALUES))
        return cls.of(store, *refs)

    def seal(self) -> None:
        """Make the arrays durable, once they are filled."""
        for ref in self.refs:
            self.store.storage.write(f"{ref.path}/zarr.json", metadata(ref))
            self.store.storage.sync(ref.path)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.n_rows, self.refs[0].shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.refs[0].dtype)

    def __len__(self) -> int:
        return self.n_rows

    def __mul__(self, factor: float) -> "StoredRows":
        return replace(self, factor=self.factor * factor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self._read(slice(None), slice(None)).astype(dtype or self.dtype, copy=False)

    def __iter__(self) -> Iterator[Array]:
        return iter(np.asarray(self))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return self._read(*key)
        which = range(self.n_rows)[key]
        if isinstance(which, int):
            return self._read(slice(which, which + 1), slice(None))[0]
        if (which.start, which.step) != (0, 1):
            return self._read(key, slice(None))
        refs = tuple(ref for ref, first in self._placed() if first < max(which.stop, 1))
        return replace(self, refs=refs, n_rows=which.stop)

    def __setitem__(self, key: tuple[slice, slice], values: Array) -> None:
        """Write whole runs of all the rows. Tasks may write other runs at the same time."""
        start = key[1].start // RUN_VALUES
        for number, run in enumerate(np.hsplit(values, range(0, values.shape[1], RUN_VALUES)[1:])):
            chunks = {
                ref.key(start + number): encode_columns(ref, run[first : first + ref.shape[0]])
                for ref, first in self._placed()
            }
            self.store.storage.write_many(chunks)

    def _placed(self) -> Iterator[tuple[ArrayRef, int]]:
        """Each array, with the number of its first row."""
        first = 0
        for ref in self.refs:
            yield ref, first
            first += ref.shape[0]

    def _read(self, rows: slice, columns: slice) -> Array:
        n_rows, (start, stop, _) = len(range(self.n_rows)[rows]), columns.indices(self.shape[1])
        width = self.refs[0].chunk_shape[1]
        numbers = range(start // width, -(-stop // width))

        def piece(number: int) -> Array:
            own = slice(max(start - number * width, 0), stop - number * width)
            return self._run(number)[: self.n_rows][rows, own]

        if len(numbers) == 1:
            found = piece(numbers[0])
        else:
            found = np.empty((n_rows, stop - start), self.dtype)
            for number in numbers:
                first = max(number * width - start, 0)
                found[:, first : (number + 1) * width - start] = piece(number)
        return found if self.factor == 1 else found * self.factor

    def _run(self, number: int) -> Array:
        def read() -> Array:
            try:
                chunks = read_chunks(self.store.storage, [(ref, number) for ref in self.refs])
            except DamagedError:
                self._check_kept()
                raise
            return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)

        return self._recent.fetch(number, read, sum(ref.chunk_bytes for ref in self.refs))

    def _check_kept(self) -> None:
        """Arrays that no kept version uses were cleared away, which is no damage."""
        if self.refs[0].path not in self.store.attempt(self.store.arrays_in_use):
            raise ConflictError(
                f"The model that was being read from {self.store.name} has been replaced and "
                "cleared away. Run the command again, or take `archive.model` again."
            ) from None


def _is_held(store: Store, ref: ArrayRef) -> bool:
    return not ref.chunk_columns or ref.n_bytes <= store.cache.wanted_bytes // 2


def load_rows(snapshot: Snapshot, ref: ArrayRef) -> Rows:
    """The array itself, unless it can be read in runs and would crowd the store's cache."""
    store = snapshot.store
    return snapshot.load(ref)[0] if _is_held(store, ref) else StoredRows.of(store, ref)


def write_rows(
    store: Store, rows: Rows, dtype: str | None = None, n_first: int | None = None
) -> tuple[ArrayRef, ...]:
    """The arrays of `store` that hold `rows` as `dtype`. They are written unless they are there.

    Wide rows are written in runs, and any after the `n_first` go in a second array.
    """
    dtype, n_first = dtype or rows.dtype.name, n_first or len(rows)
    if isinstance(rows, StoredRows):
        if (rows.store.name, rows.dtype.name, rows.factor) == (store.name, dtype, 1):
            return rows.refs
    elif rows.shape[1] < WIDE_VALUES:
        return (write_array(store.storage, "models", np.asarray(rows, dtype)),)
    return copy_rows(store, rows, dtype, n_first)


def copy_rows(store: Store, rows: Rows, dtype: str, n_first: int) -> tuple[ArrayRef, ...]:
    """New arrays of wide rows, written in runs."""
    copy = StoredRows.empty(store, "models", [n_first, len(rows) - n_first], rows.shape[1], dtype)
    for run in slabs.runs(rows.shape[1], RUN_VALUES):
        copy[:, run] = rows[:, run]
    copy.seal()
    return copy.refs


def held_bytes(store: Store, ref: ArrayRef | None) -> int:
    """The memory that `load_rows` of that array takes."""
    if ref is None:
        return 0
    return ref.n_bytes if _is_held(store, ref) else (CHUNKS_HELD + 1) * ref.chunk_bytes
