"""Gzipped HDF5 arrays, inflated here: h5py would hold its one lock meanwhile, and is slower."""

import math
from itertools import product
from typing import Any

import numpy as np

from streampca.arrays import Array

_DEFLATE, _SHUFFLE = 1, 2  # HDF5's numbers for its filters.
_LEAST_CHUNK_BYTES = 2**14  # Below this, a call for each chunk costs more than it saves.


def _filters(dataset: Any) -> tuple[int, ...]:
    plist = dataset.id.get_create_plist()
    return tuple(plist.get_filter(number)[0] for number in range(plist.get_nfilters()))


def _is_plain_gzip(dataset: Any) -> bool:
    """Whether the chunks are only gzipped and perhaps shuffled, and hold NumPy's own bytes."""
    from h5py import h5t

    return (
        _filters(dataset) in ((_DEFLATE,), (_SHUFFLE, _DEFLATE))
        and math.prod(dataset.chunks) * dataset.dtype.itemsize >= _LEAST_CHUNK_BYTES
        and dataset.id.get_type() == h5t.py_create(dataset.dtype, logical=True)
    )


def holds_lock(dataset: Any) -> bool:
    """Whether h5py has to unpack the array, which it does for one thread at a time."""
    return bool(_filters(dataset)) and not _is_plain_gzip(dataset)


def stack_of(dataset: Any) -> Any:
    return _Gzipped(dataset) if _is_plain_gzip(dataset) else dataset


class _Gzipped:
    def __init__(self, dataset: Any) -> None:
        self._dataset, self._is_shuffled = dataset, _SHUFFLE in _filters(dataset)
        self.shape, self.dtype, self.chunks = dataset.shape, dataset.dtype, dataset.chunks

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        out = np.empty((stop - start, *self.shape[1:]), self.dtype)
        lows, highs = (start, *(0 for _ in self.shape[1:])), (stop, *self.shape[1:])
        for spans in product(*map(_spans, lows, highs, self.chunks)):
            corner, in_chunk, in_out = zip(*spans, strict=True)
            try:
                out[in_out] = self._chunk(corner)[in_chunk]
            except (RuntimeError, ValueError):
                # h5py fills in a chunk that was never written, and names the cause of damage.
                whole: Array = self._dataset[rows]
                return whole
        return out

    def _chunk(self, corner: tuple[int, ...]) -> Array:
        from imagecodecs import deflate_decode

        skipped_filters, packed = self._dataset.id.read_direct_chunk(corner)
        values = np.empty((math.prod(self.chunks), self.dtype.itemsize), np.uint8)
        out = values.reshape(-1).data
        if skipped_filters or len(deflate_decode(packed, out=out)) != values.size:
            raise ValueError(corner)
        if self._is_shuffled and self.dtype.itemsize > 1:
            planes, values = values.reshape(self.dtype.itemsize, -1), np.empty_like(values)
            for byte, plane in enumerate(planes):  # Many times faster than one transposed copy.
                values[:, byte] = plane
        chunk: Array = values.view(self.dtype).reshape(self.chunks)
        return chunk


def _spans(low: int, high: int, side: int) -> list[tuple[int, slice, slice]]:
    """For each chunk on an axis: its start, and its overlap with low:high in it and in that."""
    spans = []
    for corner in range(low - low % side, high, side):
        first, last = max(corner, low), min(corner + side, high)
        spans.append((corner, slice(first - corner, last - corner), slice(first - low, last - low)))
    return spans
