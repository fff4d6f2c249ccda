"""A picture's signature: the low frequencies of its local contrast, in a few hundred bytes.

They are coefficients of the cosine transform, which is close to the principal components of any
collection of photographs and needs no fit.
"""

from functools import partial

import numpy as np

from streampca import contrast
from streampca.arrays import Array
from streampca.recipe import Recipe
from streampca.recognition.copies.views import views

SIDE = 16  # A signature is (SIDE, SIDE) int8.
_VIEW_SIDE = 32
_FINE, _COARSE, _REGION = 0.6, 2.0, 1.5  # The widths of blurs, in pixels of the view.
_NOISE = 1.0  # In grey levels.
_BLANK = 0.01  # A signature shorter than this holds only rounding errors.
_MARGIN = 0.3  # The share at each side that fades out, since crops and captions change it.
_BATCH_VALUES = 1 << 19  # So many stay in the processor's cache.


def signatures(pixels: Array, recipe: Recipe) -> Array:
    """Of (n, D) stored rows. That of a blank picture is all zeros."""
    found = np.empty((len(pixels), SIDE, SIDE), np.int8)
    step = max(1, _BATCH_VALUES // max(recipe.n_values, 4 * _VIEW_SIDE**2))
    for at in range(0, len(pixels), step):
        found[at : at + step] = _of_planes(views(pixels[at : at + step], recipe, _VIEW_SIDE).planes)
    return found


def work_bytes(recipe: Recipe) -> int:
    """What a call of `signatures` needs beside its argument and its result."""
    return 48 * max(_BATCH_VALUES, recipe.n_values)


def _of_planes(planes: Array) -> Array:
    detail = (contrast.blur(planes, _FINE) - contrast.blur(planes, _COARSE, linear=True))[:, None]
    even = contrast.equalised(detail, partial(contrast.blur, width=_REGION), _NOISE)[:, 0]
    places = centres(_VIEW_SIDE)
    basis = cosines(places) * _fade(places)
    coefficients = basis @ contrast.matmul_planes(even, basis.T)
    peaks = np.abs(coefficients).max(axis=(1, 2), keepdims=True)
    scaled: Array = np.rint(coefficients * (127 / np.where(peaks > _BLANK, peaks, np.inf)))
    return scaled


def centres(count: int) -> Array:
    return (np.arange(count) + 0.5) / count


def cosines(places: Array) -> Array:
    """(SIDE, len(places)): the basis at places from 0 to 1, orthonormal where they are even."""
    basis = np.cos(np.pi * np.arange(SIDE)[:, None] * places) * np.sqrt(2 / len(places))
    basis[0] /= np.sqrt(2)
    return np.asarray(basis, np.float32)


def _fade(places: Array) -> Array:
    ramp = np.minimum(np.minimum(places, 1 - places) / _MARGIN, 1)
    return np.asarray(np.sin(np.pi / 2 * ramp), np.float32)
