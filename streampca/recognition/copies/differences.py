"""Where two aligned grey pictures differ by more than compression and resizing explain.

The figures are in grey levels, and calibrated on the tuning set of benchmarks/copies.py.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image

from streampca.arrays import Array

BLOCK = 4  # The side of a region, in pixels.
_SHAPE, _BILINEAR = 8, Image.Resampling.BILINEAR  # Broad shapes are seen at an eighth of the size.
RIM = 2  # The pixels at each edge that smoothing takes.


class Tolerance(NamedTuple):
    """What is put down to noise: a level, and a share of the local contrast."""

    level: float
    share: float

    def at(self, contrast: Array) -> Array:
        limits: Array = np.hypot(self.level, self.share * contrast)
        return limits


_LEAST = Tolerance(4.0, 0.02)
_SPREAD = 3.5  # The worst block of a true copy, over its usual one.
_EDGE = 60  # Above this contrast, errors grow with it.
_VISIBLE = 6  # The range within a block that compression does not make up.


class Differences(NamedTuple):
    is_changed: Array  # For each block.
    n_agreeing: int  # Blocks with visible detail that is the same in both.


def smoothed(plane: Array, width: int = 2) -> Array:
    """A binomial blur of variance `width` / 2, as float32, without `width` pixels at each edge."""
    plane = plane.astype(np.uint16) if plane.dtype == np.uint8 else plane
    for _ in range(2 * width):
        plane = plane[1:] + plane[:-1]
        plane = plane[:, 1:] + plane[:, :-1]
    blurred: Array = plane * np.float32(16.0**-width)
    return blurred


def block_max(plane: Array) -> Array:
    for _ in range(2):
        most = plane[::BLOCK].copy()
        for first in range(1, BLOCK):
            lines = plane[first::BLOCK]
            np.maximum(most[: len(lines)], lines, out=most[: len(lines)])
        plane = most.T
    return plane


def dilated(blocks: Array) -> Array:
    """The greatest of each block and its eight neighbours."""
    for _ in range(2):
        most = blocks.copy()
        np.maximum(most[1:], blocks[:-1], out=most[1:])
        np.maximum(most[:-1], blocks[1:], out=most[:-1])
        blocks = most.T
    return blocks


def differences(ours: Array, theirs: Array, most: Tolerance, clipped: float) -> Differences:
    """Of two uint8 planes of one brightness, whose highlights may have lost the share `clipped`.

    Copying leaves noise everywhere, and a change is local. So each block is held to the noise of
    this pair's other blocks, and a clean pair can differ by hardly anything.
    """
    planes = smoothed(ours), smoothed(theirs)
    errors = block_max(np.abs(planes[0] - planes[1]))
    ends = [(block_max(plane), block_max(-plane)) for plane in planes]
    contrast = np.minimum(*(dilated(high) + dilated(low) for high, low in ends))
    detail = np.minimum(*(high + low for high, low in ends))
    has_detail, has_edge = contrast >= _VISIBLE, contrast >= _EDGE
    level = min(most.level, _LEAST.level + _SPREAD * _usual(errors[has_detail], 1.0))
    shares = errors[has_edge] / contrast[has_edge]
    share = min(most.share, _LEAST.share + clipped + _SPREAD * _usual(shares, 0.04))
    n_agreeing = np.count_nonzero((detail >= _VISIBLE) & (errors < detail / 2))
    return Differences(errors > Tolerance(level, share).at(contrast), int(n_agreeing))


def shapes_agree(ours: Array, theirs: Array) -> bool:
    """Whether the broad shapes of two uint8 planes, in which noise averages out, are the same.

    Blurred things can be alike to within the noise of every block. The less a picture varies in
    its plainest direction, the less is known of it, and the closer the two have to be.
    """
    height, width = (max(side // _SHAPE, min(side, _SHAPE)) for side in ours.shape)
    first, second = (
        np.asarray(Image.fromarray(one).convert("F").resize((width, height), _BILINEAR))
        for one in (ours, theirs)
    )
    mean = (first + second) / 2
    slopes = np.stack([np.diff(mean, axis=0)[:, 1:].ravel(), np.diff(mean, axis=1)[1:].ravel()])
    plainest = np.sqrt(max(0, np.linalg.eigvalsh(slopes @ slopes.T)[0]) / slopes.shape[1])
    return bool(np.abs(first - second).mean() <= min(0.6 * plainest, 1 + 0.08 * plainest))


def _usual(values: Array, default: float) -> float:
    """The 70th percentile, which a caption leaves alone."""
    rank = int(0.7 * len(values))
    return float(np.partition(values, rank)[rank]) if len(values) >= 20 else default
