"""Where two aligned grey pictures differ by more than compression and resizing explain.

The figures are in grey levels, and calibrated on the tuning set of benchmarks/copies.py.
"""

from typing import NamedTuple

import numpy as np

from streampca.arrays import Array

BLOCK = 4  # The side of a region, in pixels.
RIM = 2  # The pixels at each edge that smoothing takes.
DEBUG = {}


class Tolerance(NamedTuple):
    """The most that is ever put down to noise: a level, and a share of the local contrast."""

    level: float
    share: float


_LEAST = Tolerance(4.0, 0.02)
_SPREAD = 3.5  # The worst block of a true copy, over its usual one.
_EDGE = 60  # Above this contrast, errors grow with it.
_VISIBLE = 6  # The range within a block that compression does not make up.


class Differences(NamedTuple):
    is_changed: Array  # For each block.
    n_agreeing: int  # Blocks with visible detail that is the same in both.


def smoothed(plane: Array, width: int = 2) -> Array:
    """A binomial blur of variance `width` / 2, as float32. It takes `width` pixels off each edge."""
    plane = plane.astype(np.uint16) if plane.dtype == np.uint8 else plane
    for _ in range(2 * width):
        plane = plane[1:] + plane[:-1]
        plane = plane[:, 1:] + plane[:, :-1]
    return plane * np.float32(16.0**-width)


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


def differences(ours: Array, theirs: Array, most: Tolerance) -> Differences:
    """Of two uint8 planes of one brightness.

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
    share = min(most.share, _LEAST.share + _SPREAD * _usual(shares, 0.04))
    DEBUG.update(errors=errors, contrast=contrast, level=level, share=share, ours=ours, theirs=theirs)
    n_agreeing = np.count_nonzero((detail >= _VISIBLE) & (errors < detail / 2))
    return Differences(errors > np.hypot(level, share * contrast), int(n_agreeing))


def _usual(values: Array, default: float) -> float:
    rank = int(0.7 * len(values))
    return float(np.partition(values, rank)[rank]) if len(values) >= 20 else default


def is_page(plane: Array) -> bool:
    """Whether a uint8 plane is sharp marks on plain ground, as text, forms and screenshots are."""
    some = plane[:: 1 + len(plane) // 200]
    counts = np.convolve(np.bincount(some.ravel(), minlength=256), np.ones(13, int), "same")
    first = int(counts.argmax())
    ground = counts[first]
    counts[max(0, first - 13) : first + 13] = 0
    if ground + counts.max() < 0.6 * some.size:
        return False
    values, reach = some.astype(np.int16), max(2, max(plane.shape) // 150)
    before, after = (values[:, reach:-reach] - values[:, a:b] for a, b in ((0, -2 * reach), (2 * reach, None)))
    # A stroke stands out from both sides, and the edge of a thing from one.
    n_strokes = np.count_nonzero((np.minimum(before, after) > 30) | (np.maximum(before, after) < -30))
    return bool(n_strokes > 0.1 * np.count_nonzero(np.abs(before) > 10))
