"""A TIFF series as an array source, to which `--axes` and `--select` apply."""

import math
from itertools import product
from typing import Any

import numpy as np

from streampca.arrays import Array, spans_of
from streampca.errors import InputError
from streampca.sources.changes import UNCHANGED
from streampca.sources.decoding import Pictures, Request
from streampca.sources.formats import geotiff, tiff_pixels, tiff_windows
from streampca.sources.formats.tiff_planes import Planes
from streampca.sources.formats.tiff_series import Series, Spacing
from streampca.sources.formats.variables import Axis

BAND = Axis("band", "c")


def _in_file_order(page: Any, sides: list[Any], bands: Any, has_bands: bool) -> list[Any]:
    """Something of each of a page's axes, in the order in which tifffile gives those."""
    if not has_bands:
        return sides
    return [bands, *sides] if page.planarconfig == tiff_pixels.SEPARATE else [*sides, bands]


def axes_of(
    planes: Planes, series: Series, page: Any, picture: tuple[int, ...]
) -> tuple[tuple[Axis, ...], tuple[int, ...]]:
    """The axes and shape of a series whose planes, like `page`, give pictures of (H, W[, C])."""
    first, n_bands = planes.first, math.prod(picture[2:])
    spacings = geotiff.spacings(first) or series.spacings
    if tiff_pixels.orientation(page) != 1:
        spacings = (Spacing(), Spacing())  # They are of the page before it is turned.
    shrinks = first.imagelength / page.imagelength, first.imagewidth / page.imagewidth
    sides = [spacings[n].on(series.sides[n], picture[n], shrinks[n]) for n in (0, 1)]
    axes = _in_file_order(page, sides, BAND, n_bands > 1)
    shape = _in_file_order(page, list(picture[:2]), n_bands, n_bands > 1)
    return (*series.axes, *axes), (*series.shape, *shape)


class PlaneArray:
    """Reads only the planes that a slice needs, and of measurements only the strips or tiles."""

    def __init__(self, planes: Planes, series: Series, request: Request) -> None:
        # Whether the channels fit the store is known only once they are selected.
        self._request = request._replace(recipe=None, shrink_to=None)
        self._planes, self._series = planes, series
        number = 0 if series.table is None else int(series.table[series.table >= 0][0])
        self._page = page = planes.header(number)
        self._is_direct = tiff_pixels.is_direct(page, planes.is_microscopy)
        self._latest: tuple[int, Pictures] | None = None
        self.changes, self.held_bytes = UNCHANGED, 0
        self._picture: tuple[int, ...]  # Of one plane: (H, W, bands).
        if self._is_direct:
            tiff_pixels.check_values(page, request)
            self.held_bytes = tiff_windows.held_bytes(page)
            self._picture = (page.imagelength, page.imagewidth, page.samplesperpixel)
            sample = self._real(np.zeros((1, 1, page.samplesperpixel), page.dtype), slice(None))
        else:
            sample = self._decoded(number)
            self._picture = (*sample.pixels.shape[1:3], math.prod(sample.pixels.shape[3:]))
        self.dtype, self.white = sample.pixels.dtype, sample.white
        self.has_colors = self._picture[2] > 1 and not (
            self._is_direct and tiff_pixels.has_bands(page, planes.is_microscopy)
        )
        self.axes, self.shape = axes_of(planes, series, page, self._picture)

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Array:
        spans = spans_of(key, self.shape)
        outer, inner = spans[: len(self._series.shape)], spans[len(self._series.shape) :]
        order = _in_file_order(self._page, [0, 1], 2, len(inner) == 3)
        bands = inner[order.index(2)] if 2 in order else range(1)
        window = inner[order.index(0)], inner[order.index(1)], bands
        order += [2] * (len(order) == 2)
        shape, places = tuple(map(len, spans)), list(product(*outer))
        blocks = (self._read(self._series.plane(one), window).transpose(order) for one in places)
        if len(places) == 1:
            return next(blocks).reshape(shape)
        out = np.empty((len(places), *(len(window[axis]) for axis in order)), self.dtype)
        for number, block in enumerate(blocks):
            out[number] = block
        return out.reshape(shape)

    def _read(self, plane: int, window: tiff_windows.Window) -> Array:
        """(h, w, bands) of one plane."""
        key = tuple(slice(span.start, span.stop) for span in window)
        if self._is_direct:
            page, own = self._planes.header(plane), self._page
            if (page.shaped, page.dtype, page.photometric) == (
                own.shaped,
                own.dtype,
                own.photometric,
            ):
                values = tiff_windows.read(page, self._planes.offset(plane, page), window)
                return np.asarray(self._real(values, key[2], page).pixels[0], self.dtype)
        else:
            pixels = np.atleast_3d(self._decoded(plane).pixels[0])
            if (pixels.shape, pixels.dtype) == (self._picture, self.dtype):
                return pixels[key]
        raise InputError("its pages differ in size or type, and --axes and --select need one array")

    def _real(self, values: Array, bands: slice, page: Any = None) -> Pictures:
        pixels, white = tiff_pixels.real_values(
            page or self._page, values, self._planes.is_microscopy, bands
        )
        return Pictures(pixels[None], white=white)

    def _decoded(self, plane: int) -> Pictures:
        if self._latest is None or self._latest[0] != plane:
            self._latest = plane, self._planes.picture([plane], self._request)
        self.changes |= self._latest[1].changes
        return self._latest[1]
