"""How a TIFF's planes are arranged along axes, and which of them are the channels of one image."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.sources.formats.variables import Axis

Y, X, PAGE, SERIES = Axis("y", "y"), Axis("x", "x"), Axis("page", "n"), Axis("series", "n")


class Spacing(NamedTuple):
    """Where a page's pixels lie along one of its sides."""

    step: float = 0.0  # 0 where the file does not say.
    units: str = ""
    first: float = 0.0  # The centre of the first pixel.

    def on(self, axis: Axis, size: int, shrink: float) -> Axis:
        """The axis with these places, on a level whose pixels are `shrink` times as large."""
        first = self.first + self.step * (shrink - 1) / 2
        return axis.with_steps(size, self.step * shrink, self.units, first)


class Series(NamedTuple):
    """Planes of one size and type, as an array."""

    axes: tuple[Axis, ...]  # Those that lead from plane to plane, the slowest first.
    shape: tuple[int, ...]
    table: Array | None = None  # The plane at each place, or -1. None where they are in order.
    spacings: tuple[Spacing, Spacing] = (Spacing(), Spacing())  # Down and across a page.
    sides: tuple[Axis, Axis] = (Y, X)  # What a page's rows and columns are.
    are_sides_known: bool = True  # False for an array that was saved with no names for its axes.
    # Whether tifffile wrote it, and nothing shows that its channels were meant as such.
    is_doubtful: bool = False

    @classmethod
    def of_pages(cls, numbers: Sequence[int]) -> "Series":
        return cls((PAGE,), (len(numbers),), np.asarray(numbers)).squeezed()

    def squeezed(self) -> "Series":
        """Without the axes of length 1, as tifffile gives it."""
        kept = [place for place, side in enumerate(self.shape) if side != 1]
        shape = tuple(self.shape[place] for place in kept)
        table = None if self.table is None else self.table.reshape(shape)
        return self._replace(axes=tuple(self.axes[p] for p in kept), shape=shape, table=table)

    @property
    def channel_axis(self) -> int | None:
        pairs = enumerate(zip(self.axes, self.shape, strict=True))
        return next((place for place, (axis, n) in pairs if axis.letter == "c" and n > 1), None)

    def plane(self, place: tuple[int, ...]) -> int:
        if self.table is not None:
            return int(self.table[place])
        return int(np.ravel_multi_index(place, self.shape)) if place else 0


class Hyperstack(NamedTuple):
    """Images in the order in which the file holds their first planes."""

    n_images: int
    planes: Callable[[int], Sequence[int]]  # Of one image's channels. -1 is a missing plane.


def hyperstack_of(every_series: Sequence[Series], n_planes: int) -> Hyperstack | None:
    """The images of each series in turn. None where each plane is an image by itself."""
    if all(series.channel_axis is None for series in every_series):
        return None
    if every_series[0].table is None:
        return _in_order(every_series[0], n_planes)
    images: list[list[int]] = []
    for series in every_series:
        assert series.table is not None
        axis = series.channel_axis
        table = series.table[..., None] if axis is None else np.moveaxis(series.table, axis, -1)
        table = table.reshape(-1, table.shape[-1])
        images += table[(table >= 0).any(axis=1)].tolist()
    return Hyperstack(len(images), images.__getitem__)


def _in_order(series: Series, n_planes: int) -> Hyperstack:
    """For planes in row-major order, of which the file may have lost the last ones."""
    axis = series.channel_axis
    assert axis is not None
    n_channels = series.shape[axis]
    step = math.prod(series.shape[axis + 1 :])  # From one channel to the next.

    def planes(number: int) -> range:
        first = number // step * step * n_channels + number % step
        return range(first, first + n_channels * step, step)

    n_rounds, n_left = divmod(n_planes, n_channels * step)
    return Hyperstack(n_rounds * step + min(n_left, step), planes)
