"""Gzipped HDF5 arrays, inflated here: h5py would hold its one lock meanwhile, and is slower."""

import contextlib
import math
from itertools import product
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError

_DEFLATE, _SHUFFLE = 1, 2  # HDF5's numbers for its filters.
_SMALL_CHUNK_BYTES = 2**14  # Fetching a smaller one takes about as long as inflating it.


def filters(dataset: Any) -> tuple[int, ...]:
    plist = dataset.id.get_create_plist()
    return tuple(plist.get_filter(number)[0] for number in range(plist.get_nfilters()))


def has_numpys_bytes(dataset: Any) -> bool:
    """Whether HDF5 would hand on the values as they are stored, with no conversion."""
    from h5py import h5t

    return bool(dataset.id.get_type() == h5t.py_create(dataset.dtype, logical=True))


def _is_plain_gzip(dataset: Any) -> bool:
    """Whether the chunks are only gzipped and perhaps shuffled."""
    return filters(dataset) in ((_DEFLATE,), (_SHUFFLE, _DEFLATE)) and has_numpys_bytes(dataset)


def holds_lock(dataset: Any) -> bool:
    """Whether much of the unpacking is h5py's work, which it does for one thread at a time."""
    if _is_plain_gzip(dataset):
        return bool(math.prod(dataset.chunks) * dataset.dtype.itemsize < _SMALL_CHUNK_BYTES)
    return bool(filters(dataset))


def _has_chunks(dataset: Any) -> bool:
    """Whether any chunk was written. If none was, HDF5 gives a garbage size for each."""
    can_tell = hasattr(dataset.id, "chunk_iter")  # From HDF5 1.12.3.
    return can_tell and bool(dataset.id.chunk_iter(lambda _: True))  # It stops at the first.


def stack_of(dataset: Any) -> Any:
    """The dataset, or a faster stand-in that gives the same slices of rows."""
    return _Gzipped(dataset) if _is_plain_gzip(dataset) and _has_chunks(dataset) else dataset


class _Gzipped:
    def __init__(self, dataset: Any) -> None:
        self._dataset, self._is_shuffled = dataset, _SHUFFLE in filters(dataset)
        self.shape, self.dtype, self.chunks = dataset.shape, dataset.dtype, dataset.chunks

    def __getitem__(self, rows: slice | tuple[slice, ...]) -> Array:
        if isinstance(rows, tuple):
            return np.asarray(self._dataset[rows])
        start, stop, _ = rows.indices(self.shape[0])
        sides, chunk_sides = self.shape[1:], self.chunks[1:]
        if sides == chunk_sides:
            return self._tile(start, stop, (0,) * len(sides))
        out = np.empty((stop - start, *sides), self.dtype)
        starts = (range(0, side, step) for side, step in zip(sides, chunk_sides, strict=True))
        for corner in product(*starts):
            place = out[:, *map(slice, corner, np.add(corner, chunk_sides))]
            place[:] = self._tile(start, stop, corner)[*map(slice, place.shape)]
        return out

    def _tile(self, start: int, stop: int, corner: tuple[int, ...]) -> Array:
        """These rows of the chunks that begin at `corner` on the other axes."""
        firsts = range(start - start % self.chunks[0], stop, self.chunks[0])
        n_values, itemsize = math.prod(self.chunks), self.dtype.itemsize
        values = np.empty((len(firsts), n_values * itemsize), np.uint8)
        # Shuffling puts the first bytes of all values together, then the second ones, and so on.
        planes = np.empty((itemsize, n_values), np.uint8) if self._is_shuffled else None
        for first, chunk in zip(firsts, values, strict=True):
            origin = (first, *corner)
            if not self._inflate(origin, chunk if planes is None else planes.reshape(-1)):
                self._read_by_h5py(origin, chunk.view(self.dtype).reshape(self.chunks))
            elif planes is not None:
                for byte, plane in enumerate(planes):  # Many times faster than a transposed copy.
                    chunk[byte::itemsize] = plane
        tile: Array = values.view(self.dtype).reshape(-1, *self.chunks[1:])
        return tile[start % self.chunks[0] :][: stop - start]

    def _inflate(self, origin: tuple[int, ...], out: Array) -> bool:
        """Fill `out` with a chunk's bytes. False if it was never written, or not gzipped."""
        from imagecodecs import DeflateError, deflate_decode

        try:
            skipped_filters, packed = self._dataset.id.read_direct_chunk(origin)
        except RuntimeError:
            return False
        if skipped_filters:
            return False
        with contextlib.suppress(DeflateError):
            if len(deflate_decode(packed, out=out.data)) == len(out):
                return True
        is_at_edge = (np.add(origin, self.chunks) > self.shape).any()
        if is_at_edge and len(packed) == len(out):  # A writer may leave such chunks unfiltered.
            return False
        # h5py would inflate it without a limit, or pad a short one with stray memory.
        raise InputError(f"its chunk at row {origin[0]} is damaged")

    def _read_by_h5py(self, origin: tuple[int, ...], out: Array) -> None:
        values = self._dataset[*map(slice, origin, np.add(origin, self.chunks))]
        out[*map(slice, values.shape)] = values
