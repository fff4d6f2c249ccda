"""TIFF, an image at a time: a page, a hyperstack's channels, or what the options make of them."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import IO, Any

import numpy as np
import tifffile

from streampca.errors import InputError
from streampca.grids import Grid
from streampca.recipe import Recipe
from streampca.sources.changes import UNCHANGED
from streampca.sources.decoding import Fault, Pictures, Request, fault
from streampca.sources.formats import (
    geotiff,
    hyperstacks,
    selections,
    stacks,
    tiff_arrays,
    tiff_pages,
)
from streampca.sources.formats.coordinates import grid_of
from streampca.sources.formats.ome_tiff import ONE_FILE
from streampca.sources.formats.raw import Header, RawArray
from streampca.sources.formats.tiff_planes import Planes
from streampca.sources.formats.tiff_series import PAGE, SERIES, Series, hyperstack_of
from streampca.sources.formats.variables import Variable
from streampca.sources.parts import Layout, Wanted

# Damage is reported as a skipped image, so it need not be printed as well.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def pages(file: IO[bytes], request: Request) -> Iterator[Pictures | Fault]:
    """Each image with its number, or with -1 where there is only one."""
    with _open(file) as tif:
        planes = Planes(tif, file)
        images, is_whole = _images(planes, file, request), planes.is_whole()
        numbers = images.numbers() or [0]
        if is_whole and images.is_lone(numbers):
            if request.wants(-1):
                yield from (image._replace(number=-1) for image in images.read(numbers))
            return
        if request.n_samples and images.in_runs:  # Each run may cost a pass over the whole page.
            numbers = numbers[:2]
        taken = (numbers[place] for place in request.spread(len(numbers)))
        yield from images.read(filter(request.wants, taken))
        if not is_whole:
            raise InputError(f"the file is truncated after page {planes.count - 1}")


def page_places(file: IO[bytes], wanted: Wanted | None) -> Iterator[tuple[float, int]]:
    """Each image's place from 0 to 1, and its number. A truncated file gives none."""
    with _open(file) as tif:
        planes = Planes(tif, file)
        if planes.is_whole():
            request = Request(recipe=wanted.recipe if wanted else None, wanted=wanted)
            numbers = _images(planes, file, request).numbers()
            yield from ((place / len(numbers), number) for place, number in enumerate(numbers))


def some_pages(
    file: IO[bytes], numbers: Iterable[int], request: Request, header: Header | None = None
) -> Iterator[Pictures | Fault]:
    """The images of these numbers from `page_places`. A `header` may spare listing the pages."""
    if array := _in_stored_form(file, header, request):
        yield from _in_runs(array, numbers, request)
        return
    with _open(file) as tif:
        yield from _images(Planes(tif, file), file, request).read(numbers)


def as_array(file: IO[bytes], recipe: Recipe) -> Header | None:
    """Where the images lie, if a store of that recipe reads them as the rows of a plain array."""
    with _open(file) as tif:
        request = Request(recipe=recipe, wanted=Wanted.by(recipe).for_pictures)
        images = _images(Planes(tif, file), file, request)
        return images.header if isinstance(images, _AsSaved) else None


def _open(file: IO[bytes]) -> tifffile.TiffFile:
    return tifffile.TiffFile(file, name="image.tif", **ONE_FILE)


def _images(planes: Planes, file: IO[bytes], request: Request) -> "_AsSaved | _Selected":
    every_series = hyperstacks.find(planes.tif, file, planes.count, request)
    if every_series and [side.letter for side in every_series[0].sides] != ["y", "x"]:
        request.check_version("arrays that name their axes")
    elif request.wanted is None:
        return _AsSaved(planes, file, every_series, request)
    return _Selected(planes, every_series, request)


def _has_axes(series: Series, first: Any) -> bool:
    """Whether the file is more than a plain picture or a plain stack of pages."""
    is_placed = any(spacing.step for spacing in geotiff.spacings(first) or series.spacings)
    return is_placed or series.axes not in ((), (PAGE,))


def _in_stored_form(file: IO[bytes], header: Header | None, request: Request) -> RawArray | None:
    """The images as an array, if they have the store's shape and type already."""
    if not (header and (recipe := request.recipe)):
        return None
    has_form = header.shape[1:] == recipe.shape and header.dtype == np.dtype(recipe.dtype)
    return RawArray(file, header) if has_form else None


def _in_runs(array: RawArray, numbers: Iterable[int], request: Request) -> Iterator[Pictures]:
    """The images of these numbers, with one read for many consecutive ones."""
    taken = enumerate(number for number in numbers if not number % request.every)
    for _, group in groupby(taken, lambda pair: pair[1] - pair[0]):
        run = [number for _, number in group]
        yield from stacks.rows(array, run[0], run[-1] + 1, request)


