"""NetCDF 3. SciPy reads the header, and the values are read from where it says that they lie."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from streampca.errors import InputError
from streampca.sources.formats.packing import with_netcdf_fill
from streampca.sources.formats.raw import Header, RawArray
from streampca.sources.formats.variables import Axis, Coordinate, Entry, Variable, axis

_MOST_HEADER_BYTES = 2**20  # Of a remote file.


def entries(file: IO[bytes], path: str | None) -> dict[str, Entry]:
    """`path` is the file's, if it is on a disk."""
    from scipy.io import netcdf_file

    if file.read(4) == b"CDF\5":
        raise InputError("it is NetCDF in the CDF-5 form; convert it with `nccopy -k nc4`")
    with open(path, "rb") if path else _header_only(file) as mapped:
        try:
            dataset = netcdf_file(mapped, mmap=True)
        except (ValueError, IndexError, KeyError, TypeError):
            raise InputError("the file is truncated or damaged") from None
        with dataset:
            return {name: _entry(dataset.variables, name, file) for name in dataset.variables}


@contextlib.contextmanager
def _header_only(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """A sparse file of the same length and start. SciPy loads all of any that it cannot map."""
    with tempfile.TemporaryFile() as copy:
        size_bytes = file.seek(0, 2)
        file.seek(0)
        copy.write(file.read(_MOST_HEADER_BYTES))
        copy.truncate(size_bytes)
        copy.seek(0)
        yield copy


def _entry(variables: dict[str, Any], name: str, file: IO[bytes]) -> Entry:
    values = _values(variables[name], file)
    axes = tuple(_axis(one, variables.get(one), file) for one in variables[name].dimensions)
    attributes = with_netcdf_fill(_attributes(variables[name]), values.dtype)
    return Entry.of(Variable(values, axes, attributes))


def _values(variable: Any, file: IO[bytes]) -> RawArray:
    data = whole = variable.data
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    header = Header(data.shape, data.dtype, False, data.ctypes.data - whole.ctypes.data)
    return RawArray(file, header, data.strides)


def _axis(name: str, coordinate: Any, file: IO[bytes]) -> Axis:
    attributes = _attributes(coordinate)
    if coordinate is None or coordinate.dimensions != (name,):
        return axis(name, attributes)
    values = _values(coordinate, file)
    return axis(name, attributes)._replace(coordinate=lambda: Coordinate(values[:], attributes))


def _attributes(variable: Any) -> dict[str, Any]:
    return dict(getattr(variable, "_attributes", {}))
