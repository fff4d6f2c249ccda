"""Colour and depth of arrays of pixels. No conversion clips or wraps."""

from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.recipe import Recipe
from streampca.sources.changes import Change

LUMA = np.array([19595, 38470, 7471]) / 65536  # ITU-R BT.601, as Pillow and JPEG mix grey.
_WHITE = {"uint8": 255, "uint16": 65535}
_STRIP_VALUES = 2**18  # Large pictures are converted a strip at a time.


def _strips(pixels: Array, out: Array) -> list[tuple[Array, Array]]:
    """Matching runs of two arrays' pixels, each with its channels on the last axis."""
    source = pixels.reshape(-1, pixels.shape[-1])
    target = out.reshape(len(source), -1)
    step = max(1, _STRIP_VALUES // source.shape[1])
    return [(source[i : i + step], target[i : i + step]) for i in range(0, len(source), step)]


def _usual_white(pixels: Array) -> float:
    return 1.0 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max


def opaque(pixels: Array, white: float | None = None, premultiplied: bool = False) -> Array:
    """Composite (..., 2) or (..., 4) pixels on white, giving (...) or (..., 3)."""
    is_float, white = pixels.dtype.kind == "f", white or _usual_white(pixels)
    out = np.empty((*pixels.shape[:-1], pixels.shape[-1] - 1), pixels.dtype)
    for source, target in _strips(pixels, out):
        alpha = (source[:, -1:] / white).clip(0, 1)
        mixed = source[:, :-1] * (1.0 if premultiplied else alpha) + white * (1 - alpha)
        target[:] = mixed if is_float else np.rint(mixed.clip(None, white))
    return out[..., 0] if out.shape[-1] == 1 else out


def flattened(
    pixels: Array, white: float | None = None, premultiplied: bool = False
) -> tuple[Array, Change]:
    """As `opaque`, and says whether there was any transparency."""
    change = Change.FLATTENED.when(pixels[..., -1].min() < (white or _usual_white(pixels)))
    return opaque(pixels, white, premultiplied), change


def stretched(pixels: Array, white: int) -> Array:
    """Values of under 8 bits as uint8, with `white` at 255."""
    levels: Array = np.rint(pixels * (255 / white)).astype(np.uint8)
    return levels


def n_white(pixels: Array) -> int:
    """How many of (n, ...) images are white all over, as white shapes on transparency become."""
    if (white := _WHITE.get(pixels.dtype.name)) is None:
        return 0
    rows = pixels.reshape(len(pixels), -1)
    may_be = rows[:, rows.shape[1] // 2] == white  # This spares most images a pass.
    return int((rows[may_be].min(axis=1) == white).sum())


def _gray(pixels: Array) -> Array:
    out = np.empty(pixels.shape[:-1], pixels.dtype)
    for source, target in _strips(pixels, out):
        luma = source @ LUMA
        target[:, 0] = luma if pixels.dtype.kind == "f" else np.floor(luma + 0.5)
    return out


def in_color(pixels: Array, recipe: Recipe, white: int | None) -> Array:
    """(n, H, W[, C]) with the recipe's channels."""
    n_channels = pixels.shape[3] if pixels.ndim == 4 else 1
    if n_channels != recipe.n_channels:
        if n_channels == 4 and recipe.n_channels in (1, 3) and pixels.dtype.name in _WHITE:
            return in_color(opaque(pixels, white), recipe, white)
        if (n_channels, recipe.n_channels) == (3, 1):
            pixels = _gray(pixels)
        elif (n_channels, recipe.n_channels) == (1, 3):
            pixels = np.repeat(pixels.reshape(*pixels.shape[:3], 1), 3, axis=3)
        else:
            raise InputError(
                f"it has {n_channels} channel(s), and the store holds {recipe.color} images"
            )
    return pixels.reshape(*pixels.shape[:3], *recipe.shape[2:])


def check_scale(dtype: np.dtype[Any], recipe: Recipe) -> None:
    if dtype.kind == "f" and np.dtype(recipe.dtype).kind != "f":
        raise InputError(
            f"its {dtype.name} values have no known scale in a {recipe.dtype} store; "
            f"convert them to {recipe.dtype}, or use a new store"
        )


def in_depth(pixels: Array, recipe: Recipe, white: int | None) -> Array:
    """The pixels in the recipe's type: scaled between 8 and 16 bits, otherwise the same values."""
    have, want = pixels.dtype.name, recipe.dtype
    if have == want:
        return pixels
    if have in _WHITE and want in _WHITE:
        scale = _WHITE[want] / (white or _WHITE[have])
        table = np.rint(np.arange(_WHITE[have] + 1) * scale).clip(0, _WHITE[want]).astype(want)
        scaled: Array = table[pixels]
        return scaled
    with np.errstate(over="ignore"):  # `faults` has ruled that out.
        return pixels.astype(want)


def faults(pixels: Array, recipe: Recipe) -> dict[int, str]:
    """The rows that the recipe's type cannot hold, each with the cause."""
    have, want = pixels.dtype, np.dtype(recipe.dtype)
    if have.kind != "f" and (
        want.kind == "f" or np.can_cast(have, want) or {have.name, want.name} == set(_WHITE)
    ):
        return {}
    limits = np.finfo(want) if want.kind == "f" else np.iinfo(want)
    least, most = float(limits.min), float(limits.max)
    axes = tuple(range(1, pixels.ndim))
    # These pass over NaN, unless every value is one.
    lows, highs = (f.reduce(pixels, axes).astype(np.float64) for f in (np.fmin, np.fmax))
    unfit = np.flatnonzero(~((lows >= least) & (highs <= most))).tolist()
    return {row: _cause(lows[row], highs[row], want.name) for row in unfit}


def _cause(low: float, high: float, dtype: str) -> str:
    if np.isnan(low):
        return "all of its pixels are missing"
    if np.isinf([low, high]).any():
        return "it holds infinity"
    return f"its values, {low:g} to {high:g}, do not fit a {dtype} store"
