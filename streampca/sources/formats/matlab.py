"""MATLAB's arrays, with their axes in the order that MATLAB's `size` shows."""

import math
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.sources.formats.raw import Header, RawArray
from streampca.sources.formats.variables import Axis, Entry, Variable

CELLS = "#refs#"  # The group in which version 7.3 keeps what cell arrays hold.
_MOST_LIST_SIDE = 4  # MATLAB has no arrays of one axis, so its lists are thin matrices.
_TAG_BYTES = 8  # Each element of an older file has a tag, and is padded to a multiple of this.
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = {"double": "f8", "single": "f4", "logical": "u1", **{name: name for name in _INTEGERS}}
_CONVENTION = (
    "MATLAB files keep images in several ways. Give --axes in the order of MATLAB's size(), such "
    "as yxn for height x width x images, yx for one picture, or nc for one image a row"
)


class Reversed:
    """MATLAB is column-major, so HDF5 sees its axes backwards."""

    is_fortran = True

    def __init__(self, values: Any) -> None:
        self.unreversed, self.shape, self.dtype = values, values.shape[::-1], values.dtype
        self.chunks = values.chunks and values.chunks[::-1]

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Array:
        key = key if isinstance(key, tuple) else (key,)
        key = (key + tuple(slice(0, side) for side in self.shape[len(key) :]))[::-1]
        is_rows = key[1:] == tuple(slice(0, side) for side in self.unreversed.shape[1:])
        return np.asarray(self.unreversed[key[0] if is_rows else key]).T


class _InPlace:
    """An uncompressed array from before version 7.3. Whole doubles are saved as small integers."""

    is_fortran = True

    def __init__(self, stored: RawArray, dtype: str) -> None:
        self._stored, self.shape, self.dtype = stored, stored.shape, np.dtype(dtype)

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Array:
        return self._stored[key].astype(self.dtype, copy=False)


class _Whole:
    """A compressed or complex array from before version 7.3, which SciPy can only load whole."""

    def __init__(self, file: IO[bytes], name: str, shape: tuple[int, ...], dtype: str) -> None:
        self._file, self._name, self.shape, self.dtype = file, name, shape, np.dtype(dtype)
        self.chunks = (1,) * len(shape)
        self._loaded: Array | None = None

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Array:
        if self._loaded is None:
            from scipy.io import loadmat

            self._file.seek(0)
            self._loaded = loadmat(self._file, variable_names=[self._name])[self._name]
        if self._loaded.dtype.kind == "c":
            raise InputError("it holds complex values, and images need real numbers")
        return self._loaded[key].astype(self.dtype)  # Whole doubles are saved as small integers.


def may_be_images(kind: str, shape: tuple[int, ...]) -> bool:
    """Not text, which is saved as integers, nor the labels and boxes that lie beside photos."""
    return kind in _DTYPES and (len(shape) > 2 or min(shape) > _MOST_LIST_SIDE)


def variable(values: Any) -> Variable:
    """Height x width x colours x images is the only form that MATLAB's own functions share."""
    if len(values.shape) == 4 and values.shape[2] in (1, 3) and values.shape[3] not in (1, 3):
        return Variable(values, tuple(Axis(letter, letter) for letter in "yxcn"))
    return Variable(values, convention=_CONVENTION)


def entries(file: IO[bytes]) -> dict[str, Entry]:
    """The arrays of a file from before version 7.3."""
    from scipy.io import whosmat

    found, listed = {}, whosmat(file)
    for (name, shape, kind), data in zip(listed, _data_elements(file), strict=True):
        if kind not in _DTYPES:
            continue
        dtype = _DTYPES[kind]
        if data and data.n_bytes == math.prod(shape) * data.dtype.itemsize:
            stored = RawArray(file, Header(shape, data.dtype, True, data.offset))
            one = variable(_InPlace(stored, dtype))
        else:
            # SciPy holds a compressed array's bytes beside the array.
            held_bytes = 2 * math.prod(shape) * np.dtype(dtype).itemsize
            one = variable(_Whole(file, name, shape, dtype))._replace(held_bytes=held_bytes)
        found[name] = Entry.of(one)._replace(is_candidate=may_be_images(kind, shape))
    return found


class _Data(NamedTuple):
    dtype: np.dtype[Any]
    offset: int
    n_bytes: int


def _data_elements(file: IO[bytes]) -> Iterator[_Data | None]:
    """Where each variable's values lie, if they are plain real numbers. SciPy reads the tags."""
    from scipy.io.matlab._mio5 import MatFile5Reader, VarReader5
    from scipy.io.matlab._mio5_params import MDTYPES, miCOMPRESSED

    reader = MatFile5Reader(file)
    reader.initialize_read()
    reader.read_file_header()
    tags, dtypes = VarReader5(reader), MDTYPES[reader.byte_order]["dtypes"]
    while not reader.end_of_stream():
        start = file.tell()
        is_compressed = tags.read_full_tag()[0] == miCOMPRESSED
        file.seek(start)
        _, end = reader.read_var_header()
        data = None
        if not is_compressed and end - file.tell() > _TAG_BYTES:
            code, n_bytes = tags.read_full_tag()
            is_last = 0 <= end - file.tell() - n_bytes < _TAG_BYTES  # No imaginary part follows.
            if is_last and code in dtypes:
                data = _Data(dtypes[code], file.tell(), n_bytes)
        yield data
        file.seek(end)
