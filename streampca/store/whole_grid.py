"""The axes and coordinates of all a store's images as one array, joined from those of its files."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from streampca.grids import Dimension, Grid
from streampca.recipe import Recipe
from streampca.store.arrangement import Arrangement
from streampca.store.times import in_common_units


def whole_grid(arrangement: Arrangement, recipe: Recipe) -> Grid:
    """The axes are in the sources' order, and a picture's have the size at which it is stored."""
    if not (grids := arrangement.grids):
        return plain_grid(arrangement.n_slots, recipe)
    shared = list(map(shared_axis, zip(*(grid.dimensions for grid in grids), strict=True)))
    counting = _counting(arrangement, [axis for axis in shared if axis.letter == "n"])
    picture = _as_stored([axis for axis in shared if axis.letter != "n"], recipe)
    names = {grid.name for grid in grids}
    return Grid(
        _in_order_of(shared, counting, picture),
        names.pop() if len(names) == 1 else "",
        _common(grid.attributes for grid in grids),
    )


def plain_grid(n_images: int, recipe: Recipe) -> Grid:
    return Grid((Dimension("", "n", n_images), *_plain(recipe)))


def _in_order_of(
    own: list[Dimension], counting: list[Dimension], picture: list[Dimension]
) -> tuple[Dimension, ...]:
    """An axis that counts files comes first. So do all that count, if a picture's were changed."""
    is_counting = [axis.letter == "n" for axis in own]
    if is_counting.count(False) != len(picture):
        return (*counting, *picture)
    is_counting = [True] * (len(counting) - sum(is_counting)) + is_counting
    next_counting, next_picture = iter(counting), iter(picture)
    return tuple(next(next_counting if counts else next_picture) for counts in is_counting)


def _common(mappings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    first, *others = mappings
    return {key: value for key, value in first.items() if all(m.get(key) == value for m in others)}


def shared_axis(axes: Sequence[Dimension]) -> Dimension:
    """One axis of all the files, with its coordinate if they agree on that."""
    first = axes[0]
    # A table has each dimension once, so most files hold the very same one.
    others = {id(axis): axis for axis in axes[1:]}.values()
    if all(other.identity == first.identity or _agree(first, other) for other in others):
        return first
    return Dimension(first.name, first.letter, first.size)


def _agree(one: Dimension, other: Dimension) -> bool:
    """Whether they have equal coordinates, even if in different types."""
    is_equal = np.array_equal(np.asarray(one.coordinate), np.asarray(other.coordinate))
    return is_equal and one.attributes == other.attributes


def _counting(arrangement: Arrangement, shared: list[Dimension]) -> list[Dimension]:
    spans = arrangement.inner_spans
    inner = list(map(_cut, shared[len(shared) - len(spans) :], spans))
    if arrangement.is_series:
        return [_joined(arrangement), *inner]
    if arrangement.has_outer_axis:
        return [Dimension("file" if inner else "", "n", arrangement.counts[0]), *inner]
    return inner


def _cut(axis: Dimension, span: range) -> Dimension:
    values = None if axis.coordinate is None else axis.coordinate[span.start : span.stop]
    return axis._replace(size=len(span), coordinate=values)


def _joined(arrangement: Arrangement) -> Dimension:
    """The outer axis of a series. It has a coordinate if all the files have one of one kind."""
    axes, files = [grid.counting[0] for grid in arrangement.grids], arrangement.outer_files
    if (runs := in_common_units(axes)) is None or len({run.dtype.kind == "U" for run in runs}) > 1:
        return Dimension(axes[0].name, "n", len(files))
    starts = np.cumsum([0, *(axis.size for axis in axes)])
    values = np.concatenate(runs)[starts[files] + arrangement.outer_places]
    return axes[0]._replace(size=len(files), coordinate=values)


def _plain(recipe: Recipe) -> list[Dimension]:
    letters = "c" if recipe.size is None else "yxc"
    return [Dimension("", *pair) for pair in zip(letters, recipe.shape, strict=False)]


def _as_stored(picture: list[Dimension], recipe: Recipe) -> list[Dimension]:
    """A picture's axes after the recipe has binned or resized it."""
    stored = {axis.letter: axis.size for axis in _plain(recipe)}
    n_channels = math.prod(axis.size for axis in picture if axis.letter == "c")
    sides = {axis.letter: axis.size for axis in picture if axis.letter != "c"}
    if n_channels != stored.pop("c", 1) or sides.keys() != stored.keys():
        return _plain(recipe)  # Flat rows were folded, or the colour changed.
    if sides == stored:
        return picture
    return [
        axis if axis.letter == "c" else _resized(axis, stored[axis.letter], recipe)
        for axis in picture
    ]


def _resized(axis: Dimension, size: int, recipe: Recipe) -> Dimension:
    """Each stored pixel takes the coordinate of its centre."""
    values = axis.coordinate
    # Cropping and padding scale both sides, even one that ends with the length that it had.
    keeps_extent = recipe.bin or recipe.resize == "stretch"
    if keeps_extent and size == axis.size:
        return axis
    if not keeps_extent or values is None or values.dtype.kind == "U" or axis.size < 2:
        return Dimension(axis.name, axis.letter, size)
    centres = (np.arange(size) + 0.5) * (recipe.bin or axis.size / size) - 0.5
    # An enlarged picture has centres beyond the outermost ones, so the line goes on by a pixel.
    extended = np.pad(values.astype(np.float64), 1, "reflect", reflect_type="odd")
    values = np.interp(centres, np.arange(-1, axis.size + 1), extended)
    return axis._replace(size=size, coordinate=values)
