"""An array's grid: its axes, their coordinates and its units, as the store keeps them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.grids import Dimension, Grid
from streampca.sources.formats.packing import packing_of, without_range
from streampca.sources.formats.variables import Axis, Variable, text_of
from streampca.sources.parts import Layout

# The CF attributes that say what numbers mean. Others describe how one file stores them.
DESCRIPTIONS = ("units", "calendar", "standard_name", "long_name", "axis", "positive")


def grid_of(variable: Variable, layout: Layout) -> Grid:
    """Axes that count images keep their whole length, since images are numbered along that."""
    axes = variable.axes or (Axis(),) * len(layout.shape)
    dimensions, unreadable = [], []
    for axis, letter, side, span in zip(
        axes, layout.letters, layout.shape, layout.spans, strict=True
    ):
        if letter == "-" and side > 1:  # `--select` took one place on it.
            continue
        kept = range(side) if letter == "n" else span
        try:
            values, attributes = _coordinate(axis, side)
        except Exception:  # Each library has errors of its own, and the images may well be sound.
            values, attributes = None, {}
            unreadable.append(axis.name)
        values = None if values is None else values[kept.start : kept.stop]
        letter = letter.replace("-", "c")
        dimensions.append(Dimension(axis.name, letter, len(kept), values, attributes))
    attributes = _descriptions(variable.attributes)
    return Grid(tuple(dimensions), variable.name, attributes, tuple(unreadable))


def _coordinate(axis: Axis, side: int) -> tuple[Array | None, Mapping[str, str]]:
    """The axis's coordinate in its real units, if it has a number or a text for each place."""
    if (found := axis.coordinate and axis.coordinate()) is None:
        return None, {}
    values = np.asarray(found.values)
    if values.shape != (side,):
        raise InputError(f"its coordinate does not have {side} values")
    if values.dtype.kind in "SOUT":
        values = np.array([text_of(value) for value in values.tolist()], str)
    elif values.dtype.kind not in "iuf":
        return None, {}
    elif packing := packing_of(without_range(found.attributes), values.dtype):
        # CF lets no coordinate be missing, and longitudes often lie outside their stated range.
        values = packing.unpack(values)
    is_long_float = values.dtype.kind == "f" and values.itemsize > 8  # JSON has no such numbers.
    dtype = np.float64 if is_long_float else values.dtype.newbyteorder("=")
    return values.astype(dtype), _descriptions(found.attributes)


def _descriptions(attributes: Mapping[str, Any]) -> dict[str, str]:
    texts = {name: text_of(attributes.get(name)) for name in DESCRIPTIONS}
    return {name: text for name, text in texts.items() if text}
