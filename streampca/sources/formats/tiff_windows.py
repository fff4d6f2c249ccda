"""Part of a TIFF page, from only the strips or tiles that it lies in."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError

_READ_BYTES = 2**22  # Of uncompressed rows at a time.

Window = tuple[range, range, range]  # Rows, columns and bands.
_Block = tuple[
    tuple[int, int, int], Array
]  # Its first row, column and band, and its (h, w, bands).


def held_bytes(page: Any) -> int:
    """One strip or tile as it is read, unpacked and put in order."""
    if page.is_final:
        return 2 * min(_READ_BYTES, int(page.nbytes))
    return int(3 * math.prod(page.chunks) * page.dtype.itemsize)


def read(page: Any, offset: int, window: Window) -> Array:
    """(h, w, bands) in the file's type. Uncompressed values begin at `offset`."""
    shape, corner = tuple(map(len, window)), tuple(span.start for span in window)
    out = np.empty(shape, page.dtype)
    for start, block in _rows(page, offset, window) if page.is_final else _segments(page, window):
        if (start, block.shape) == (corner, shape):
            return block
        shared = [
            (max(at, span.start), min(at + side, span.stop))
            for at, side, span in zip(start, block.shape, window, strict=True)
        ]
        out[_from(corner, shared)] = block[_from(start, shared)]
    return out


def _from(corner: tuple[int, ...], box: list[tuple[int, int]]) -> tuple[slice, ...]:
    return tuple(slice(low - at, high - at) for at, (low, high) in zip(corner, box, strict=True))


def _planes(page: Any, bands: range) -> range:
    """A planar page holds one band after another. Any other has them all in one plane."""
    return bands if page.shaped[0] > 1 else range(1)


def _rows(page: Any, offset: int, window: Window) -> Iterator[_Block]:
    (rows, _, bands), (_, _, height, width, n_samples), tif = window, page.shaped, page.parent
    row_bytes = width * n_samples * page.dtype.itemsize
    step = max(1, _READ_BYTES // row_bytes)
    for plane, top in product(_planes(page, bands), rows[::step]):
        n_rows, start = min(step, rows.stop - top), offset + (plane * height + top) * row_bytes
        if start + n_rows * row_bytes > tif.filehandle.size:
            raise InputError("the file is truncated")
        dtype = tif.byteorder + page.dtype.char
        values = tif.filehandle.read_array(dtype, n_rows * width * n_samples, start)
        yield (top, 0, plane), values.reshape(n_rows, width, n_samples)


def _segments(page: Any, window: Window) -> Iterator[_Block]:
    (rows, columns, bands), file = window, page.parent.filehandle
    height, width = page.tilelength or page.rowsperstrip, page.tilewidth or page.imagewidth
    n_down, n_across = -(-page.imagelength // height), -(-page.imagewidth // width)
    for plane, down, across in product(
        _planes(page, bands),
        range(rows.start // height, -(-rows.stop // height)),
        range(columns.start // width, -(-columns.stop // width)),
    ):
        index = (plane * n_down + down) * n_across + across
        start, n_bytes = page.dataoffsets[index], page.databytecounts[index]
        if start + n_bytes > file.size:
            raise InputError("the file is truncated")
        file.seek(start)
        data = file.read(n_bytes) if start and n_bytes else None  # A sparse file leaves some out.
        values, _, shape = page.decode(
            data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader
        )
        values = np.full(shape, page.nodata, page.dtype) if values is None else values
        yield (down * height, across * width, plane), values[0]
