"""Comparing signatures in spite of turns and crops.

In the cosine basis a turn only swaps the axes and flips signs, and a crop is a small matrix on
each side of the coefficients.
"""

import functools
import itertools

import numpy as np

from streampca.arrays import Array
from streampca.contrast import matmul_planes
from streampca.recognition.copies.signatures import SIDE, centres, cosines
from streampca.recognition.copies.views import N_TURNS, turned

KEY_SIDE = 10
# Shares cut from the two ends of an axis, of either picture. They were calibrated on copies that
# had lost up to a tenth: those that `likeness` tries, and those that a key is averaged over.
_CUTS = ((0.045, 0.0), (0.0, 0.045), (0.045, 0.045), (0.09, 0.0), (0.0, 0.09))
_KEY_CUTS = _CUTS[2:]
_PAIRS_AT_ONCE = 64  # So many stay in the processor's cache.


def keys(signatures: Array, rows: Array, turns: Array | None = None) -> Array:
    """(n, KEY_SIDE ** 2) unit vectors for some `rows` of signatures, after those turns.

    A key is the mean of several crops, in its lowest frequencies. So one more changes it little.
    """
    mean = _crops(_KEY_CUTS).mean(axis=0)[:KEY_SIDE]
    vectors = np.empty((len(rows), KEY_SIDE**2), np.float32)
    for at in range(0, len(rows), step := 8 * _PAIRS_AT_ONCE):
        some = slice(at, at + step)
        own = signatures.take(rows[some], axis=0)
        own = own if turns is None else turned_each(own, turns[some])
        vectors[some] = (mean @ matmul_planes(own.astype(np.float32), mean.T)).reshape(len(own), -1)
    return unit(vectors)


def unit(vectors: Array) -> Array:
    """Scale them in place. Zeros stay."""
    vectors /= _lengths(vectors)[..., None]
    return vectors


def _lengths(vectors: Array) -> Array:
    lengths: Array = np.sqrt(np.vecdot(vectors, vectors)) + np.float32(1e-10)
    return lengths


def likeness(left: Array, right: Array) -> Array:
    """About the correlation of each pair of signatures, under the crop that suits it best.

    With A for a crop of the rows and B for one of the columns, <A L B', R> = <A L, R B>. So one
    small product tries every A with every B.
    """
    crops, scores = _crops(_CUTS), np.empty(len(left), np.float32)
    for at in range(0, len(left), _PAIRS_AT_ONCE):
        ours, theirs = (side[at : at + _PAIRS_AT_ONCE].astype(np.float32) for side in (left, right))
        count = len(ours)
        ours = (crops.reshape(-1, SIDE) @ ours).reshape(count, len(crops), -1)
        theirs = (theirs.reshape(-1, SIDE) @ crops).reshape(len(crops), count, -1).swapaxes(0, 1)
        products = ours @ theirs.swapaxes(1, 2)
        products /= _lengths(ours)[:, :, None] * _lengths(theirs)[:, None]
        scores[at : at + count] = products.reshape(count, -1).max(axis=1)
    return scores


@functools.cache
def _crops(cuts: tuple[tuple[float, float], ...]) -> Array:
    """(n, SIDE, SIDE): what no cut, each cut and its opposite do to the coefficients of an axis."""
    places, crops = centres(4 * SIDE), []
    for first, last in [(0, 0), *cuts, *np.negative(cuts)]:
        sources = first + places * (1 - first - last)
        crops.append(cosines(places) @ (cosines(sources) * (abs(sources - 0.5) < 0.5)).T)
    return np.array(crops, np.float32)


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
