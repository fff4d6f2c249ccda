"""How an array's axes are read as pictures."""

from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.recipe import MAX_VALUES, Recipe, stored_dtype

Shape = tuple[int, ...]
_LEAST_PHOTO_SIDE = 32
_MOST_COLORS = 4


class NotImagesError(InputError):
    """An array is sound but holds something else, such as labels."""


def is_one_picture(shape: Shape, recipe: Recipe | None) -> bool:
    """Whether an array is a single image rather than a stack of them."""
    if recipe is not None:
        if shape in (recipe.shape, (recipe.n_values,)):
            return True
        if shape[1:] in (recipe.shape, recipe.shape[:2], (recipe.n_values,)):
            return shape == (3, *recipe.shape[:2]) and recipe.n_channels == 3
        if recipe.size and (shape[:2] == recipe.shape[:2] and shape[2:] in ((), (1,), (3,), (4,))):
            return True
        if recipe.patches and len(shape) == 2:
            return True
    return len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) >= _LEAST_PHOTO_SIDE


def check(shape: Shape, dtype: np.dtype[Any], recipe: Recipe | None) -> None:
    """Refuse an array that cannot be read as one image or as a stack of them."""
    shape = (1, *shape) if is_one_picture(shape, recipe) else shape
    if dtype.kind not in "buif":
        raise NotImagesError(f"it holds {dtype.name} values, and images need real numbers")
    if not 2 <= len(shape) <= 4 or 0 in shape[1:]:
        raise NotImagesError(
            f"its shape is {shape}, and images need (N, D), (N, H, W) or (N, H, W, C)"
        )
    if len(shape) == 2 and shape[1] > MAX_VALUES:
        raise InputError(f"its rows are over the limit of {MAX_VALUES:,} values")
    _is_channels_first(shape[1:], recipe)


def _is_channels_first(row: Shape, recipe: Recipe | None) -> bool:
    if len(row) < 3 or (recipe and row == recipe.shape):
        return False
    first, middle, last = row
    if recipe and (middle, last) == recipe.shape[:2] and first == recipe.n_channels:
        return True
    if last <= _MOST_COLORS:
        if first not in (1, 3):
            return False
    elif first <= _MOST_COLORS:
        return True
    elif first == middle or last < min(first, middle):
        return False
    elif first < min(middle, last):
        return True
    raise InputError(
        f"its images have the shape {row}, whose channels could come first or last; "
        "reshape it to (N, D)"
    )


def as_pictures(block: Array, recipe: Recipe | None) -> Array:
    """Rows of an array with their channels last, in a native type that a store can hold."""
    if _is_channels_first(block.shape[1:], recipe):
        block = np.moveaxis(block, 1, 3)
    return block.astype(stored_dtype(block.dtype), copy=False)
