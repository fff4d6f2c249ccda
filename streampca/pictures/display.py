"""Stored rows as pictures: to look at, on contact sheets, and in files that keep their depth."""

import io
import math

import numpy as np
from PIL import Image

from streampca.arrays import Array
from streampca.ranges import robust_range
from streampca.recipe import Recipe

Span = tuple[float, float]  # The values shown as black and as white.


def displayable(pixels: Array, recipe: Recipe, span: Span | None = None) -> Image.Image:
    """An 8-bit grey or RGB picture of one row, or of a whole scene in the store's colour.

    Without `span`, the pixels of an 8-bit store are shown as they are, and others are stretched
    over their own range, hot pixels aside. Channels that are not RGB are averaged. A flat row is
    folded to a square. Missing pixels are mid-grey.
    """
    values = _plane(pixels, recipe)
    if span is None:
        span = (0, 255) if recipe.dtype == "uint8" else robust_range(values)
    if values.dtype != np.uint8 or span != (0, 255):
        low, high = float(span[0]) / 2, float(span[1]) / 2  # Halved, their difference is finite.
        shares = (values.astype(np.float64) / 2 - low) / (high - low) if high > low else 0.5
        levels = np.broadcast_to(
            np.rint(np.nan_to_num(np.clip(shares, 0, 1), nan=0.5) * 255), values.shape
        )
        values = levels.astype(np.uint8)
    return Image.fromarray(values)


def signed(vector: Array, recipe: Recipe) -> Image.Image:
    """A basis image or a difference: zero is mid-grey, and the range ends in black or white."""
    peak = max(map(abs, robust_range(_plane(vector, recipe))))
    return displayable(vector, recipe, (-peak, peak))


def _plane(pixels: Array, recipe: Recipe) -> Array:
    """(H, W) or (H, W, 3)."""
    values = np.asarray(pixels)
    if values.ndim == 1 or recipe.size is None:
        values = values.reshape(recipe.shape)
    if values.ndim == 1:
        width = math.isqrt(len(values) - 1) + 1
        return np.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)
    if values.ndim == 3 and values.shape[2] != 3:
        values = values.mean(axis=2, dtype=np.float64)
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
