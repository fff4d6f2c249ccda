"""The two formats that are a header and then plain values: .npy and IDX."""

import io
import math
import struct
import weakref
from functools import lru_cache
from typing import IO, Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.sources.parts import BLOCK_BYTES

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_MAX_HEADER_BYTES = 2**16
_SHORT_COLUMN_BYTES = 2**14  # Reading through one is cheaper than seeking over it.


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


class RawStack:
    """An array in an open file. Rows are read, not mapped, so they leave no resident pages."""

    def __init__(self, file: IO[bytes], is_stream: bool = False) -> None:
        self._file, self._is_stream = file, is_stream
        self.shape, self.dtype, self._is_fortran, self._offset = read_header(file)
        self.end_bytes = self._offset + math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        n_values = math.prod(self.shape[1:])
        if self._is_fortran:
            return self._columns(start, stop, n_values).reshape(*self.shape[:0:-1], -1).T
        out = np.empty((stop - start, *self.shape[1:]), self.dtype)
        self._fill(out, start * n_values)
        if stop == self.shape[0]:
            self._file.read(1)  # gzip checks its sum only on reaching the end.
        return out

    def _columns(self, start: int, stop: int, n_columns: int) -> Array:
        if self._is_stream:
            self._spool()
        out = np.empty((n_columns, stop - start), self.dtype)
        n_rows = self.shape[0]
        column_bytes = n_rows * self.dtype.itemsize
        if column_bytes > _SHORT_COLUMN_BYTES:
            for column in range(n_columns):
                self._fill(out[column], column * n_rows + start)
            return out
        step = BLOCK_BYTES // column_bytes
        for first in range(0, n_columns, step):
            whole = np.empty((min(step, n_columns - first), n_rows), self.dtype)
            out[first : first + step] = self._fill(whole, first * n_rows)[:, start:stop]
        return out

    def _spool(self) -> None:
        """Every run of rows is spread over the whole file, and a stream cannot go back cheaply."""
        import shutil
        import tempfile

        copy = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, copy.close)
        self._file.seek(0)
        shutil.copyfileobj(self._file, copy)
        self._file, self._is_stream = copy, False

    def _fill(self, out: Array, first_value: int) -> Array:
        self._file.seek(self._offset + first_value * self.dtype.itemsize)
        buffer = out.reshape(-1).view(np.uint8).data
        if self._file.readinto(buffer) != out.nbytes:  # type: ignore[attr-defined]
            raise InputError("the file is truncated")
        return out
