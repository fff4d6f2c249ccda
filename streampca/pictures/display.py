"""Stored rows as pictures: to look at, on contact sheets, and in files that keep their depth."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from streampca.arrays import Array
from streampca.pictures import diverging
from streampca.pictures.axes import Axis
from streampca.pictures.traces import trace
from streampca.ranges import robust_range
from streampca.recipe import Recipe

Span = tuple[float, float]  # The values shown as black and as white.
BLANK = (204, 184, 134)  # Sand, which no grey can be taken for.


class Display(NamedTuple):
    """How the images of one figure are all shown."""

    recipe: Recipe
    span: Span | None = None  # Without one, as `displayable` chooses.
    is_south_first: bool = False  # Such a map is turned over, so that north is at the top.
    axis: Axis | None = None  # That of a flat row.

    def fitted(self, *rows: Array) -> "Display":
        """With a span that covers these rows, if it has none and needs one."""
        if self.span or self.recipe.dtype == "uint8":
            return self
        ends = np.array([own_span(_plane(row, self.recipe)) for row in rows])
        return self._replace(span=(float(ends.min()), float(ends.max())))

    def picture(self, row: Array) -> Image.Image:
        return displayable(self._upright(row), self.recipe, self.span)

    def scene(self, pixels: Array) -> Image.Image:
        """A picture of any size, in the store's colour and units."""
        return displayable(pixels, self.recipe, self.span)

    def component(self, vector: Array) -> diverging.Signed:
        return diverging.component(self._upright(vector), self.recipe)

    def difference(self, vector: Array) -> diverging.Signed:
        return diverging.difference(self._upright(vector), self.recipe)

    def _upright(self, row: Array) -> Array:
        return row.reshape(self.recipe.shape)[:: -1 if self.is_south_first else 1]


def displayable(pixels: Array, recipe: Recipe, span: Span | None = None) -> Image.Image:
    """An 8-bit grey or RGB picture of one row, or of a whole scene in the store's colour.

    Without `span`, the pixels of an 8-bit store are shown as they are, and others are stretched
    over their own range, hot pixels aside. Channels that are not RGB are averaged. A flat row is
    a line plot. Missing pixels are BLANK.
    """
    values = _plane(pixels, recipe)
    if span is None:
        span = (0, 255) if recipe.dtype == "uint8" else own_span(values)
    if values.ndim > 1 and values.dtype == np.uint8 and span == (0, 255):
        return Image.fromarray(values)
    low, high = float(span[0]) / 2, float(span[1]) / 2  # Halved, their difference is finite.
    shares = values.astype(np.float64) / 2 - low
    if high > low:
        np.clip(shares, 0, high - low, out=shares)
        shares /= high - low
    else:
        shares = np.sign(shares) / 2 + 0.5
    if values.ndim == 1:
        return trace(shares)
    is_missing = np.atleast_3d(np.isnan(shares)).any(axis=2)
    picture = Image.fromarray(np.rint(np.nan_to_num(shares, copy=False) * 255).astype(np.uint8))
    if is_missing.any():
        picture = picture.convert("RGB")
        picture.paste(BLANK, mask=Image.fromarray(is_missing))
    return picture


def own_span(values: Array) -> Span:
    """A line plot keeps its peaks, however narrow."""
    return robust_range(values, 0) if values.ndim == 1 else robust_range(values)


def _plane(pixels: Array, recipe: Recipe) -> Array:
    """(D,), (H, W) or (H, W, 3)."""
    values = np.asarray(pixels)
    if values.ndim == 1 or recipe.size is None:
        values = values.reshape(recipe.shape)
    if values.ndim == 3 and values.shape[2] != 3:
        # A band that is masked throughout must not blank the others.
        n_seen = np.count_nonzero(~np.isnan(values), axis=2)
        values = np.nansum(values, axis=2, dtype=np.float64) / np.where(n_seen, n_seen, np.nan)
    return values


def display_bytes(recipe: Recipe) -> int:
    """The memory that `displayable` takes for one image: deep values go through float64."""
    return recipe.n_values * (4 if recipe.dtype == "uint8" else 32)


def encode(image: Image.Image, side_px: int | None = None) -> bytes:
    """As a PNG, no larger than `side_px`. Small pictures stay small, for a browser to enlarge."""
    if side_px:
        image = image.copy()
        image.thumbnail((side_px, side_px))
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
