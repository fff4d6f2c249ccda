"""Packed and missing values, by the CF conventions. The types are those that xarray gives."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.sources.formats.variables import text_of

RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")
_CODING_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
ATTRIBUTES = (*_CODING_ATTRIBUTES, *RANGE_ATTRIBUTES)
_ANY = (-math.inf, math.inf)
_NETCDF_FILL = 9.969209968386869e36  # What NetCDF puts in floats that were never written.
_STRIP_VALUES = 2**17  # So few stay in the processor's cache from one step to the next.


class Packing(NamedTuple):
    packed: np.dtype[Any]  # The type that the file's bytes really have.
    dtype: np.dtype[Any]
    missing: Array
    scale: Any
    offset: Any
    valid: tuple[Any, Any] = _ANY  # The least and the greatest packed value that is not missing.

    @property
    def has_range(self) -> bool:
        return self.valid != _ANY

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
        if self.has_range:
            np.putmask(out, (packed < self.valid[0]) | (packed > self.valid[1]), np.nan)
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


def _bounds(attributes: Mapping[str, Any]) -> list[Any]:
    """The valid range's two ends, each None if absent. As in netCDF4, a malformed one is absent."""

    def numbers(name: str, count: int) -> list[Any]:
        found = np.ravel(attributes.get(name, ()))
        is_sound = len(found) == count and found.dtype.kind in "iuf" and np.isfinite(found).all()
        return list(found) if is_sound else [None] * count

    ends = numbers("valid_range", 2)
    return numbers("valid_min", 1) + numbers("valid_max", 1) if ends[0] is None else ends


def _valid(attributes: Mapping[str, Any], stored: np.dtype[Any], packing: Packing) -> Any:
    """`Packing.valid`, or `_ANY` if the range leaves out no value of the type, or all of them."""
    packed, valid = packing.packed, list(_ANY)
    is_scaled = packing.scale and (packing.scale, packing.offset) != (1, 0)
    for side, bound in enumerate(_bounds(attributes)):
        if bound is None:
            continue
        if packed.kind == "f":
            with np.errstate(over="ignore"):
                valid[side] = bound.astype(packed)  # It is rounded as the values were.
        elif bound.dtype.kind == "f" and is_scaled:
            # CF wants the range packed. A file that gives it as floats means the real units.
            place = np.rint((float(bound) - float(packing.offset)) / float(packing.scale))
            valid[1 - side if packing.scale < 0 else side] = place
        else:
            is_wrapped = packed != stored and bound < 0  # By `_Unsigned`.
            valid[side] = bound.item() + (256**packed.itemsize if is_wrapped else 0)
    least, most = _ANY if packed.kind == "f" else (np.iinfo(packed).min, np.iinfo(packed).max)
    takes_none = max(valid[0], least) > min(valid[1], most)
    takes_all = valid[0] <= least and valid[1] >= most
    return _ANY if takes_none or takes_all else tuple(valid)


def without_range(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in RANGE_ATTRIBUTES}


def with_unpacked_range(attributes: Mapping[str, Any], packing: Packing | None) -> dict[str, Any]:
    """The attributes for values that another library has unpacked, but for their valid range."""
    if packing is None or not packing.has_range:
        return without_range(attributes)
    ends = np.array(packing.valid, np.float64)
    if packing.packed.kind != "f":  # Half way to the next integers, no rounding can matter.
        ends = np.array([np.ceil(ends[0]) - 0.5, np.floor(ends[1]) + 0.5])
    least, most = np.sort(ends * packing.scale + packing.offset)
    return without_range(attributes) | {"valid_min": least, "valid_max": most}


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
    dtype = np.result_type(float_for(packed), *(factor.dtype for factor in factors))
    packing = Packing(packed, dtype, missing, next(iter(scales), 1), next(iter(offsets), 0))
    valid = _valid(attributes, stored, packing)
    if not factors and not len(missing) and valid == _ANY:
        return None if packed == stored else packing._replace(dtype=packed)
    return packing._replace(valid=valid)
