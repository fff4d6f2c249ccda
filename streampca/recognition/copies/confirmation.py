"""Whether two originals show the same picture, judged by the region where they differ most.

A wrong yes makes someone delete an original, so whatever is in doubt gets a no. The figures are
calibrated on the tuning set of benchmarks/copies.py.
"""

import numpy as np
from PIL import Image

from streampca.arrays import Array
from streampca.recipe import Recipe
from streampca.recognition.copies import tones
from streampca.recognition.copies.alignment import Alignment
from streampca.recognition.copies.captions import caption
from streampca.recognition.copies.differences import Tolerance, differences, dilated, is_page
from streampca.recognition.copies.originals import MAX_PIXELS, Original
from streampca.recognition.copies.overlay import inside_border, intersection, overlay, refined, stretch
from streampca.recognition.copies.registration import WHOLE, relative, turned_box, within
from streampca.recognition.copies.views import grey, turned

WORK_BYTES = 64 * MAX_PIXELS  # The most that a pair takes, besides decoding.
_PHOTOGRAPH, _PAGE = Tolerance(16, 0.25), Tolerance(12, 0.14)
_LEAST_AGREEING = 24  # Blocks.
_LEAST_OVERLAP = 0.6  # Of each picture's area.
_SLACK = 0.015  # The share of a side by which a crop may seem to reach outside its source.
_INSET = np.array([0.02, 0.02, 0.98, 0.98])
_MIDDLE = np.array([0.2, 0.2, 0.8, 0.8])
_GREY_CHROMA, _COLOR = 4, Tolerance(14, 0.5)
WHY = []


def no(why):
    WHY.append(why)
    return False


