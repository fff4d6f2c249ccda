"""xarray's objects. One that was opened from a file stays there until its rows are read."""

from functools import partial
from typing import Any

import numpy as np

from streampca.sources.formats import packing
from streampca.sources.formats.variables import Axis, Coordinate, Entry, Variable, axis, text_of


class _Lazy:
    """`data` would load all of an array that Dask does not hold."""

    def __init__(self, variable: Any) -> None:
        self._variable, self.shape, self.dtype = variable, variable.shape, variable.dtype
        chunks = variable.encoding.get("preferred_chunks", {})
        if all(isinstance(chunks.get(name), int) for name in variable.dims):
            self.chunks = tuple(chunks[name] for name in variable.dims)

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        return self._variable[key].to_numpy()


def variable(array: Any) -> Variable:
    """Of a DataArray or an xarray Variable."""
    plain = getattr(array, "variable", array)
    is_held = plain.chunks is not None or getattr(plain, "_in_memory", False)
    axes = tuple(_axis(name, getattr(array, "coords", {})) for name in array.dims)
    name = text_of(getattr(array, "name", ""))
    attributes = _attributes(array, is_held)
    return Variable(plain.data if is_held else _Lazy(plain), axes, attributes, name=name)


def _attributes(array: Any, is_held: bool) -> dict[str, Any]:
    """xarray unpacks a file's values, and leaves their valid range as it was.

    The range outlasts arithmetic, so it says nothing of values that NumPy or Dask hold.
    """
    encoding = array.encoding
    if is_held or "dtype" not in encoding:
        return packing.without_range(array.attrs)
    if encoding.keys().isdisjoint(("scale_factor", "add_offset", "_Unsigned")):
        return dict(array.attrs)
    undone = packing.packing_of(encoding | array.attrs, np.dtype(encoding["dtype"]))
    return packing.with_unpacked_range(array.attrs, undone)


def _axis(name: Any, coordinates: Any) -> Axis:
    if name not in coordinates:
        return axis(str(name))
    coordinate = coordinates[name]
    found = axis(str(name), coordinate.encoding | coordinate.attrs)
    letter = "n" if coordinate.dtype.kind == "M" else found.letter
    return Axis(found.name, letter, partial(_encoded, coordinate.variable))


def _encoded(coordinate: Any) -> Coordinate | None:
    """As a file would hold it, with dates as numbers and their units."""
    from xarray.conventions import encode_cf_variable

    try:
        encoded = encode_cf_variable(coordinate)
    except (NotImplementedError, ValueError):  # No file could hold it, such as a MultiIndex.
        return None
    return Coordinate(encoded.to_numpy(), encoded.attrs)


def entries(dataset: Any) -> dict[str, Entry]:
    arrays = dataset.data_vars.items()
    return {str(key): Entry(a.shape, a.dtype, partial(variable, a)) for key, a in arrays}
