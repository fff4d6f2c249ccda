"""Turning, resizing and tiling."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streampca.arrays import Array, has_gaps
from streampca.errors import InputError
from streampca.recipe import Recipe, Size, format_size
from streampca.sources.parts import BLOCK_BYTES

if TYPE_CHECKING:
    from PIL.Image import Image


class Turn(NamedTuple):
    """What sets a picture upright: first the swap of its sides, then the flips."""

    pillow_name: str  # Of the transposition that does it all in one copy.
    swaps_sides: bool
    row_step: int  # -1 flips top and bottom.
    column_step: int


TURNS = {  # By EXIF or TIFF orientation. 1 is upright already.
    2: Turn("FLIP_LEFT_RIGHT", False, 1, -1),
    3: Turn("ROTATE_180", False, -1, -1),
    4: Turn("FLIP_TOP_BOTTOM", False, -1, 1),
    5: Turn("TRANSPOSE", True, 1, 1),
    6: Turn("ROTATE_270", True, 1, -1),
    7: Turn("TRANSVERSE", True, -1, -1),
    8: Turn("ROTATE_90", True, -1, 1),
}


def _plan(size: Size, recipe: Recipe) -> tuple[Size, tuple[float, float, float, float]]:
    """The size to resample to, before any padding, and the box to take it from."""
    (width, height), (to_height, to_width) = size, recipe.shape[:2]
    if recipe.resize == "pad":
        scale = min(to_width / width, to_height / height)
        to_width, to_height = max(1, round(width * scale)), max(1, round(height * scale))
    left = top = 0.0
    if recipe.resize == "crop":
        scale = min(width / to_width, height / to_height)
        left = max(0.0, (width - to_width * scale) / 2)
        top = max(0.0, (height - to_height * scale) / 2)
    return (to_width, to_height), (left, top, width - left, height - top)


def draft_scale(size: Size, recipe: Recipe) -> int:
    """The most that a JPEG decoder may shrink by and still leave twice the pixels needed."""
    (width, height), (left, top, right, bottom) = _plan(size, recipe)
    room = min((right - left) / width, (bottom - top) / height) / 2
    return 8 if room >= 8 else 4 if room >= 4 else 2 if room >= 2 else 1


def resample(image: "Image", recipe: Recipe) -> "Image":
    """Antialiased bicubic resampling to the recipe's size, short of padding."""
    from PIL.Image import Resampling

    size, box = _plan(image.size, recipe)
    return image.resize(size, Resampling.BICUBIC, box, reducing_gap=3.0)


def _resample_array(picture: Array, recipe: Recipe) -> Array:
    from PIL.Image import fromarray

    if picture.dtype == np.uint8 and picture.shape[2:] in ((), (3,)):
        return np.asarray(resample(fromarray(picture), recipe))
    if picture.ndim == 3:
        planes = np.moveaxis(picture, 2, 0)
        return np.stack([_resample_array(plane, recipe) for plane in planes], 2)
    # Pillow resamples in float32, which holds the spread of any plane but not its offset or scale.
    low, high = float(picture.min()), float(picture.max())
    spread = (high - low) or 1.0
    unit = np.empty(picture.shape, np.float32)
    for top in range(0, len(picture), 64):
        unit[top : top + 64] = (picture[top : top + 64].astype(np.float64) - low) / spread
    plane: Array = (
        np.asarray(resample(fromarray(unit), recipe), np.float64).clip(0, 1) * spread + low
    )
    dtype = resized_dtype(picture[None], recipe)
    return (plane if dtype.kind == "f" else np.rint(plane)).astype(dtype)


def resized_dtype(pixels: Array, recipe: Recipe) -> np.dtype[Any]:
    """Deep integers are not rounded again on their way into a store of floats."""
    is_deep = pixels.dtype.kind != "f" and pixels.dtype != np.uint8
    is_resized = recipe.size and not recipe.patches and pixels.shape[1:3] != recipe.shape[:2]
    own: np.dtype[Any] = np.dtype(recipe.dtype)
    return own if is_deep and is_resized and own.kind == "f" else pixels.dtype


def resized(pixels: Array, recipe: Recipe) -> Array:
    """(n, h, w[, C]) to (n, H, W[, C]). Padding is zero, and the picture is centred in it."""
    height, width = recipe.shape[:2]
    if pixels.shape[1:3] == (height, width):
        return pixels
    out = np.zeros((len(pixels), height, width, *pixels.shape[3:]), resized_dtype(pixels, recipe))
    for picture, place in zip(pixels, out, strict=True):
        small = _resample_seen(picture, recipe)
        top, left = (height - small.shape[0]) // 2, (width - small.shape[1]) // 2
        place[top : top + small.shape[0], left : left + small.shape[1]] = small
    return out


def _resample_seen(picture: Array, recipe: Recipe) -> Array:
    """From the pixels that are there. One that is mostly made of missing pixels is missing."""
    if not has_gaps(picture):
        return _resample_array(picture, recipe)
    is_missing = np.isnan(picture)
    sums = _resample_array(np.where(is_missing, 0, picture), recipe)
    shares = _resample_array((~is_missing).astype(picture.dtype), recipe)
    seen: Array = np.divide(sums, shares, out=np.full_like(sums, np.nan), where=shares >= 0.5)
    return seen


def check_holds_a_tile(shape: tuple[int, ...], recipe: Recipe) -> None:
    height, width = recipe.shape[:2]
    if shape[0] < height or shape[1] < width:
        size = format_size((shape[1], shape[0]))
        raise InputError(f"at {size}, it is smaller than one {width}x{height} patch")


def tiles(picture: Array, recipe: Recipe) -> Iterator[tuple[int, Array]]:
    """A picture's whole tiles in reading order, as (first number, (n, *recipe.shape)) runs."""
    height, width = recipe.shape[:2]
    across, down = recipe.steps or (width, height)
    check_holds_a_tile(picture.shape, recipe)
    windows = sliding_window_view(picture, recipe.shape)[::down, ::across]
    n_tiles = windows.shape[0] * windows.shape[1]
    step = max(1, BLOCK_BYTES // recipe.row_bytes)
    for first in range(0, n_tiles, step):
        places = np.divmod(np.arange(first, min(first + step, n_tiles)), windows.shape[1])
        yield first, np.ascontiguousarray(windows[places]).reshape(-1, *recipe.shape)


def has_partial_tiles(picture: Array, recipe: Recipe) -> bool:
    """Whether the picture goes on past its last tile, across or down."""
    height, width = recipe.shape[:2]
    across, down = recipe.steps or (width, height)
    return bool((picture.shape[0] - height) % down or (picture.shape[1] - width) % across)


def upright(picture: Array, orientation: int) -> Array:
    """Apply an EXIF or TIFF orientation, 1 to 8, to an (H, W[, C]) picture."""
    if (turn := TURNS.get(orientation)) is None:
        return picture
    picture = picture.swapaxes(0, 1) if turn.swaps_sides else picture
    return picture[:: turn.row_step, :: turn.column_step]
