"""A source's axes as a reader wants to see them."""

from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.grids import Dimension

_LEAST_YEARS = 3  # A shorter time keeps its own units.


class Axis(NamedTuple):
    label: str
    values: Array  # Finite, and in rising or falling order.


def axis_of(dimension: Dimension, name: str, places: Array | None = None) -> Axis:
    """Its coordinate, if that is of numbers in order. Else `places` or a count, under `name`."""
    name, units = dimension.name or name, str(dimension.attributes.get("units", ""))
    if (values := ordered_coordinate(dimension)) is None:
        label = f"{name} (index)" if dimension.name else name
        return Axis(label, np.arange(dimension.size) if places is None else places)
    if " since " in units:
        return _dated(Axis(name, values), units, dimension.attributes.get("calendar", "standard"))
    return Axis(f"{name} ({units})" if units else name, values)


def ordered_coordinate(dimension: Dimension) -> Array | None:
    values = dimension.coordinate
    if values is None or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        return None
    return values if (values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all() else None


def rises_north(dimension: Dimension) -> bool:
    """Whether it is a map's axis that starts in the south, as drawing it downwards would not."""
    values, attributes = ordered_coordinate(dimension), dimension.attributes
    names = {dimension.name.lower(), attributes.get("units"), attributes.get("standard_name")}
    is_northing = names & {"lat", "latitude", "degrees_north", "projection_y_coordinate"}
    return bool(is_northing and values is not None and values[-1] > values[0])


def _dated(axis: Axis, units: str, calendar: str) -> Axis:
    """In years, or else from its own first date rather than from a far epoch."""
    values = axis.values.astype(np.float64)
    try:
        import cftime

        first, last = cftime.num2date([values.min(), values.max()], units, calendar)
    except (ImportError, ValueError, TypeError, OverflowError):
        return axis._replace(label=f"{axis.label} ({units})")
    if last.year - first.year < _LEAST_YEARS:
        start = str(first)[:19].removesuffix(" 00:00:00")
        return Axis(f"{units.partition(' ')[0]} since {start}", values - values.min())
    years = [date.year + (date.dayofyr - 1) / 366 for date in (first, last)]
    return Axis(f"{axis.label} (year)", np.interp(values, [values.min(), values.max()], years))
