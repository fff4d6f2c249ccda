"""A picture's signature: the low frequencies of its local contrast, in a few hundred bytes.

They are coefficients of the cosine transform, which is close to the principal components of any
collection of photographs and needs no fit. In that basis a turn only swaps axes and flips signs,
and a crop is a small matrix on each side.
"""

import functools
import itertools
from functools import partial

import numpy as np

from streampca import contrast
from streampca.arrays import Array
from streampca.recipe import Recipe
from streampca.recognition.copies.views import N_TURNS, turned, views

SIDE = 16  # A signature is (SIDE, SIDE) int8.
KEY_SIDE = 8  # Its key is the corner of the lowest frequencies, which a crop changes least.
_VIEW_SIDE = 32
_FINE, _COARSE, _REGION = 0.6, 2.0, 1.5  # The widths of blurs, in pixels of the view.
_NOISE = 1.0  # In grey levels.
_BLANK = 0.01  # A signature shorter than this holds only rounding errors.
_MARGIN = 0.3  # The share at each side that fades out, since crops and captions change it.
_CUTS = np.linspace(-0.1, 0.1, 7)  # Shares cut from a side, of one picture or of the other.
_BATCH_VALUES = 1 << 19  # So many stay in the processor's cache.
_PAIRS_AT_ONCE = 16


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
    places = _centres(_VIEW_SIDE)
    basis = _cosines(places) * _fade(places)
    coefficients = basis @ contrast.matmul_planes(even, basis.T)
    peaks = np.abs(coefficients).max(axis=(1, 2), keepdims=True)
    scaled: Array = np.rint(coefficients * (127 / np.where(peaks > _BLANK, peaks, np.inf)))
    return scaled


def _centres(count: int) -> Array:
    return (np.arange(count) + 0.5) / count


def _cosines(places: Array) -> Array:
    """(SIDE, len(places)): the basis at places from 0 to 1, orthonormal where they are even."""
    basis = np.cos(np.pi * np.arange(SIDE)[:, None] * places) * np.sqrt(2 / len(places))
    basis[0] /= np.sqrt(2)
    return np.asarray(basis, np.float32)


def _fade(places: Array) -> Array:
    ramp = np.minimum(np.minimum(places, 1 - places) / _MARGIN, 1)
    return np.asarray(np.sin(np.pi / 2 * ramp), np.float32)


def turned_each(coefficients: Array, turns: Array) -> Array:
    """The (n, side, side) coefficients of pictures after each has had its own turn."""
    swapped = np.where((turns & 4 > 0)[:, None, None], coefficients.swapaxes(1, 2), coefficients)
    swapped *= _signs(coefficients.shape[1])[turns & 3]
    return swapped


@functools.cache
def _signs(side: int) -> Array:
    """(4, side, side): a mirror negates the odd frequencies along its axis."""
    flips = np.ones(side), (-1) ** np.arange(side)
    return np.array([np.outer(*pair) for pair in itertools.product(flips, repeat=2)], np.int8)


def keys(found: Array, rows: Array, turns: Array) -> Array:
    """(n, KEY_SIDE ** 2) float32 unit vectors, of some `rows` of signatures after those turns."""
    corners = turned_each(found[rows, :KEY_SIDE, :KEY_SIDE], turns)
    return unit(corners.reshape(len(rows), KEY_SIDE**2).astype(np.float32))


def unit(vectors: Array) -> Array:
    """Scale them in place. Zeros stay."""
    vectors /= np.sqrt(np.vecdot(vectors, vectors))[..., None] + np.float32(1e-20)
    return vectors


def turns_between(left: Array, right: Array) -> Array:
    """What turns a picture into another, given the turns that make each look like a third."""
    turns: Array = _turn_table()[left, right]
    return turns


@functools.cache
def _turn_table() -> Array:
    square, table = np.arange(4).reshape(2, 2), np.empty((N_TURNS, N_TURNS), np.uint8)
    for left, right, turn in itertools.product(range(N_TURNS), repeat=3):
        if (turned(turned(square, turn), left) == turned(square, right)).all():
            table[left, right] = turn
    return table


def likeness(left: Array, right: Array) -> Array:
    """About the correlation of each pair of signatures, under the crop that suits it best.

    With A for a crop of the rows and B for one of the columns, <A L B', R> = <A L, R B>. So one
    small product tries every A with every B.
    """
    crops, scores = _crops(), np.empty(len(left), np.float32)
    down = crops.reshape(-1, SIDE)
    for at in range(0, len(left), _PAIRS_AT_ONCE):
        ours, theirs = (side[at : at + _PAIRS_AT_ONCE].astype(np.float32) for side in (left, right))
        shape = len(ours), len(crops), SIDE * SIDE
        ours = unit((down @ ours).reshape(shape))
        theirs = unit((theirs.reshape(-1, SIDE) @ crops).reshape(len(crops), len(ours), -1))
        scores[at : at + len(ours)] = (ours @ theirs.transpose(1, 2, 0)).max(axis=(1, 2))
    return scores


@functools.cache
def _crops() -> Array:
    """(n, SIDE, SIDE): what each crop along one axis does to the coefficients."""
    places, crops = _centres(4 * SIDE), []
    for first, last in itertools.product(_CUTS, repeat=2):
        if abs(first + last) < 0.21 and abs(first - last) < 0.11:
            sources = first + places * (1 - first - last)
            crops.append(_cosines(places) @ (_cosines(sources) * (abs(sources - 0.5) < 0.5)).T)
    return np.array(crops, np.float32)
