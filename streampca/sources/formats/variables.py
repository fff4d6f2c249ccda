"""The one model of an array source, which each format's adapter fills in from its own metadata."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streampca.grids import NO_ATTRIBUTES
from streampca.unit_names import is_given

_NAMES = {
    "n": "n t time times valid_time frame frames image images sample samples batch member "
    "realization number",
    "y": "y lat latitude rlat grid_latitude projection_y_coordinate south_north row rows",
    "x": "x lon longitude rlon grid_longitude projection_x_coordinate west_east col cols column "
    "columns width",
    "c": "c channel channels band bands rgb color colour",
}
_LETTER_OF_NAME = {name: letter for letter, text in _NAMES.items() for name in text.split()}


class Coordinate(NamedTuple):
    """Where each place on an axis lies."""

    values: Any  # What NumPy takes for an array of one axis.
    attributes: Mapping[str, Any] = NO_ATTRIBUTES  # CF's, such as its units.


class Axis(NamedTuple):
    name: str = ""
    letter: str = "?"  # As in `--axes`, where the file says what the axis is.
    # Only an ingest asks for it, and does so while the file is open.
    coordinate: Callable[[], Coordinate | None] | None = None

    def with_values(self, values: Any, attributes: Mapping[str, Any] = NO_ATTRIBUTES) -> "Axis":
        return self._replace(coordinate=partial(Coordinate, values, attributes))

    def with_steps(self, size: int, step: float, units: str, first: float = 0.0) -> "Axis":
        """The axis with evenly spaced places. A step of 0 says that the file gives none."""
        if not step:
            return self
        return self._replace(coordinate=partial(_evenly_spaced, size, step, units, first))


def _evenly_spaced(size: int, step: float, units: str, first: float) -> Coordinate:
    return Coordinate(first + float(step) * np.arange(size), {"units": units})


class Variable(NamedTuple):
    """An array with what its file says about it."""

    # It has a shape, a dtype and perhaps chunks, and takes a slice or a tuple of slices.
    values: Any
    axes: tuple[Axis, ...] = ()  # Empty where the file names none.
    attributes: Mapping[str, Any] = NO_ATTRIBUTES  # CF's: packing, missing values and units.
    # Set where the format's users do not put the images first, so that a shape says too little.
    convention: str | None = None
    level: int | None = None  # Its place in a pyramid, from the largest.
    held_bytes: int = 0  # What its library holds meanwhile, if that can only load all of it.
    holds_lock: bool = False  # Whether its library unpacks it for one thread at a time.
    problem: str | None = None  # Why its values must not be read from a file that was given.
    name: str = ""

    @property
    def units(self) -> str:
        """Those of its values, or "" if its file does not say."""
        units = text_of(self.attributes.get("units")).strip()
        return units if is_given(units) else ""


class Entry(NamedTuple):
    """One of a file's arrays, before its metadata is read."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    open: Callable[[], Variable]
    home: tuple[str, str] | None = None  # Its file and key, if a link led to another file.
    problem: str | None = None  # Why a link cannot be followed. Its shape is then unknown.
    is_candidate: bool = True  # Whether it may be taken for the images without being named.

    @classmethod
    def of(cls, variable: Variable) -> "Entry":
        return cls(tuple(variable.values.shape), variable.values.dtype, lambda: variable)


def text_of(value: Any) -> str:
    """An attribute as text, which libraries give as bytes, strings or arrays of one."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else ""


def axis(name: str, coordinate: Mapping[str, Any] = NO_ATTRIBUTES) -> Axis:
    """What an axis is, by the CF attributes of its coordinate, or else by its name."""
    kind, standard_name, units = (
        text_of(coordinate.get(key)).lower() for key in ("axis", "standard_name", "units")
    )
    if kind == "t" or " since " in units:
        return Axis(name, "n")
    if kind in ("y", "x"):
        return Axis(name, kind)
    if units.startswith("degree") and units.endswith(("north", "_n", "east", "_e")):
        return Axis(name, "y" if units.endswith(("north", "_n")) else "x")
    return Axis(name, _LETTER_OF_NAME.get(standard_name) or _LETTER_OF_NAME.get(name.lower(), "?"))