class _AsSaved:
    """A hyperstack's images are counted from 0. Any other has the number of its plane."""

    in_runs = False

    def __init__(
        self, planes: Planes, file: IO[bytes], every_series: list[Series], request: Request
    ) -> None:
        self._planes, self._every_series, self._request = planes, every_series, request
        self._hyperstack = hyperstack_of(every_series, planes.count)
        self._series = self._with_grid()
        self.header = None if self._hyperstack else planes.as_array()
        self._array = _in_stored_form(file, self.header, request)

    def numbers(self) -> Sequence[int]:
        return range(self._hyperstack.n_images) if self._hyperstack else self._planes.numbers()

    def is_lone(self, numbers: Sequence[int]) -> bool:
        return len(numbers) == 1

    def read(self, numbers: Iterable[int]) -> Iterator[Pictures | Fault]:
        if self._array:
            yield from map(self._placed, _in_runs(self._array, numbers, self._request))
            return
        for number in numbers:
            if number % self._request.every:
                continue
            try:
                planes = self._hyperstack.planes(number) if self._hyperstack else (number,)
                picture = self._planes.picture(planes, self._request)
            except Exception as error:
                yield fault(error, number)
                continue
            yield self._placed(picture._replace(number=number), len(planes))

    def _placed(self, picture: Pictures, n_planes: int = 1) -> Pictures:
        """With the file's grid, if it has one."""
        if self._series is None:
            return picture
        sides = picture.native[::-1] if picture.native else picture.pixels.shape[1:3]
        n_bands = math.prod(picture.pixels.shape[3:]) // n_planes
        return picture._replace(grid=partial(self._grid, self._series, (*sides, n_bands)))

    def _with_grid(self) -> Series | None:
        """The series whose axes the images' numbers follow, if there is one."""
        planes, found = self._planes, self._every_series
        if len(found) > 1 or not (found or planes.first.is_geotiff):
            return None
        series = found[0] if found else Series.of_pages(planes.numbers())
        if not _has_axes(series, planes.first):
            return None
        if series.table is None:
            is_followed = math.prod(series.shape) == planes.count
        elif self._hyperstack:
            is_followed = bool((series.table >= 0).all())
        else:
            is_followed = np.array_equal(series.table.ravel(), np.arange(series.table.size))
        return series if is_followed else None

    def _grid(self, series: Series, picture: tuple[int, ...]) -> Grid:
        axes, shape = tiff_arrays.axes_of(self._planes, series, self._planes.first, picture)
        layout = Layout(shape, "".join(axis.letter for axis in axes), tuple(map(range, shape)))
        return grid_of(Variable(None, axes), layout)


class _Selected:
    """The file as one array, whose images are numbered as any array's are."""

    def __init__(self, planes: Planes, every_series: list[Series], request: Request) -> None:
        if len(every_series) > 1:
            every_series = [_joined(every_series)]
        series = _covering(planes, every_series[0] if every_series else None)
        level: int | None = selections.level_of(request.wanted or Wanted())
        if level and not tiff_pages.lower_levels(planes.tif, 0):
            level = None
        planes.level = level or 0
        self._array = array = tiff_arrays.PlaneArray(planes, series, request)
        variable = Variable(array, array.axes, level=level, held_bytes=array.held_bytes)
        self._selection = selections.Selection(
            variable, request, are_sides_known=series.are_sides_known
        )
        layout = self._selection.layout
        self._selection.check_channels(
            array.axes.index(tiff_arrays.BAND) if array.has_colors else None
        )
        self.in_runs = "n" in layout.letters[len(series.shape) :]  # A page holds several images.
        has_grid = _has_axes(series, planes.first) or self.in_runs
        self._grid = partial(grid_of, variable, layout) if has_grid else None

    def numbers(self) -> Sequence[int]:
        return self._selection.numbers()

    def is_lone(self, numbers: Sequence[int]) -> bool:
        return self._selection.is_lone

    def read(self, numbers: Iterable[int]) -> Iterator[Pictures | Fault]:
        array = self._array
        for item in self._selection.pictures(numbers, in_runs=self.in_runs):
            changes, array.changes = array.changes, UNCHANGED
            if isinstance(item, Pictures):
                item = item._replace(white=array.white, changes=changes, grid=self._grid)
            yield item


def _joined(every_series: list[Series]) -> Series:
    """Series of one shape, such as a plate's wells, as one with an axis that leads through them."""
    first = every_series[0]
    if any((one.axes, one.shape) != (first.axes, first.shape) for one in every_series):
        raise InputError(
            f"its {len(every_series)} series differ in their axes, and --axes and --select need "
            "one array; save the series that you want as a file of its own"
        )
    table = np.stack([np.asarray(one.table) for one in every_series])
    return Series((SERIES, *first.axes), table.shape, table)


def _covering(planes: Planes, series: Series | None) -> Series:
    """The series with as many planes as the file has, whatever its description claims."""
    if series is None or not (series.shape or planes.count == 1 or series.table is not None):
        pages = Series.of_pages(planes.numbers() or [0])
        return pages._replace(spacings=series.spacings) if series else pages
    if series.table is not None or math.prod(series.shape) == planes.count:
        return series
    if series.axes[0].letter == "c":
        series = series._replace(axes=(PAGE, *series.axes), shape=(1, *series.shape))
    if (n_inner := math.prod(series.shape[1:])) > planes.count:
        raise InputError("the file lacks some of its channels")
    return series._replace(shape=(-(-planes.count // n_inner), *series.shape[1:]))
