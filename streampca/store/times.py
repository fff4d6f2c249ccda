"""Several files' coordinates in one unit, where each may count time from its own date."""

from collections.abc import Sequence

import numpy as np

from streampca.arrays import Array
from streampca.errors import require
from streampca.grids import Dimension


def in_common_units(axes: Sequence[Dimension]) -> list[Array] | None:
    """Each axis's coordinate in the first one's units, if they all have one that can be."""
    runs = [run for axis in axes if (run := _in_units_of(axes[0], axis)) is not None]
    return runs if len(runs) == len(axes) else None


def _in_units_of(first: Dimension, axis: Dimension) -> Array | None:
    units, own = (one.attributes.get("units", "") for one in (first, axis))
    calendar, own_calendar = (one.attributes.get("calendar", "standard") for one in (first, axis))
    if axis.coordinate is None or (units, calendar) == (own, own_calendar):
        return axis.coordinate
    if " since " not in units or " since " not in own:
        return None
    cftime = require("cftime", "xarray", "Joining times that count from different dates")
    try:
        is_known = np.isfinite(axis.coordinate)
        dates = cftime.num2date(axis.coordinate[is_known], own, own_calendar)
        known = np.asarray(cftime.date2num(dates, units, calendar))
    except (ValueError, TypeError, OverflowError):  # Such as months, which have no one length.
        return None
    if is_known.all():
        return known
    values = np.full(axis.size, np.nan)
    values[is_known] = known
    return values
