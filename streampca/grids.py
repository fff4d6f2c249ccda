"""A source's axes and coordinates, which let results be given back in its own shape."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from streampca.arrays import Array

NO_ATTRIBUTES: Mapping[str, Any] = {}
INSTANCE = "instance_number"  # The attribute that holds a file's number in its series.


class Dimension(NamedTuple):
    """One axis of a grid."""

    name: str  # Empty where the source gives none.
    letter: str  # As in `--axes`: n counts images, y and x are the picture, and c stays in it.
    size: int
    coordinate: Array | None = None  # A number or a text for each place on the axis.
    attributes: Mapping[str, Any] = NO_ATTRIBUTES  # The coordinate's, such as its units.

    @property
    def identity(self) -> tuple[object, ...]:
        """What is equal for two of the very same, and can be hashed. NaN is equal to NaN here."""
        values = self.coordinate
        data = None if values is None else (values.dtype.str, values.tobytes())
        return (self.name, self.letter, self.size, data, *self.attributes.items())


class Grid(NamedTuple):
    """The axes of an array of images, in the source's own order.

    Images are numbered in row-major order over the axes that count them.
    """

    dimensions: tuple[Dimension, ...]
    name: str = ""  # The variable's.
    attributes: Mapping[str, Any] = NO_ATTRIBUTES  # The values', such as their units.
    # The axes whose coordinates could not be read. An ingest reports them, and no store keeps them.
    unreadable: tuple[str, ...] = ()
    series: str = ""  # It is the same for the files of one DICOM series.
    # The `--every` by which the file was stored. A thinned file with no axes has a grid with no
    # dimensions, only to hold this.
    every: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(dimension.size for dimension in self.dimensions)

    @property
    def counting(self) -> tuple[Dimension, ...]:
        """The axes that count images."""
        return tuple(dimension for dimension in self.dimensions if dimension.letter == "n")

    @property
    def is_plain(self) -> bool:
        """Whether it says no more than a store's own form does."""
        letters = "".join(dimension.letter for dimension in self.dimensions)
        is_named = self.attributes or any(dimension.name for dimension in self.dimensions)
        return not is_named and letters.removeprefix("n") in ("c", "yx", "yxc")

    @property
    def n_images(self) -> int:
        return math.prod(dimension.size for dimension in self.counting)
