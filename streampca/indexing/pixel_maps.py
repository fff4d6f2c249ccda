"""Masks and weights: a value for each of a store's pixels, from a picture, an array or its grid."""

import re
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.grids import Dimension
from streampca.indexing.placing import placed
from streampca.indexing.source_frames import SourceFrames
from streampca.io.urls import Options
from streampca.sources.reading.maps import AREA, NONE, Map, read_map

# Vectors are float32, and hold values times the roots of these.
_LEAST_WEIGHT, _MOST_WEIGHT = 1e-50, 1e30
_LATITUDE_NAMES = ("lat", "lats", "latitude", "rlat", "grid_latitude")
_LATITUDE_UNITS = re.compile(r"degrees?[_ ]?n(orth)?")
_POLE_ROUNDING = 1e-4  # In degrees.


def read(given: Any, what: str, options: Options) -> Map | str | None:
    """The "mask" or the "weights" as a map, unless a word or nothing was given."""
    words = (NONE, AREA) if what == "weights" else (NONE,)
    if given is None or (isinstance(given, str) and given in words):
        return given
    return read_map(given, what, options)


def mask_of(found: Map | str, frames: SourceFrames) -> Array | None:
    """(D,) uint8: 0 at each stored pixel that a zero or missing one of the mask feeds."""
    if isinstance(found, str):
        return None
    if found.is_lossy:
        raise InputError("The mask is a JPEG, which does not keep zeros exact. Give it as a PNG.")
    is_masked = ~(np.abs(found.values.astype(np.float64)) > 0)
    return np.asarray(placed(found._replace(values=is_masked), "mask", frames) == 0, np.uint8)


def weights_of(found: Map | str, frames: SourceFrames) -> Array | None:
    """(D,) float64. A missing weight is 0."""
    if isinstance(found, str):
        return _areas(frames) if found == AREA else None
    values = np.where(np.isnan(found.values), 0, found.values).astype(np.float64)
    if values.min() < 0:
        raise InputError(f"Weights cannot be negative, and one is {values.min():g}.")
    if values.max() > _MOST_WEIGHT:
        raise InputError(
            f"A weight can be at most {_MOST_WEIGHT:g}, and one is {values.max():g}. Scale them "
            "down, or make those that mark missing values NaN."
        )
    weights = placed(found._replace(values=values), "weights", frames)
    return np.where(weights < _LEAST_WEIGHT, 0, weights)


def _areas(frames: SourceFrames) -> Array:
    """The cosine of the latitude at each pixel's centre."""
    axis = next(filter(_is_latitude, frames.dimensions), None)
    if axis is None or axis.coordinate is None or axis.coordinate.dtype.kind not in "iuf":
        raise InputError(
            "--weights area needs a latitude along one of the images' axes, on which all the "
            "sources agree. Give the weights as a file instead."
        )
    degrees = axis.coordinate.astype(np.float64)
    if axis.attributes.get("units", "").lower().startswith("rad"):
        degrees = np.degrees(degrees)
    if not np.abs(degrees).max() <= 90 + _POLE_ROUNDING:
        raise InputError(
            f"--weights area needs latitudes from -90 to 90 degrees, and {axis.name} runs from "
            f"{degrees.min():g} to {degrees.max():g}. Give the weights as a file instead."
        )
    degrees = placed(Map(degrees, (axis,)), "latitudes", frames)
    return np.where(np.abs(degrees) < 90 - _POLE_ROUNDING, np.cos(np.radians(degrees)), 0)


def _is_latitude(axis: Dimension) -> bool:
    """By the CF conventions, or else by its name. On a rotated grid, it is that grid's own."""
    units, standard = (axis.attributes.get(key, "").lower() for key in ("units", "standard_name"))
    is_named = standard in _LATITUDE_NAMES or axis.name.lower() in _LATITUDE_NAMES
    return is_named or bool(_LATITUDE_UNITS.fullmatch(units))
