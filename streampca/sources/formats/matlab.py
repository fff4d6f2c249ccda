"""MATLAB's arrays, with their axes in the order that MATLAB's `size` shows."""

import math
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from streampca.arrays import Array, spans_of
from streampca.sources.formats.raw import Header, RawArray
from streampca.sources.formats.variables import Axis, Entry, Variable

CELLS = "#refs#"  # The group in which version 7.3 keeps what cell arrays hold.
_MOST_LIST_SIDE = 4  # MATLAB has no arrays of one axis, so its lists are thin matrices.
_TAG_BYTES = 8  # An older file's elements have tags, and a few values fit inside one.
_COMPLEX_FLAG, _CLASS_BITS = 0x800, 0xFF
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
        key = tuple(slice(span.start, span.stop) for span in spans_of(key, self.shape))[::-1]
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
    """A compressed array from before version 7.3, which SciPy can only load whole."""

    def __init__(self, file: IO[bytes], name: str, shape: tuple[int, ...], dtype: str) -> None:
        self._file, self._name, self.shape, self.dtype = file, name, shape, np.dtype(dtype)
        self.chunks = (1,) * len(shape)
        self._loaded: Array | None = None

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Array:
        if self._loaded is None:
            from scipy.io import loadmat

            self._file.seek(0)
            self._loaded = loadmat(self._file, variable_names=[self._name])[self._name]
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
    for (name, shape, kind), place in zip(listed, _places(file), strict=True):
        if kind not in _DTYPES or place.is_sparse:  # A sparse mask is listed as "logical".
            continue
        dtype, n_values = _DTYPES[kind], math.prod(shape)
        if place.dtype is not None and place.n_bytes == n_values * place.dtype.itemsize:
            stored = RawArray(file, Header(shape, place.dtype, True, place.offset))
            one = variable(_InPlace(stored, dtype))
        else:
            # SciPy holds a compressed array's bytes beside the array.
            held_bytes = 2 * n_values * np.dtype(dtype).itemsize
            one = variable(_Whole(file, name, shape, dtype))._replace(held_bytes=held_bytes)
        if place.is_complex:  # Loading it to find that out would take several times the memory.
            one = one._replace(problem="it holds complex values, and images need real numbers")
        found[name] = Entry.of(one)._replace(is_candidate=may_be_images(kind, shape))
    return found


class _Place(NamedTuple):
    """Where a variable's values lie. It has a `dtype` only if they are plain numbers."""

    is_complex: bool
    is_sparse: bool
    dtype: np.dtype[Any] | None = None
    offset: int = 0
    n_bytes: int = 0


def _places(file: IO[bytes]) -> Iterator[_Place]:
    """One for each variable. SciPy's own readers take the tags and headers apart."""
    from scipy.io.matlab._mio5 import MatFile5Reader, VarReader5, ZlibInputStream
    from scipy.io.matlab._mio5_params import MDTYPES, miCOMPRESSED, mxSPARSE_CLASS

    reader = MatFile5Reader(file)
    reader.read_file_header()
    dtypes = MDTYPES[reader.byte_order]["dtypes"]
    reader.initialize_read()
    while not reader.end_of_stream():
        start, tags = file.tell(), VarReader5(reader)
        code, n_bytes = tags.read_full_tag()
        end, is_compressed = file.tell() + n_bytes, code == miCOMPRESSED
        if is_compressed:
            tags.set_stream(ZlibInputStream(file, n_bytes))
            tags.read_full_tag()
        flags = int(tags.read_numeric()[0])  # They come first.
        place = _Place(bool(flags & _COMPLEX_FLAG), flags & _CLASS_BITS == mxSPARSE_CLASS)
        if not is_compressed:
            file.seek(start)
            reader.read_var_header()
            if end - file.tell() > _TAG_BYTES:
                code, n_bytes = tags.read_full_tag()
                place = place._replace(dtype=dtypes.get(code), offset=file.tell(), n_bytes=n_bytes)
        yield place
        file.seek(end)
