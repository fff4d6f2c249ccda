"""Telling a caption that was added to a photograph from any other change.

The figures are calibrated on the tuning set of benchmarks/copies.py.
"""

import numpy as np

from streampca.arrays import Array
from streampca.recognition.copies.differences import BLOCK, RIM

_TALLEST, _OUTER = 0.2, 0.3  # The shares of the picture that a caption may fill, and lie within.
_LEAST_STROKES = 8  # About four letters. Fewer may be a changed digit, or a pair of legs.


def caption(ours: Array, theirs: Array, is_changed: Array) -> tuple[slice, slice] | None:
    """The strip of two uint8 planes that holds all their changed blocks, if that is a caption.

    A caption is a line of lettering along an edge, bare or on a bar, which one picture has and
    where the other has none.
    """
    if rows := _caption_rows(ours, theirs, is_changed):
        return rows, slice(None)
    if columns := _caption_rows(ours.T, theirs.T, is_changed.T):
        return slice(None), columns
    return None


def _extent(is_changed: Array) -> slice:
    places = np.flatnonzero(is_changed)
    return slice(int(places[0]) * BLOCK + RIM, int(places[-1] + 1) * BLOCK + RIM)


def _caption_rows(ours: Array, theirs: Array, is_changed: Array) -> slice | None:
    rows, columns = _extent(is_changed.any(axis=1)), _extent(is_changed.any(axis=0))
    height, n_rows = len(ours), rows.stop - rows.start - 2 * BLOCK  # Blocks overstate it.
    from_edge = min(rows.stop, height - rows.start) - BLOCK
    if n_rows > _TALLEST * height or from_edge > _OUTER * height:
        return None
    if columns.stop - columns.start < 3 * max(n_rows, BLOCK):
        return None
    strokes = [_strokes(plane) for plane in (ours, theirs)]
    # The lettering covers at least so many pixels.
    n_ink = max(8, (columns.stop - columns.start) * max(n_rows, BLOCK) // 60)
    gains = strokes[0][rows] - strokes[1][rows]
    peaks = [_peak((sign * gains).clip(0), n_ink) for sign in (1, -1)]
    side = int(peaks[1] > peaks[0])
    lettered, plain = (ours, theirs)[side], (ours, theirs)[1 - side]
    is_ink = (1, -1)[side] * gains > 0.4 * peaks[side]
    if peaks[1 - side] > 0.7 * peaks[side] or _n_strokes(is_ink) < _LEAST_STROKES:
        return None
    # Lettering in the plain one too is what stands out more than anything else in it does.
    elsewhere = np.delete(strokes[1 - side], rows, axis=0)
    usual = _peak(elsewhere, n_ink * len(elsewhere) // len(ours[rows]))
    if _n_strokes(strokes[1 - side][rows] > max(0.3 * peaks[side], 1.5 * usual)) >= _LEAST_STROKES:
        return None
    box = rows, columns
    return rows if _is_bar(lettered[box]) or _is_thin(lettered[box], plain[box]) else None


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


def _is_bar(strip: Array) -> bool:
    """Whether some line of it is flat from end to end, and much of the rest has that level."""
    values = strip.astype(np.int16)
    level = np.median(values)
    is_ground = np.abs(values - level) <= 10
    return bool(is_ground.mean() >= 0.4 and is_ground.mean(axis=1).max() >= 0.95)


def _is_thin(lettered: Array, plain: Array) -> bool:
    """Whether the photograph shows between the marks, as it does not through an object."""
    errors = np.abs(lettered.astype(np.int16) - plain)
    is_covered = errors > 0.4 * np.quantile(errors, 0.98)
    return bool(is_covered.mean() < 0.5)
