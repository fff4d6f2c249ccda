"""Summing squares of pixels, as a detector's own binning does."""

from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.recipe import Recipe


def sum_dtype(dtype: Any, factor: int) -> np.dtype[Any]:
    """A type that holds the sum of any `factor` x `factor` values, short of 64 bits."""
    own: np.dtype[Any] = np.dtype(dtype)
    if own.kind == "f":
        return own
    n_bits = 8 * own.itemsize + (factor * factor - 1).bit_length()
    return np.dtype(f"{own.kind}{next((n for n in (1, 2, 4) if 8 * n >= n_bits), 8)}")


def binned(pixels: Array, recipe: Recipe) -> Array:
    """(n, h, w[, C]) to (n, H, W[, C]). Rows and columns that fill no square are dropped.

    Pixels that have the store's size and are floats or of its type are binned already.
    """
    assert recipe.bin is not None
    factor, (height, width) = recipe.bin, recipe.shape[:2]
    if pixels.shape[1:3] == (height, width) and (
        pixels.dtype.kind == "f" or pixels.dtype == recipe.dtype
    ):
        return pixels
    if (pixels.shape[1] // factor, pixels.shape[2] // factor) != (height, width):
        raise InputError(
            f"it is {pixels.shape[2]}x{pixels.shape[1]}, and the store holds "
            f"{width * factor}x{height * factor} pictures with --bin {factor}"
        )
    dtype = sum_dtype(pixels.dtype, factor)
    if pixels.dtype == np.uint8 and np.dtype(recipe.dtype).kind == "u" and dtype != recipe.dtype:
        raise InputError("it has 8 bits, and the store holds sums of deeper pixels")
    # Adding whole planes is several times faster than reducing short axes.
    rows = pixels[:, : height * factor : factor, : width * factor].astype(dtype)
    for offset in range(1, factor):
        rows += pixels[:, offset : height * factor : factor, : width * factor]
    out = rows[:, :, ::factor].copy()
    for offset in range(1, factor):
        out += rows[:, :, offset::factor]
    return out
