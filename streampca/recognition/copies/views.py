"""Stored pixels as the search for copies sees them: grey, square, and without flat borders."""

from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.contrast import matmul_planes, resampling, resizing
from streampca.ranges import robust_range
from streampca.recipe import Recipe
from streampca.sources.preprocess.color import LUMA

N_TURNS = 8
_LONGEST_SIDE = 128  # Borders are looked for at no more than this size.
_SHORTEST_SIDE = 8  # Trimming leaves at least so many lines.
# RMS differences from a border's level, in grey levels: the most that compression leaves in the
# border, and the least that marks the picture's edge. A sky fades out without such an edge.
_FLAT, _EDGE = 4.0, 8.0
_EDGE_LINES = 3  # Resizing spreads an edge over so many lines.


class Views(NamedTuple):
    planes: Array  # (n, side, side) float32, from 0 to 255.
    boxes: Array  # (n, 4): left, top, right and bottom of each, as shares of the stored picture.


def turned(planes: Array, turn: int) -> Array:
    """One of the 8 quarter turns and mirror images of (..., H, W) planes. Turn 0 is no change."""
    planes = planes.swapaxes(-1, -2) if turn & 4 else planes
    return planes[..., :: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]


def views(pixels: Array, recipe: Recipe, side: int) -> Views:
    """Of (n, D) stored rows. A flat row counts as a picture of one line."""
    planes = grey(pixels, recipe)
    planes = resized(planes, *(min(length, _LONGEST_SIDE) for length in planes.shape[1:]))
    height, width = planes.shape[1:]
    whole = np.array([0, 0, width, height])
    boxes = np.tile(whole, (len(planes), 1))
    trimmed = _trim(planes, boxes)
    # A frame may surround a picture that has a margin of its own.
    inner = boxes[trimmed]
    _trim(planes[trimmed], inner)
    boxes[trimmed] = inner
    down = resampling(inner[:, 1], inner[:, 3], height, side)
    across = resampling(inner[:, 0], inner[:, 2], width, side)
    squares = resized(planes, side, side)
    squares[trimmed] = down @ planes[trimmed] @ across.swapaxes(1, 2)
    return Views(squares, boxes / whole[[2, 3, 2, 3]])


def grey(pixels: Array, recipe: Recipe) -> Array:
    """New (n, H, W) float32 planes. Any but 8-bit pictures are stretched over their own range."""
    width, height = recipe.size or (recipe.n_values, 1)
    if recipe.dtype == "uint8":
        values = pixels.astype(np.float32)
    else:
        values = np.empty(pixels.shape, np.float32)
        for row, out in zip(pixels, values, strict=True):
            out[...] = _stretched(row)
    if (n_channels := recipe.n_channels) > 1:
        weights = LUMA if n_channels == 3 else np.full(n_channels, 1 / n_channels)
        values = values.reshape(-1, n_channels) @ weights.astype(np.float32)
    return values.reshape(len(pixels), height, width)


def _stretched(row: Array) -> Array:
    """From 0 to 255, hot pixels aside. Missing values take the mean of the others."""
    is_seen = np.isfinite(row)
    halves = row[is_seen].astype(np.float64) / 2  # Halved, their differences are finite.
    low, high = robust_range(halves)
    if high == low:
        return np.zeros(len(row))
    seen = (halves.clip(low, high) - low) / (high - low) * 255
    values = np.full(len(row), seen.mean())
    values[is_seen] = seen
    return values


def resized(planes: Array, height: int, width: int) -> Array:
    """The same planes where they have that size already."""
    if not len(planes):
        return np.empty((0, height, width), np.float32)
    if planes.shape[2] != width:
        planes = matmul_planes(planes, resizing(planes.shape[2], width).T)
    return planes if planes.shape[1] == height else resizing(planes.shape[1], height) @ planes


def _trim(planes: Array, boxes: Array) -> Array:
    """Move each side of the boxes, which are in pixels, past any border. Gives those that moved."""
    old, squares = boxes.copy(), planes * planes
    for axis in (0, 1):  # Left and right, then top and bottom.
        length, along = planes.shape[2 - axis], np.arange(planes.shape[1 + axis])
        inside = (old[:, 1 - axis, None] <= along) & (along < old[:, 3 - axis, None])
        weights = (inside / inside.sum(axis=1, keepdims=True)).astype(np.float32)
        means, powers = (
            (values @ weights[:, :, None])[:, :, 0] if axis else (weights[:, None] @ values)[:, 0]
            for values in (planes, squares)
        )
        first, last = old[:, axis], old[:, axis + 2]
        widths = _border_widths(
            _departures(means, powers, first),
            _departures(means[:, ::-1], powers[:, ::-1], length - last),
        )
        starts, stops = first + widths[0], last - widths[1]
        enough = stops - starts >= _SHORTEST_SIDE
        boxes[enough, axis], boxes[enough, axis + 2] = starts[enough], stops[enough]
    return np.flatnonzero((boxes != old).any(axis=1))


def _departures(means: Array, powers: Array, starts: Array) -> Array:
    """Each line's mean squared difference from the first's level, from `starts` on."""
    each, length = np.arange(len(means))[:, None], means.shape[1]
    lines = each, np.minimum(starts[:, None] + np.arange(length), length - 1)
    means, levels = means[lines], means[lines][:, :1]
    squares: Array = powers[lines] - 2 * levels * means + levels * levels
    return squares


def _border_widths(*sides: Array) -> Array:
    """(2, n), from the departures of two opposite sides.

    A border is as wide on one as on the other. What is flat beyond that, such as a white sky,
    belongs to the picture: a caption or a change of brightness would move its end.
    """
    squares = np.stack(sides)
    ends = (squares > _FLAT**2).argmax(axis=2)[..., None]
    lines = np.minimum(ends + np.arange(_EDGE_LINES), squares.shape[2] - 1)
    edges = np.take_along_axis(squares, lines, axis=2)
    peaks = edges.max(axis=2, keepdims=True)
    # A line that is still a blend of border and picture goes with the border.
    widths = ends[..., 0] + (edges >= 0.7 * peaks).argmax(axis=2)
    is_border = (ends > 0).all(axis=(0, 2)) & (peaks > _EDGE**2).any(axis=(0, 2))
    return np.where(is_border, np.minimum(widths, widths[::-1]), 0)
