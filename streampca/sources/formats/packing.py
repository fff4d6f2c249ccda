"""Packed and missing values, by the CF conventions. The types are those that xarray gives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.sources.formats.variables import text_of

ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_NETCDF_FILL = 9.969209968386869e36  # What NetCDF puts in floats that were never written.
_STRIP_VALUES = 2**17  # So few stay in the processor's cache from one step to the next.


class Packing(NamedTuple):
    packed: np.dtype[Any]  # The type that the file's bytes really have.
    dtype: np.dtype[Any]
    missing: Array
    scale: Any
    offset: Any

    def unpack(self, block: Array) -> Array:
        """`block * scale + offset`, with NaN for what is missing."""
        out = np.empty(block.shape, self.dtype)
        source, target = block.reshape(-1), out.reshape(-1)
        for start in range(0, len(source), _STRIP_VALUES):
            strip = slice(start, start + _STRIP_VALUES)
            self._unpack_into(target[strip], source[strip].astype(self.packed, copy=False))
        return out

    def _unpack_into(self, out: Array, packed: Array) -> None:
        out[:] = packed
        for value in self.missing:
            if (is_missing := packed == value).any():
                np.putmask(out, is_missing, np.nan)
        if self.scale != 1:
            out *= self.scale
        if self.offset != 0:
            out += self.offset


def float_for(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The smallest float that holds such values, and so NaN as well."""
    return np.result_type(dtype, np.float32)


def with_netcdf_fill(attributes: Mapping[str, Any], dtype: np.dtype[Any]) -> Mapping[str, Any]:
    is_wide_float = dtype.kind == "f" and dtype.itemsize >= 4
    return {"_FillValue": _NETCDF_FILL, **attributes} if is_wide_float else attributes


def _numbers(attributes: Mapping[str, Any], name: str) -> Array:
    value = attributes.get(name)
    try:
        numbers = np.ravel([] if value is None else value)
        return numbers if numbers.dtype.kind in "iuf" else numbers.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"its {name} is {value!r}, which is not a number") from None


def _missing(attributes: Mapping[str, Any], stored: np.dtype[Any], packed: np.dtype[Any]) -> Array:
    found = []
    for value in (*_numbers(attributes, "_FillValue"), *_numbers(attributes, "missing_value")):
        with np.errstate(all="ignore"):
            own, seen = value.astype(stored), value.astype(packed)
        # A float is rounded as the values were. A number that no integer equals marks nothing.
        if not np.isnan(value) and (stored.kind == "f" or value in (own, seen)):
            found.append(own.astype(packed) if own == value else seen)
    return np.unique(np.array(found, packed))


def packing_of(attributes: Mapping[str, Any], stored: np.dtype[Any]) -> Packing | None:
    """None if the values are to be taken as they are."""
    if stored.kind not in "iuf" or not any(name in attributes for name in ATTRIBUTES):
        return None
    packed = stored = stored.newbyteorder("=")
    if stored.kind == "i" and text_of(attributes.get("_Unsigned")).lower() == "true":
        packed = np.dtype(f"u{stored.itemsize}")
    scales, offsets = _numbers(attributes, "scale_factor"), _numbers(attributes, "add_offset")
    if max(len(scales), len(offsets)) > 1:
        raise InputError("it has several values of scale_factor or add_offset")
    missing = _missing(attributes, stored, packed)
    factors = [*scales, *offsets]
    if not factors and not len(missing):
        return None if packed == stored else Packing(packed, packed, missing, 1, 0)
    dtype = np.result_type(float_for(packed), *(factor.dtype for factor in factors))
    return Packing(packed, dtype, missing, next(iter(scales), 1), next(iter(offsets), 0))
