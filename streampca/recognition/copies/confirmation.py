"""Whether two originals show the same picture.

A wrong yes makes someone delete an original, so whatever is in doubt gets a no.
"""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from streampca.arrays import Array
from streampca.ranges import thinned
from streampca.recipe import Recipe
from streampca.recognition.copies.alignment import Alignment
from streampca.recognition.copies.colors import has_color
from streampca.recognition.copies.originals import MAX_PIXELS, Original
from streampca.recognition.copies.registration import WHOLE, area, relative, turned_box, within
from streampca.recognition.copies.views import grey, turned
from streampca.recognition.copies.worst_region import Lacks, compared

WORK_BYTES = 64 * MAX_PIXELS  # The most that a pair takes, besides decoding.
_LEAST_LEVELS = 16  # Fewer different values, as sparse counts have, are too little to go by.
_ROUNDING = 1e-3  # Of a measurement's standard deviation.


class Verdict(NamedTuple):
    is_copy: bool | None  # None if either is out of reach.
    lacks: Lacks = (False, False)  # Colour, depth, edges, or what a caption hides.
    captioned: int | None = None  # 0 or 1: the side that has a caption which the other has not.
    is_edit: bool = False  # Whether one was turned, mirrored or given other tones.


def confirm(left: Original, right: Original, alignment: Alignment) -> Verdict:
    """Files with the same bytes are always copies."""
    if left.width is None or right.width is None:
        return Verdict(None)
    if left.n_bytes == right.n_bytes and left.digest and left.digest == right.digest:
        return Verdict(True)
    if left.is_partial or right.is_partial:
        return Verdict(False)
    if left.pixels is None or right.pixels is None:
        return Verdict(None)
    ours, theirs = left.pixels, _turned(right.pixels, alignment.turn)
    is_turned = bool(alignment.turn)
    if ours.shape == theirs.shape:
        if np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == "f"):
            # A blank may be all that decoding left, as it is of white shapes on transparency.
            return Verdict(not is_blank(ours), is_edit=is_turned)
        if np.uint8 not in (ours.dtype, theirs.dtype) or not _is_picture(ours):
            is_rescaled = _is_rescaled(ours, theirs)
            return Verdict(is_rescaled, is_edit=is_rescaled)
    if not (_is_picture(ours) and _is_picture(theirs)):
        return Verdict(False)
    left_box = within(alignment.left_box, left.stored_box)
    right_box = within(alignment.right_box, turned_box(right.stored_box, alignment.turn))
    verdict = _of_pictures((ours, theirs), (left_box, right_box))
    return verdict._replace(is_edit=True) if verdict.is_copy and is_turned else verdict


def _of_pictures(pixels: tuple[Array, Array], boxes: tuple[Array, Array]) -> Verdict:
    """Given roughly the regions of the two that match."""
    images = [as_image(one) for one in pixels]
    coarser, finer = sorted((0, 1), key=lambda i: area(boxes[i]) * math.prod(images[i].size))
    window = within(relative(WHOLE, boxes[coarser]), boxes[finer])
    if (agreement := compared(images[coarser], images[finer], window)) is None:
        return Verdict(False)

    def lacks(side: int) -> bool:
        is_greyer = images[side].mode == "L" and images[1 - side].mode != "L"
        is_shallower = pixels[side].itemsize < pixels[1 - side].itemsize
        return agreement.lacks[side == finer] or is_greyer or is_shallower

    captioned = None if agreement.captioned is None else (coarser, finer)[agreement.captioned]
    return Verdict(True, (lacks(0), lacks(1)), captioned, agreement.is_retoned)


def is_blank(pixels: Array) -> bool:
    """Whether (H, W[, C]) or (D,) pixels are all alike, missing ones aside."""
    lines = np.fmax.reduce(pixels), np.fmin.reduce(pixels)
    most, least = (np.fmax.reduce(lines[0]), np.fmin.reduce(lines[1])) if pixels.ndim > 1 else lines
    return not np.any(most > least)


def _turned(pixels: Array, turn: int) -> Array:
    if pixels.ndim == 3:
        return np.moveaxis(turned(np.moveaxis(pixels, 2, 0), turn), 0, 2)
    return turned(pixels, turn) if pixels.ndim == 2 else pixels


def _is_picture(pixels: Array) -> bool:
    return pixels.ndim > 1 and pixels.shape[2:] in ((), (3,))


def _is_rescaled(ours: Array, theirs: Array) -> bool:
    """Whether measurements are the same but for their units. Other noise is another exposure."""
    is_seen = np.isfinite(ours)
    if not (is_seen.any() and np.array_equal(is_seen, np.isfinite(theirs))):
        return False
    units = []
    for pixels in (ours, theirs):
        values = pixels[is_seen].astype(np.float64)
        values /= 2  # Halved, their differences are finite.
        values -= values.min()
        if len(np.unique(thinned(values))) < _LEAST_LEVELS:
            return False
        values /= values.max()
        units.append(values)
    limit = _ROUNDING * thinned(units[0]).std()
    units[0] -= units[1]
    return bool(max(units[0].max(), -units[0].min()) <= limit)


def as_image(pixels: Array) -> Image.Image:
    """In 8 bits: as L, or as RGB if it has any colour."""
    if pixels.dtype != np.uint8:
        levels = grey(pixels.reshape(1, -1), Recipe((pixels.size,), pixels.dtype.name))
        pixels = np.rint(levels).astype(np.uint8).reshape(pixels.shape)
    image = Image.fromarray(np.ascontiguousarray(pixels))
    return image if has_color(image) else image.convert("L")
