"""Where a DICOM file's frames lie, so that results can be given back in the series' order."""

import hashlib
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.grids import INSTANCE, Dimension, Grid
from streampca.sources.formats.dicom_values import frame_header

_MILLIMETRES = {"units": "mm"}


def grid_of(header: Any, n_frames: int, shape: tuple[int, ...]) -> Grid:
    """The frames' axis, then those of one frame, whose `shape` is (H, W) or (H, W, 3)."""
    picture = (Dimension(letter, letter, size) for letter, size in zip("yxc", shape, strict=False))
    return numbered(Grid((counting(header, n_frames), *picture)), header)


def numbered(grid: Grid, header: Any) -> Grid:
    """With the file's series, and its number, which orders files that lie at one position."""
    if uid := header.get("SeriesInstanceUID"):  # The UID itself would lead back to the patient.
        grid = grid._replace(series=hashlib.sha256(ascii(str(uid)).encode()).hexdigest()[:12])
    instance = _numbers(header, "InstanceNumber", 1)
    return grid if instance is None else grid._replace(attributes={INSTANCE: int(instance[0])})


def counting(header: Any, n_frames: int) -> Dimension:
    """The axis of a file's frames."""
    # In an older file of several frames, the one position is only that of the first.
    if n_frames == 1 or "PerFrameFunctionalGroupsSequence" in header:
        depths = [_depth(header, number) for number in range(n_frames)]
        if None not in depths:
            return Dimension("z", "n", n_frames, np.array(depths), _MILLIMETRES)
    if n_frames > 1:
        return Dimension("frame", "n", n_frames)
    instance = _numbers(header, "InstanceNumber", 1)
    return Dimension("instance", "n", 1, None if instance is None else instance.astype(np.int64))


def _depth(header: Any, number: int) -> float | None:
    """A frame's position along the normal of its plane."""
    position = frame_header(header, number, "PlanePositionSequence")
    orientation = frame_header(header, number, "PlaneOrientationSequence")
    corner = _numbers(position, "ImagePositionPatient", 3)
    cosines = _numbers(orientation, "ImageOrientationPatient", 6)
    if corner is None or cosines is None:
        return None
    (a, b, c, d, e, f), (x, y, z) = cosines.tolist(), corner.tolist()
    # The corner times the cross product of the two directions. `np.cross` takes ten times as long.
    return float(x * (b * f - c * e) + y * (c * d - a * f) + z * (a * e - b * d))


def _numbers(header: Any, keyword: str, count: int) -> Array | None:
    """None for an element that is absent or malformed, which is no reason to lose the image."""
    try:
        numbers = np.array(header.get(keyword), np.float64).reshape(count)
    except (TypeError, ValueError, OverflowError):
        return None
    return numbers if np.isfinite(numbers).all() else None
