"""Plain Zarr arrays on a disk, whose chunks each worker decodes in its own thread.

The `zarr` package passes every chunk through one event loop, which all workers would share.
"""

import contextlib
import math
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from streampca.arrays import Array, spans_of

_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}


def stack_of(array: Any, folder: str) -> Any:
    """The array, or a faster stand-in that gives the same slices."""
    from numcodecs import Blosc, Zstd

    codec = {"zstd": Zstd, "blosc": Blosc}.get(_only_compressor(array))
    is_plain = (
        array.ndim and array.dtype.kind in "iuf" and array.dtype == array.dtype.newbyteorder("<")
    )
    return _Chunks(array, folder, codec().decode) if codec and is_plain else array


def _only_compressor(array: Any) -> str:
    """Its name, if a chunk is row-major values with nothing else done to them."""
    metadata = array.metadata
    if metadata.zarr_format == 2:
        is_plain = metadata.order == "C" and not metadata.filters
        return getattr(metadata.compressor, "codec_id", "") if is_plain else ""
    first, *others = (codec.to_dict() for codec in metadata.codecs)
    is_plain = first in (_LITTLE_ENDIAN, {"name": "bytes"}) and len(others) == 1
    return others[0]["name"] if is_plain else ""


class _Chunks:
    def __init__(self, array: Any, folder: str, decompress: Callable[[bytes], bytes]) -> None:
        self._array, self._folder, self._decompress = array, folder, decompress
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Array:
        spans = spans_of(key, self.shape)
        out = np.empty([len(span) for span in spans], self.dtype)
        for overlaps in product(*map(_overlaps, spans, self.chunks)):
            numbers, in_chunk, in_out = zip(*overlaps, strict=True)
            if (chunk := self._chunk(numbers)) is not None:
                out[in_out] = chunk[in_chunk]
            else:  # Zarr knows what a missing chunk holds, and what to say of a damaged one.
                cuts = (span[place] for span, place in zip(spans, in_out, strict=True))
                out[in_out] = self._array[*(slice(cut.start, cut.stop) for cut in cuts)]
        return out

    def _chunk(self, numbers: tuple[int, ...]) -> Array | None:
        path = f"{self._folder}/{self._array.metadata.encode_chunk_key(numbers)}"
        with contextlib.suppress(OSError, RuntimeError, ValueError), open(path, "rb") as file:
            return np.frombuffer(self._decompress(file.read()), self.dtype).reshape(self.chunks)
        return None


def _overlaps(span: range, side: int) -> list[tuple[int, slice, slice]]:
    """Each chunk that `span` meets: its number, and what they share, as a slice of each."""
    found = []
    for number in range(span.start // side, math.ceil(span.stop / side)):
        first = number * side
        start, stop = max(span.start, first), min(span.stop, first + side)
        in_span = slice(start - span.start, stop - span.start)
        found.append((number, slice(start - first, stop - first), in_span))
    return found
