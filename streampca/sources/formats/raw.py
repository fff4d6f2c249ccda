"""Arrays of plain values in a file, and the headers of .npy and IDX."""

import io
import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import IO, Any, NamedTuple

import numpy as np

from streampca.arrays import Array, spans_of
from streampca.errors import InputError
from streampca.io.scratch import scratch_file
from streampca.sources.parts import BLOCK_BYTES

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_MAX_HEADER_BYTES = 2**16
_SHORT_GAP_BYTES = 2**14  # Reading through one is cheaper than seeking over it.


class PickledError(InputError):
    """A .npy file holds Python objects."""


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_fortran: bool
    offset: int


def read_header(file: IO[bytes]) -> Header:
    """The header of a .npy or IDX file, whichever this is."""
    head = file.read(4)
    if head == b"\x93NUM":
        head += file.read(8)
        length = int.from_bytes(head[8:10] if head[6:7] == b"\1" else head[8:12], "little")
        rest = length - 2 if head[6:7] == b"\1" else length
        return _npy_header(head + file.read(min(max(rest, 0), _MAX_HEADER_BYTES)))
    if len(head) == 4 and head[:2] == b"\0\0" and head[2] in _IDX_TYPES:
        sides = file.read(4 * head[3])
        if len(sides) == 4 * head[3]:
            shape = struct.unpack(f">{head[3]}I", sides)
            return Header(shape, np.dtype(_IDX_TYPES[head[2]]), False, 4 + len(sides))
    raise InputError("it is not a .npy or IDX file" if head else "the file is empty")


@lru_cache(maxsize=256)
def _npy_header(data: bytes) -> Header:
    from numpy.lib import format as npy

    file = io.BytesIO(data)
    parse = npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
    shape, is_fortran, dtype = parse(file)
    if dtype.hasobject:
        raise PickledError("it holds pickled objects, which are never loaded; save a plain array")
    return Header(shape, dtype, is_fortran and len(shape) > 1, file.tell())


class RawArray:
    """An array in an open file. Values are read, not mapped, so they leave no resident pages."""

    chunks = None  # As h5py says of a dataset that has none.

    def __init__(
        self,
        file: IO[bytes],
        header: Header | None = None,
        strides: tuple[int, ...] | None = None,  # In bytes, if the values are not side by side.
        *,
        is_stream: bool = False,
    ) -> None:
        self._file, self._is_stream = file, is_stream
        self.shape, self.dtype, self.is_fortran, self._offset = header or read_header(file)
        self.end_bytes = self._offset + math.prod(self.shape) * self.dtype.itemsize
        # From here on, axes are in the order of the file: the slowest first.
        sides = self.shape[::-1] if self.is_fortran else self.shape
        self._strides = strides or tuple(
            math.prod(sides[place + 1 :]) * self.dtype.itemsize for place in range(len(sides))
        )

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Array:
        spans = spans_of(key, self.shape)[:: -1 if self.is_fortran else 1]
        out = np.empty([len(span) for span in spans], self.dtype)
        starts = (span.start * stride for span, stride in zip(spans, self._strides, strict=True))
        offset = self._offset + sum(starts)
        is_spread = _extent(out.shape, self._strides, out.itemsize) > out.nbytes
        if self._is_stream and is_spread:  # The next read would go back.
            self._spool()
        if out.size:
            self._read(out, offset, self._strides)
        if self._file.tell() == self.end_bytes:
            self._file.read(1)  # gzip checks its sum only on reaching the end.
        return out.T if self.is_fortran else out

    def _read(self, out: Array, offset: int, strides: tuple[int, ...]) -> None:
        """Fill `out` with the box of values that begins at `offset`."""
        sides = out.shape
        n_bytes = _extent(sides, strides, out.itemsize)
        if n_bytes == out.nbytes:
            self._fill(out, offset)
            return
        is_dense = all(
            strides[place] - _extent(sides[place + 1 :], strides[place + 1 :], out.itemsize)
            <= _SHORT_GAP_BYTES
            for place in range(out.ndim)
            if sides[place] > 1
        )
        if is_dense and n_bytes <= BLOCK_BYTES:
            data = self._fill(np.empty(n_bytes, np.uint8), offset)
            out[:] = np.ndarray(out.shape, self.dtype, data.data, 0, strides)
        elif is_dense and (step := BLOCK_BYTES // strides[0]) > 1:
            for first in range(0, len(out), step):
                self._read(out[first : first + step], offset + first * strides[0], strides)
        else:
            is_plain = _extent(sides[1:], strides[1:], out.itemsize) == out[0].nbytes
            for place in range(len(out)):
                if is_plain:
                    self._fill(out[place : place + 1], offset + place * strides[0])
                else:
                    self._read(out[place], offset + place * strides[0], strides[1:])

    def _spool(self) -> None:
        """A stream cannot go back cheaply."""
        import shutil

        copy = scratch_file(self)
        self._file.seek(0)
        shutil.copyfileobj(self._file, copy)
        self._file, self._is_stream = copy, False

    def _fill(self, out: Array, offset: int) -> Array:
        self._file.seek(offset)
        buffer = out.reshape(-1).view(np.uint8).data
        if self._file.readinto(buffer) != out.nbytes:  # type: ignore[attr-defined]
            raise InputError("the file is truncated")
        return out


def _extent(sides: Sequence[int], strides: Sequence[int], itemsize: int) -> int:
    """The bytes from the start of a box's first value to the end of its last."""
    return itemsize + sum((side - 1) * stride for side, stride in zip(sides, strides, strict=True))
