"""Gzipped HDF5 arrays, inflated here: h5py would hold its one lock meanwhile, and is slower."""

import math
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from streampca.arrays import Array

_DEFLATE, _SHUFFLE = 1, 2  # HDF5's numbers for its filters.
_SMALL_CHUNK_BYTES = 2**14  # Fetching a smaller one takes about as long as inflating it.


def _filters(dataset: Any) -> tuple[int, ...]:
    plist = dataset.id.get_create_plist()
    return tuple(plist.get_filter(number)[0] for number in range(plist.get_nfilters()))


def _is_plain_gzip(dataset: Any) -> bool:
    """Whether the chunks are only gzipped and perhaps shuffled, and hold NumPy's own bytes."""
    from h5py import h5t

    is_gzipped = _filters(dataset) in ((_DEFLATE,), (_SHUFFLE, _DEFLATE))
    return is_gzipped and dataset.id.get_type() == h5t.py_create(dataset.dtype, logical=True)


def holds_lock(dataset: Any) -> bool:
    """Whether much of the unpacking is h5py's work, which it does for one thread at a time."""
    if _is_plain_gzip(dataset):
        return bool(math.prod(dataset.chunks) * dataset.dtype.itemsize < _SMALL_CHUNK_BYTES)
    return bool(_filters(dataset))


def stack_of(dataset: Any) -> Any:
    return _Gzipped(dataset) if _is_plain_gzip(dataset) else dataset


class _Gzipped:
    def __init__(self, dataset: Any) -> None:
        self._dataset, self._is_shuffled = dataset, _SHUFFLE in _filters(dataset)
        self.shape, self.dtype, self.chunks = dataset.shape, dataset.dtype, dataset.chunks

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        try:
            return self._rows(start, stop)
        except (RuntimeError, ValueError):
            # h5py fills in a chunk that was never written, and names the cause of damage.
            values: Array = self._dataset[rows]
            return values

    def _rows(self, start: int, stop: int) -> Array:
        sides, chunk_sides = self.shape[1:], self.chunks[1:]
        if sides == chunk_sides:
            return self._tile(start, stop, (0,) * len(sides))
        out = np.empty((stop - start, *sides), self.dtype)
        for corner in product(*map(partial(range, 0), sides, chunk_sides)):
            place = out[:, *map(slice, corner, np.add(corner, chunk_sides))]
            place[:] = self._tile(start, stop, corner)[*map(slice, place.shape)]
        return out

    def _tile(self, start: int, stop: int, corner: tuple[int, ...]) -> Array:
        """These rows of the chunks that begin at `corner` on the other axes."""
        from imagecodecs import deflate_decode

        firsts = range(start - start % self.chunks[0], stop, self.chunks[0])
        n_values, itemsize = math.prod(self.chunks), self.dtype.itemsize
        values = np.empty((len(firsts), n_values * itemsize), np.uint8)
        read = self._dataset.id.read_direct_chunk
        planes = np.empty((itemsize, n_values), np.uint8) if self._is_shuffled else None
        for first, chunk in zip(firsts, values, strict=True):
            skipped_filters, packed = read((first, *corner))
            out = chunk if planes is None else planes.reshape(-1)
            if skipped_filters or len(deflate_decode(packed, out=out.data)) != len(chunk):
                raise ValueError(first)
            if planes is not None:
                for byte, plane in enumerate(planes):  # Many times faster than a transposed copy.
                    chunk[byte::itemsize] = plane
        tile: Array = values.view(self.dtype).reshape(-1, *self.chunks[1:])
        return tile[start % self.chunks[0] :][: stop - start]
