"""A store's images laid out as their sources had them: a series, a scan or a cube."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.errors import require
from streampca.grids import Dimension, Grid
from streampca.recipe import Recipe
from streampca.store import grids
from streampca.store.order import source_order
from streampca.store.snapshot import Snapshot

_MOST_HOLE_BYTES = 8 << 20  # That `with_holes` makes at once.


class Arrangement:
    """Image `positions[i]` stands at `slots[i]`, in row-major order over the axes of `counts`.

    The slots rise. One that no image takes, such as a point that was removed from a scan, is a
    hole. Files that share no axes give one plain axis of images.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._recipe, order = snapshot.recipe, source_order(snapshot)
        self.positions, self._files = order.positions, order.file_numbers
        self._indexes = np.maximum(order.indexes, 0)
        known = grids.load(snapshot)
        found = [grid for file in order.files if (grid := known.get(file))] if known else []
        self._grids = found if len(found) == len(order.files) and self._are_alike(found) else []
        self.slots = np.arange(len(self.positions))
        self.counts: tuple[int, ...] = (len(self.positions),)
        if self._grids and len(self._grids[0].counting) > 1:
            self._lay_out_on_several_axes()

    @property
    def n_slots(self) -> int:
        return math.prod(self.counts)

    def _are_alike(self, found: list[Grid]) -> bool:
        """Whether the files have the same axes, and each image a place on its file's."""
        if len({tuple(one[:2] for one in grid.dimensions) for grid in found}) != 1:
            return False
        first = 1 if _is_series(found) else 0
        if len({tuple(one.size for one in grid.counting[first:]) for grid in found}) > 1:
            return False
        sizes = np.array([grid.n_images for grid in found])
        return bool((self._indexes < sizes[self._files]).all())

    def _lay_out_on_several_axes(self) -> None:
        """A series runs on along its first axis. Other files get an axis of their own."""
        counting = self._grids[0].counting
        self._is_series = _is_series(self._grids)
        inner = [dimension.size for dimension in counting[1 if self._is_series else 0 :]]
        outer, rest = np.divmod(self._indexes, math.prod(inner))
        is_new = np.ones(len(outer), bool)
        is_new[1:] = (np.diff(self._files) != 0) | (np.diff(outer) != 0)
        self._outer = self._files[is_new], outer[is_new]
        places = np.unravel_index(rest, inner)
        self._spans = [range(place.min(), place.max() + 1) for place in places]
        self.counts = (int(is_new.sum()), *map(len, self._spans))
        shifted = [place - span.start for place, span in zip(places, self._spans, strict=True)]
        self.slots = np.asarray(np.ravel_multi_index([is_new.cumsum() - 1, *shifted], self.counts))
        if len(self._grids) == 1 and not self._is_series:
            self.counts = self.counts[1:]

    @cached_property
    def grid(self) -> Grid:
        """The axes of all the images as one array, in the sources' order and at the stored size."""
        if not self._grids:
            return Grid((Dimension("", "n", self.n_slots), *_plain(self._recipe)))
        shared = list(map(_shared, zip(*(grid.dimensions for grid in self._grids), strict=True)))
        counting = self._counting([one for one in shared if one.letter == "n"])
        picture = _as_stored([one for one in shared if one.letter != "n"], self._recipe)
        letters = "".join(one.letter for one in shared).rjust(len(counting) + len(picture), "n")
        if letters.count("n") != len(counting) or len(letters) != len(counting) + len(picture):
            letters = "n" * len(counting) + "p" * len(picture)
        dimensions = [(counting if letter == "n" else picture).pop(0) for letter in letters]
        names = {grid.name for grid in self._grids}
        attributes = _common(grid.attributes for grid in self._grids)
        return Grid(tuple(dimensions), names.pop() if len(names) == 1 else "", attributes)

    def _counting(self, shared: list[Dimension]) -> list[Dimension]:
        if not shared:
            return [Dimension("", "n", self.n_slots)]
        firsts = [grid.counting[0] for grid in self._grids]
        if len(shared) == 1:
            return [_joined(firsts, self._files, self._indexes)]
        inner = list(map(_cut, shared[-len(self._spans) :], self._spans))
        if self._is_series:
            return [_joined(firsts, *self._outer), *inner]
        return [Dimension("file", "n", len(firsts)), *inner] if len(firsts) > 1 else inner

    def with_holes(self, blocks: Iterable[Array]) -> Iterator[Array]:
        """Blocks of a row for each slot, from those of a row for each image. Holes are NaN."""
        if len(self.slots) == self.n_slots:
            yield from blocks
            return
        n_done, start = 0, 0
        for block in blocks:
            slots = self.slots[n_done : n_done + len(block)]
            n_done += len(block)
            stop = int(slots[-1]) + 1 if n_done < len(self.slots) else self.n_slots
            step = max(1, _MOST_HOLE_BYTES // block[0].nbytes)
            for first in range(start, stop, step):
                out = np.full((min(step, stop - first), *block.shape[1:]), np.nan, block.dtype)
                own = slice(*np.searchsorted(slots, [first, first + len(out)]))
                out[slots[own] - first] = block[own]
                yield out
            start = stop


def _is_series(found: Sequence[Grid]) -> bool:
    """Whether each file goes on where another ends, along the first axis that counts images."""
    if len(found[0].counting) < 2:
        return True
    firsts = [grid.counting[0] for grid in found]
    if len(found) == 1 or all(one.size == 1 for one in firsts):
        return len(found) > 1
    starts = {
        (one.coordinate[0], one.attributes.get("units"))
        for one in firsts
        if one.coordinate is not None
    }
    return len(starts) == len(found)


def _common(mappings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    first, *others = mappings
    return {key: value for key, value in first.items() if all(m.get(key) == value for m in others)}


def _shared(dimensions: Sequence[Dimension]) -> Dimension:
    """One axis of all the files, with its coordinate if they agree on that."""
    first = dimensions[0]
    # A table has each dimension once, so most files hold the very same one.
    for other in {id(one): one for one in dimensions[1:]}.values():
        is_equal = np.array_equal(np.asarray(first.coordinate), np.asarray(other.coordinate))
        if not is_equal or first.attributes != other.attributes:
            return Dimension(*first[:3])
    return first


def _cut(dimension: Dimension, span: range) -> Dimension:
    values = dimension.coordinate
    values = None if values is None else values[span.start : span.stop]
    return dimension._replace(size=len(span), coordinate=values)


def _joined(dimensions: Sequence[Dimension], files: Array, places: Array) -> Dimension:
    """One axis through all the files, which has place `places[i]` of file `files[i]`."""
    first = dimensions[0]
    runs = [_in_units_of(first, dimension) for dimension in dimensions]
    if any(run is None for run in runs):
        return Dimension(first.name, "n", len(files))
    starts = np.cumsum([0, *(dimension.size for dimension in dimensions)])
    values = np.concatenate([run for run in runs if run is not None])[starts[files] + places]
    return first._replace(size=len(files), coordinate=values)


def _in_units_of(first: Dimension, dimension: Dimension) -> Array | None:
    """The coordinate, in the first file's units. Each file may count time from its own date."""
    units, own = (one.attributes.get("units", "") for one in (first, dimension))
    calendar, own_calendar = (
        one.attributes.get("calendar", "standard") for one in (first, dimension)
    )
    if dimension.coordinate is None or (units, calendar) == (own, own_calendar):
        return dimension.coordinate
    if " since " not in units or " since " not in own:
        return None
    cftime = require("cftime", "xarray", "Joining times that count from different dates")
    try:
        dates = cftime.num2date(dimension.coordinate, own, own_calendar)
        return np.asarray(cftime.date2num(dates, units, calendar))
    except ValueError:  # Such as months, which have no one length.
        return None


def _plain(recipe: Recipe) -> list[Dimension]:
    letters = "c" if recipe.size is None else "yxc"
    return [Dimension("", *pair) for pair in zip(letters, recipe.shape, strict=False)]


def _as_stored(picture: list[Dimension], recipe: Recipe) -> list[Dimension]:
    """A picture's axes after the recipe has binned or resized it."""
    stored = {dimension.letter: dimension.size for dimension in _plain(recipe)}
    n_channels = math.prod(one.size for one in picture if one.letter == "c")
    sides = {one.letter for one in picture} - {"c"}
    if sides != stored.keys() - {"c"} or n_channels != stored.get("c", 1):
        return _plain(recipe)  # Flat rows were folded, or the colour changed.
    return [
        one if one.letter == "c" else _resized(one, stored[one.letter], recipe) for one in picture
    ]


def _resized(dimension: Dimension, size: int, recipe: Recipe) -> Dimension:
    """Each stored pixel takes the coordinate of its centre."""
    values = dimension.coordinate
    if size == dimension.size:
        return dimension
    if values is None or values.dtype.kind == "U" or not (recipe.bin or recipe.resize == "stretch"):
        return Dimension(dimension.name, dimension.letter, size)
    centres = (np.arange(size) + 0.5) * (recipe.bin or dimension.size / size) - 0.5
    values = np.interp(centres, np.arange(dimension.size), values)
    return dimension._replace(size=size, coordinate=values)
