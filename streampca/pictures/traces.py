"""A flat row, such as a spectrum, as a small line plot."""

import numpy as np
from PIL import Image, ImageDraw

from streampca.arrays import Array

SIZE = (128, 80)
_ZOOM, _MARGIN_PX = 4, 4  # It is drawn larger and then reduced, which smooths the line.


def trace(shares: Array, *, has_zero: bool = False) -> Image.Image:
    """Of values from 0 at the bottom to 1 at the top. The line breaks at NaN."""
    width, height = (_ZOOM * side for side in SIZE)
    picture = Image.new("RGB", (width, height), "white")
    pen, margin = ImageDraw.Draw(picture), _ZOOM * _MARGIN_PX
    if has_zero:
        pen.line((0, height // 2, width, height // 2), "silver", _ZOOM)
    n_points = min(len(shares), width // 2)
    starts = np.arange(n_points) * len(shares) // n_points
    ends = np.stack([np.fmin.reduceat(shares, starts), np.fmax.reduceat(shares, starts)], axis=1)
    x = np.linspace(margin, width - margin, n_points).repeat(2)
    points = np.stack([x, height - margin - ends.ravel() * (height - 2 * margin)], axis=1)
    for run in np.split(points, np.flatnonzero(np.diff(np.isnan(points[:, 1]))) + 1):
        if not np.isnan(run[0, 1]):
            run[-1, 0] += 1  # A lone point shows too.
            pen.line(run.ravel().tolist(), "#2166ac", _ZOOM + 1, "curve")
    return picture.reduce(_ZOOM)