def confirm(left: Original, right: Original, alignment: Alignment) -> bool | None:
    """None if either is out of reach."""
    if left.width is None or right.width is None:
        return None
    if left.n_bytes == right.n_bytes and left.digest and left.digest == right.digest:
        return True
    if left.is_partial or right.is_partial:
        return False
    if left.pixels is None or right.pixels is None:
        return None
    ours, theirs = left.pixels, _turned(right.pixels, alignment.turn)
    if ours.shape == theirs.shape and np.array_equal(ours, theirs, equal_nan=True):
        # A blank may be all that decoding left of a picture, as of white shapes on transparency.
        return bool(np.any(np.fmax.reduce(ours, (0, 1)[: ours.ndim]) > np.fmin.reduce(ours, (0, 1)[: ours.ndim])))
    is_measured = ours.dtype != np.uint8 and theirs.dtype != np.uint8
    if ours.shape == theirs.shape and (is_measured or not _is_picture(ours)):
        return _is_rescaled(ours, theirs)
    if not (_is_picture(ours) and _is_picture(theirs)):
        return False
    left_box = within(alignment.left_box, left.stored_box)
    right_box = within(alignment.right_box, turned_box(right.stored_box, alignment.turn))
    sides = [(_image(ours), left_box), (_image(theirs), right_box)]
    # The one with fewer pixels in the common region sets the grid.
    sides.sort(key=lambda side: _area(side[1]) * side[0].width * side[0].height)
    (fixed, fixed_box), (moving, moving_box) = sides
    return _is_same(fixed, moving, within(relative(WHOLE, fixed_box), moving_box))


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
        values = pixels[is_seen].astype(np.float64) / 2  # Halved, their differences are finite.
        values -= values.min()
        if len(np.unique(values[:: 1 + len(values) // 4096])) < 16:  # Too few to tell units by.
            return False
        units.append(values / values.max())
    return bool(np.abs(units[0] - units[1]).max() <= 1e-3 * units[0].std())


def _image(pixels: Array) -> Image.Image:
    """As L, or as RGB if it has any colour."""
    if pixels.dtype != np.uint8:
        plane = grey(pixels.reshape(1, -1), Recipe((pixels.size,), pixels.dtype.name))
        pixels = np.rint(plane).astype(np.uint8).reshape(pixels.shape)
    image = Image.fromarray(np.ascontiguousarray(pixels))
    is_grey = image.mode == "L" or np.abs(_chroma(image)).max() < _GREY_CHROMA
    return image.convert("L") if is_grey else image


def _chroma(image: Image.Image) -> Array:
    """(h, w, 2), in regions of 8x8 pixels: JPEG keeps little finer."""
    return np.asarray(image.reduce(8).convert("YCbCr"))[..., 1:].astype(np.float32) - 128


def _area(box: Array) -> float:
    return float(np.prod((box[2:] - box[:2]).clip(0)))


def _is_same(fixed: Image.Image, moving: Image.Image, window: Array) -> bool:
    greys = fixed.convert("L"), moving.convert("L")
    borders = [inside_border(one) for one in greys]
    return any(_agree(fixed, moving, greys, borders, one) for one in _windows(greys, borders, window))


def _windows(greys, borders, aligned):
    """The ways to lay one over the other, the likelier first."""
    uncropped = within(relative(WHOLE, borders[0]), borders[1])
    is_near = np.abs(aligned - uncropped).max() < 0.01
    has_border = any(border.any(where=[True, True, False, False]) for border in borders)
    if is_near and not has_border:
        yield WHOLE
    for start in (aligned, uncropped) if has_border and not is_near else (aligned,):
        window = refined(*greys, start, intersection(borders[0], relative(borders[1], start)))
        is_new = np.abs(window - WHOLE).max() * max(greys[0].size) > 0.2
        if (is_new or has_border or not is_near) and abs(stretch(*greys, window) - 1) < 0.015:
            yield window
        else: no('stretch')
    if not is_near or has_border:
        yield WHOLE


def _agree(fixed, moving, greys, borders, window) -> bool:
    contents, frames = (borders[0], relative(borders[1], window)), (WHOLE, relative(WHOLE, window))
    common = intersection(*contents)
    if _area(common) < _LEAST_OVERLAP * max(map(_area, contents)):
        return no("overlap")
    is_inside = [_lies_in(contents[side], frames[1 - side], fixed.size) for side in (0, 1)]
    if not any(is_inside):  # Each shows something that the other does not, as when a camera pans.
        return no("pan")
    if (laid := overlay(fixed, moving, window, within(_INSET, common))) is None:
        return no("small")
    has_text = all(is_page(np.asarray(one.convert("L"))) for one in (laid.fixed, laid.moved))
    middle = within(_MIDDLE, borders[1]) * np.tile(moving.size, 2)
    has_text = has_text or is_page(np.asarray(greys[1].crop(tuple(middle))))
    most = _PHOTOGRAPH
    if has_text:
        # A page's margins count, and small print fades with the square of the scale.
        laid = overlay(fixed, moving, window, WHOLE) or laid
        scale = fixed.width * fixed.height / (_area(window) * moving.width * moving.height)
        most = Tolerance(*np.multiply(_PAGE, min(1, 1.6 * scale)))
        if not all(is_inside):
            return no("page crop")
    if (pictures := tones.matched((laid.fixed, laid.moved))) is None:
        return no("tone")
    ours, theirs = (np.asarray(one.convert("L")) for one in pictures)
    found = differences(ours, theirs, most)
    is_compared = np.ones(ours.shape, bool)
    if found.is_changed.any():
        if has_text or (strip := caption(ours, theirs, found.is_changed)) is None:
            return no("page changed" if has_text else "changed")
        is_compared[strip] = False
    if found.n_agreeing < _LEAST_AGREEING:
        return no("evidence")
    return _colors_agree(*pictures, is_compared) or no("colour")


def _lies_in(inner: Array, outer: Array, size: tuple[int, int]) -> bool:
    slack = _SLACK + 1 / np.tile(size, 2)
    return bool(((inner - outer) * [1, 1, -1, -1] >= -slack).all())


def _colors_agree(ours: Image.Image, theirs: Image.Image, is_compared: Array) -> bool:
    """A grey picture may be a copy of any colours."""
    if "L" in (ours.mode, theirs.mode):
        return True
    first, second = _chroma(ours), _chroma(theirs)
    contrast = np.maximum(*(
        np.maximum(*(dilated(plane) + dilated(-plane) for plane in np.moveaxis(one, 2, 0)))
        for one in (first, second)
    ))
    is_changed = np.abs(first - second).max(axis=2) > np.hypot(_COLOR.level, _COLOR.share * contrast)
    return not (is_changed & ~dilated(~is_compared[::8, ::8])).any()
