"""Lays pairs of stored images over each other, from coarse to fine, and scores their likeness."""

import functools
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.contrast import blur, equalised
from streampca.recipe import Recipe
from streampca.recognition.copies.registration import WHOLE, step, turned_box, within
from streampca.recognition.copies.views import N_TURNS, resized, turned, views

MIN_SIMILARITY = 0.6
_SIDE = 64
_BATCH = 128  # Pairs whose planes stay in the cache.
# A strip of this share along one edge may hold a caption. Leaving it out scales the score.
_STRIP, _STRIP_PENALTY = 0.25, 0.95
_REACH = 0.24  # No edge moves by more than this share of the picture.


class _Level(NamedTuple):
    side: int
    widths: tuple[float, float]  # Of the two Gaussians whose difference is compared.
    n_steps: int
    least: float  # A pair that scores less goes no further.


# Calibrated on the tuning set of benchmarks/copies.py.
_LEVELS = (
    _Level(16, (0.7, 3.0), 3, 0.45),
    _Level(32, (0.8, 3.0), 2, 0.5),
    _Level(_SIDE, (0.7, 1.6), 1, MIN_SIMILARITY),
)


class Alignment(NamedTuple):
    """The boxes show the same region. Each is in shares of its stored picture, the right one's
    after the turn, and may reach outside it."""

    similarity: float
    turn: int
    left_box: Array
    right_box: Array


class Alignments(NamedTuple):
    """The fields of `Alignment`, for n pairs."""

    similarity: Array  # The correlation of local contrast, from -1 to 1.
    turns: Array
    left_boxes: Array
    right_boxes: Array

    @property
    def is_copy(self) -> Array:
        return self.similarity >= MIN_SIMILARITY

    def at(self, pair: int) -> Alignment:
        similarity, turn, left_box, right_box = (field[pair] for field in self)
        return Alignment(float(similarity), int(turn), left_box, right_box)


def align(left: Array, right: Array, turns: Array | None, recipe: Recipe) -> Alignments:
    """Of pairs of (n, D) stored rows. With no `turns`, each pair takes the best of all eight.

    Equal rows score 1, even blank ones: only their originals can tell whether they are copies.
    """
    n = len(left)
    found = Alignments(np.ones(n), np.zeros(n, int), np.tile(WHOLE, (n, 1)), np.tile(WHOLE, (n, 1)))
    size = _BATCH // (N_TURNS if turns is None else 1)
    for first in range(0, n, size):
        ours, theirs = left[first : first + size], right[first : first + size]
        is_same = (ours == theirs) | ((ours != ours) & (theirs != theirs))
        if len(rows := np.flatnonzero(~is_same.all(axis=1))):
            tried = np.tile(np.arange(N_TURNS), (len(rows), 1))
            tried = tried if turns is None else np.asarray(turns)[first + rows, None]
            batch = _best(ours[rows], theirs[rows], tried, recipe)
            for field, values in zip(found, batch, strict=True):
                field[first + rows] = values
    return found


def _best(left: Array, right: Array, tried: Array, recipe: Recipe) -> Alignments:
    """Under the best of each pair's (n, m) turns."""
    ours, theirs = views(left, recipe, _SIDE), views(right, recipe, _SIDE)
    pairs, turns = np.repeat(np.arange(len(tried)), tried.shape[1]), tried.ravel()
    moving, boxes = theirs.planes[pairs], theirs.boxes[pairs]
    for turn in set(turns.tolist()) - {0}:
        has_turn = turns == turn
        moving[has_turn] = turned(moving[has_turn], turn)
        boxes[has_turn] = turned_box(boxes[has_turn].T, turn).T
    scores, windows = _registered(ours.planes[pairs], moving)
    best = scores.reshape(tried.shape).argmax(axis=1) + np.arange(0, tried.size, tried.shape[1])
    return Alignments(scores[best], turns[best], ours.boxes, within(windows, boxes)[best])


def _registered(fixed: Array, moving: Array) -> tuple[Array, Array]:
    """Each pair's score at the last level that it reached, and its window."""
    scores, windows = np.zeros(len(fixed)), np.tile(WHOLE, (len(fixed), 1))
    alive = np.arange(len(fixed))
    for level in _LEVELS:
        ours, theirs, window = _contrast(fixed, level), _contrast(moving, level), windows[alive]
        moved, overlap = _warped(theirs, window)
        for _ in range(level.n_steps):
            _, regions = _correlation(ours * overlap, moved)
            window = within(step(ours, moved, overlap * _regions(level.side)[regions]), window)
            window = window.clip(WHOLE - _REACH, WHOLE + _REACH)
            moved, overlap = _warped(theirs, window)
        score, _ = _correlation(ours * overlap, moved)
        scores[alive], windows[alive] = score, window
        if not (goes_on := score >= level.least).any():
            break
        alive, fixed, moving = alive[goes_on], fixed[goes_on], moving[goes_on]
    return scores, windows


def _contrast(planes: Array, level: _Level) -> Array:
    small = resized(planes, level.side, level.side)[:, None]
    detail = blur(small, level.widths[0]) - blur(small, level.widths[1], linear=True)
    return equalised(detail, lambda squares: blur(squares, level.side / 10), 1.0)[:, 0]


def _warped(planes: Array, windows: Array) -> tuple[Array, Array]:
    """The windows' content by linear interpolation, and 1 where there is any. Elsewhere 0."""
    n, side, _ = planes.shape
    starts, stops = windows[:, :2, None] * side, windows[:, 2:, None] * side
    places = starts + (stops - starts) * (np.arange(side) + 0.5) / side - 0.5
    is_inside = ((places > -0.5) & (places < side - 0.5)).astype(np.float32)
    places = places.clip(0, side - 1.001)
    before = places.astype(np.intp)
    cells, shares = np.arange(before.size) * side + before.ravel(), (places - before) * is_inside
    matrices = np.zeros((n, 2, side, side), np.float32)
    matrices.ravel()[cells] = (is_inside - shares).ravel()
    matrices.ravel()[cells + 1] = shares.ravel()
    moved = matrices[:, 1] @ planes @ matrices[:, 0].swapaxes(1, 2)
    return moved, is_inside[:, 1, :, None] * is_inside[:, 0, None]


@functools.cache
def _regions(side: int) -> Array:
    """(5, side, side) masks: the whole, and all but a strip along each edge."""
    masks, strip = np.ones((5, side, side), np.float32), round(_STRIP * side)
    masks[1, :strip] = masks[2, -strip:] = masks[3, :, :strip] = masks[4, :, -strip:] = 0
    return masks


def _correlation(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Over the region where it is best, and which that is. It is 0 where either is flat."""
    masks = _regions(ours.shape[1]).reshape(5, -1).T
    products = (ours * theirs, ours * ours, theirs * theirs)
    shared, first, second = (one.reshape(len(ours), -1) @ masks for one in products)
    scores = shared / (np.sqrt(first * second) + 1e-4 * len(masks))
    scores[:, 1:] *= _STRIP_PENALTY
    return scores.max(axis=1), scores.argmax(axis=1)
