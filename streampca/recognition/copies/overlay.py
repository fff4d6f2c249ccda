"""Two originals on one grid of pixels."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from streampca.arrays import Array
from streampca.recognition.copies.differences import smoothed
from streampca.recognition.copies.registration import WHOLE, intersection, relative, step, within

_COARSEST, _ZOOM = 96, 4  # The most pixels along the first level, and the ratio of levels.
# The most steps at a level, and the move in pixels after which the rest is negligible.
_FIRST_STEPS, _LATER_STEPS = (8, 0.1), (3, 0.3)
LEAST_SIDE = 10  # Fewer pixels are too few to compare.
_BLOCK = 6  # The side of the squares that are weighed as one.


class Overlay(NamedTuple):
    """The same region of both pictures, at the size that it has in the fixed one."""

    fixed: Image.Image
    moved: Image.Image
    box: Array  # In shares of the fixed picture.


def overlay(fixed: Image.Image, moving: Image.Image, window: Array, box: Array) -> Overlay | None:
    """The whole pixels of `box` that both show. None if they are too few to compare."""
    size, seen = np.tile(fixed.size, 2), intersection(box, relative(WHOLE, window))
    edges = np.ceil(seen * size * [1, 1, -1, -1] - 0.05).astype(int) * [1, 1, -1, -1]
    width, height = (edges[2:] - edges[:2]).tolist()
    if min(width, height) < LEAST_SIDE:
        return None
    source = within(edges / size, window).clip(0, 1) * np.tile(moving.size, 2)
    # Whole pixels at the same scale need no resampling.
    whole = np.rint(source).astype(int)
    if np.abs(source - whole).max() < 0.01 and (whole[2:] - whole[:2]).tolist() == [width, height]:
        moved = moving.crop(tuple(whole.tolist()))
    else:
        moved = moving.resize((width, height), Image.Resampling.BICUBIC, tuple(source))
    return Overlay(fixed.crop(tuple(edges.tolist())), moved, edges / size)


def stretch(fixed: Image.Image, moving: Image.Image, window: Array) -> float:
    """How much more the window scales the width than the height, as a ratio."""
    across, down = (window[2:] - window[:2]) * moving.size / fixed.size
    return float(across / down)


def refined(fixed: Image.Image, moving: Image.Image, window: Array, box: Array) -> Array:
    """The window to a fraction of a pixel, judged by `box` of the fixed one. Both are grey.

    It starts out scaling both axes alike, as a picture of a few lines or curves would drift.
    The last steps are free, as resizing rounds each side to whole pixels.
    """
    margins = (1 - stretch(fixed, moving, window) ** np.array([-0.5, 0.5])) / 2
    window = within(np.concatenate([margins, 1 - margins]), window)
    n_zooms = max(0, math.ceil(math.log(max(fixed.size) / _COARSEST, _ZOOM)))
    for level, zooms in enumerate([n_zooms, *range(max(n_zooms - 1, 0), -1, -1)]):
        ours, theirs = (_shrunk(one, _ZOOM**zooms) for one in (fixed, moving))
        n_steps, settled = _LATER_STEPS if level else _FIRST_STEPS
        for _ in range(n_steps):
            if (laid := overlay(ours, theirs, window, box)) is None:
                break
            better = _step(laid, keep_shape=not level)
            window = within(within(relative(WHOLE, laid.box), better), within(laid.box, window))
            if (np.abs(better - WHOLE) * np.tile(laid.fixed.size, 2)).max() < settled:
                break
    return window


def _shrunk(picture: Image.Image, factor: int) -> Image.Image:
    width, height = (max(1, side // factor) for side in picture.size)
    return picture if factor == 1 else picture.resize((width, height), Image.Resampling.BILINEAR)


def _step(laid: Overlay, *, keep_shape: bool) -> Array:
    """One robust step, on the detail of each picture at a common strength."""
    ours, theirs = (smoothed(np.asarray(one), 1) for one in (laid.fixed, laid.moved))
    if min(ours.shape) >= 40:
        ours, theirs = (one[2:-2, 2:-2] - smoothed(one, 2) for one in (ours, theirs))
    else:
        ours, theirs = ours - ours.mean(), theirs - theirs.mean()
    products = [_block_sums(a * b) for a, b in ((ours, theirs), (ours, ours), (theirs, theirs))]
    # Blocks count by how well they correlate, which keeps a caption from pulling.
    trust = (products[0].clip(0) / np.sqrt(products[1] * products[2] + 1)) ** 4
    gain = math.sqrt(((trust * products[1]).sum() + 1) / ((trust * products[2]).sum() + 1))
    trust = (2 * gain * products[0].clip(0) / (products[1] + gain**2 * products[2] + 1)) ** 4
    weights = trust.repeat(_BLOCK, 1).repeat(_BLOCK, 0)[: ours.shape[0], : ours.shape[1]]
    better = step(ours[None], gain * theirs[None], weights[None], keep_shape=keep_shape)[0]
    rim = (np.subtract(laid.fixed.size, ours.shape[::-1]) / 2) / laid.fixed.size
    inner = np.concatenate([rim, 1 - rim])
    return within(relative(WHOLE, inner), within(better, inner))


def _block_sums(plane: Array) -> Array:
    means = np.asarray(Image.fromarray(plane).reduce(_BLOCK))
    sums: Array = means * _BLOCK**2
    return sums
