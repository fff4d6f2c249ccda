"""Masks and weights: a value for each of a store's pixels, from a picture, an array or its grid."""

from typing import Any

import numpy as np

from streampca import sources
from streampca.arrays import Array
from streampca.errors import InputError
from streampca.recipe import Recipe
from streampca.store import Snapshot


def mask_of(given: Any, snapshot: Snapshot) -> Array | None:
    """(D,) uint8: 0 where the given mask is zero or missing."""
    if _is_word(given, "none"):
        return None
    return np.asarray(np.nan_to_num(_read(given, "mask", snapshot)) != 0, np.uint8)


def weights_of(given: Any, snapshot: Snapshot, is_foreseen: bool) -> Array | None:
    """(D,) float64. A missing weight is 0."""
    if _is_word(given, "none"):
        return None
    if _is_word(given, "area"):
        return np.ones(snapshot.recipe.n_values) if is_foreseen else _areas(snapshot)
    weights = np.nan_to_num(_read(given, "weights", snapshot))
    if weights.min() < 0:
        raise InputError(f"Weights cannot be negative, and one is {weights.min():g}.")
    return weights


def _is_word(given: Any, word: str) -> bool:
    return isinstance(given, str) and given == word


def _read(given: Any, what: str, snapshot: Snapshot) -> Array:
    shape = snapshot.recipe.shape
    if isinstance(given, np.ndarray):
        values = given.astype(np.float64)
    else:
        form = Recipe(shape[:2], "float64", "none")
        (batch,) = sources.Queries(given, form, snapshot.store.options).batches(1)
        values = batch.pixels.reshape(form.shape)
    if values.shape not in (shape, shape[:2]):
        raise InputError(f"The {what} has the shape {values.shape}, but the images have {shape}.")
    return _for_each_value(values, shape)


def _for_each_value(values: Array, shape: tuple[int, ...]) -> Array:
    """(D,), with one value of a pixel serving all its channels."""
    padded = values.reshape(values.shape + (1,) * (len(shape) - values.ndim))
    return np.broadcast_to(padded, shape).ravel()


def _areas(snapshot: Snapshot) -> Array:
    """The cosine of each pixel's latitude."""
    from streampca.store.arrangement import arrange
    from streampca.store.whole_grid import whole_grid

    for axis in whole_grid(arrange(snapshot), snapshot.recipe).dimensions:
        units = axis.attributes.get("units", "").lower()
        is_latitude = axis.name.lower() in ("lat", "latitude") or units.endswith("north")
        if is_latitude and axis.letter in "yx" and axis.coordinate is not None:
            degrees = axis.coordinate.astype(np.float64)
            cosines = np.where(np.abs(degrees) < 90, np.cos(np.radians(degrees)), 0)
            values = cosines[:, None] if axis.letter == "y" else cosines[None]
            return _for_each_value(values, snapshot.recipe.shape)
    raise InputError(
        "--weights area needs a latitude for the images' rows or columns, on which all the sources "
        "agree. Give the weights as a file instead."
    )
