"""Telling a caption that was added to a photograph from any other change.

The figures are calibrated on the tuning set of benchmarks/copies.py.
"""

from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.recognition.copies.differences import BLOCK, RIM

_TALLEST, _OUTER = 0.2, 0.3  # The shares of the picture that a caption may fill, and lie within.
_SHORTEST = 0.15  # Of the shorter side.
_FAINTEST = 10  # In grey levels.
_SUSPECT_STROKES = 6  # So many in the other picture may be a second caption.
_LEAST_STROKES = 8  # About four letters. Fewer may be a changed digit, or a pair of legs.


class Caption(NamedTuple):
    strip: tuple[slice, slice]
    side: int  # Which of the two pictures has it.


def caption(ours: Array, theirs: Array, is_changed: Array) -> Caption | None:
    """The strip of two uint8 planes that holds all their changed blocks, if that is a caption.

    A caption is a line of lettering along an edge, bare or on a bar, which one picture has and
    where the other has none.
    """
    if found := _across(ours, theirs, is_changed):
        return found
    if found := _across(ours.T, theirs.T, is_changed.T):
        return found._replace(strip=found.strip[::-1])
    return None


def _extent(is_changed: Array) -> slice:
    """The rows of pixels from the first changed block to the last."""
    places = np.flatnonzero(is_changed.any(axis=1))
    return slice(int(places[0]) * BLOCK + RIM, int(places[-1] + 1) * BLOCK + RIM)


def _across(ours: Array, theirs: Array, is_changed: Array) -> Caption | None:
    rows, columns = _extent(is_changed), _extent(is_changed.T)
    height, n_rows = len(ours), rows.stop - rows.start - 2 * BLOCK  # Blocks overstate it.
    from_edge = min(rows.stop, height - rows.start) - BLOCK
    if n_rows > _TALLEST * height or from_edge > _OUTER * height:
        return None
    width, n_rows = columns.stop - columns.start, max(n_rows, BLOCK)
    if width < max(3 * n_rows, _SHORTEST * min(ours.shape)):
        return None
    planes, box = (ours, theirs), (rows, columns)
    strokes = [_strokes(plane) for plane in planes]
    n_ink = max(8, width * n_rows // 60)  # Lettering covers at least so many pixels.
    gains = strokes[0][rows] - strokes[1][rows]
    peaks = [_peak((sign * gains).clip(0), n_ink) for sign in (1, -1)]
    # A bar from side to side along the very edge hides no more than a crop would.
    is_at_edge = min(rows.start, height - rows.stop) <= RIM and width > 0.5 * ours.shape[1]
    has_bar = [is_at_edge and _is_bar(plane[rows], 3) for plane in planes]
    if has_bar[0] != has_bar[1]:
        side = int(has_bar[1])
    elif (inked := _inked_side(ours[box], theirs[box])) is not None:
        side = inked
    else:
        side = int(peaks[1] > peaks[0])
        is_ink = (1, -1)[side] * gains > 0.4 * peaks[side]
        if peaks[1 - side] > 0.7 * peaks[side] or _n_strokes(is_ink) < _LEAST_STROKES:
            return None
        if not (_is_bar(planes[side][box], 10) or _is_thin(ours[box], theirs[box])):
            return None
    is_second = _has_lettering(strokes[1 - side], rows, n_ink)
    return None if is_second else Caption((rows, slice(None)), side)


def _inked_side(ours: Array, theirs: Array) -> int | None:
    """Which of two strips has thin strokes of one ink, even if a texture hides their edges."""
    is_covered = _covered(ours, theirs)
    if not _is_thin(ours, theirs) or _n_strokes(is_covered) < _LEAST_STROKES:
        return None
    if 0.03 < (ours > theirs)[is_covered].mean() < 0.97:  # Two captions differ both ways.
        return None
    # The ink is what departs from the photograph, which shows between the strokes.
    offsets = [abs(one[is_covered].mean() - one[~is_covered].mean()) for one in (ours, theirs)]
    return int(offsets[1] > offsets[0]) if max(offsets) > 1.5 * min(offsets) else None


def _has_lettering(strokes: Array, rows: slice, n_ink: int) -> bool:
    """Whether these rows cross many strokes that are stronger than the rest of the picture's, or
    many more than the rows beside them."""
    strip, elsewhere = strokes[rows], np.delete(strokes, rows, axis=0)
    usual = _peak(elsewhere, n_ink * len(elsewhere) // len(strip))
    if _n_strokes(strip > max(_FAINTEST, 1.4 * usual)) >= _SUSPECT_STROKES:
        return True
    beside = elsewhere[max(0, rows.start - len(strip)) : rows.start + len(strip)]
    ink = max(_FAINTEST, 0.4 * _peak(strip, n_ink))
    return _n_strokes(strip > ink) >= _SUSPECT_STROKES + 2 * _n_strokes(beside > ink)


def _strokes(plane: Array) -> Array:
    """How far each pixel stands out from those beside it."""
    padded = np.pad(plane, ((0, 0), (1, 1)), "edge").astype(np.int16)
    steps: Array = np.abs(padded[:, 2:] - padded[:, :-2])
    return steps


def _n_strokes(is_ink: Array) -> int:
    """The most that one row crosses."""
    return int((is_ink[:, 1:] & ~is_ink[:, :-1]).sum(axis=1).max())


def _peak(values: Array, rank: int) -> float:
    """The value that so many reach."""
    counts = np.bincount(values.ravel(), minlength=256)
    return float(255 - np.searchsorted(counts[::-1].cumsum(), min(rank, values.size)))


def _is_bar(strip: Array, noise: int) -> bool:
    """Whether some line of it is flat from end to end, and much of the rest has that level."""
    values = strip.astype(np.int16)
    level = np.median(values)
    is_ground = np.abs(values - level) <= noise
    return bool(is_ground.mean() >= 0.4 and is_ground.mean(axis=1).max() >= 0.95)


def _is_thin(ours: Array, theirs: Array) -> bool:
    """Whether the photograph shows between the marks, as it does not through an object."""
    return bool(_covered(ours, theirs).mean() < 0.5)


def _covered(ours: Array, theirs: Array) -> Array:
    errors = np.abs(ours.astype(np.int16) - theirs)
    is_covered: Array = errors > 0.4 * np.quantile(errors, 0.98)
    return is_covered
