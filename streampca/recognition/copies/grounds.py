"""The flat parts of a grey uint8 picture: a border around it, and the paper under its print.

The figures are in grey levels, and calibrated on the tuning set of benchmarks/copies.py.
"""

import numpy as np

from streampca.arrays import Array

_MOST_BORDER = 0.2  # Of the picture, at each side.
_MEAN_NOISE, _PEAK_NOISE = 8, 60  # What compression leaves in a line of a border.
_BLEND = 2  # Lines, in which resizing mixes a border with the picture.
_GROUND_LEVELS = 13
_FAINT, _INK = 10, 30


def inside_border(plane: Array) -> Array:
    """The box within a flat border. One that is on one side only may be a sky, and stays."""
    margins = []
    for lines in (plane.T, plane):
        most = int(_MOST_BORDER * len(lines)) + 1
        level, width = int(lines[0, lines.shape[1] // 2]), 0
        if np.abs(lines[[0, -1]].astype(np.int16) - level).mean(axis=1).max() < _MEAN_NOISE:
            errors = np.abs(np.stack([lines[:most], lines[::-1][:most]]).astype(np.int16) - level)
            is_picture = (errors.mean(axis=2) > _MEAN_NOISE) | (errors.max(axis=2) > _PEAK_NOISE)
            width = int(is_picture.any(axis=0).argmax())
        margins.append((width + _BLEND) / len(lines) if width else 0)
    return np.array([*margins, 1 - margins[0], 1 - margins[1]])


def is_page(plane: Array) -> bool:
    """Whether it is strokes on one or two plain grounds, as text, forms and screenshots are."""
    rows = plane[:: 1 + len(plane) // 200]
    histogram = np.bincount(rows.ravel(), minlength=256)
    counts = np.convolve(histogram, np.ones(_GROUND_LEVELS), "same")
    level, n_ground = int(counts.argmax()), counts.max()
    # Scanned paper is uneven but light. A dark ground that is uneven is a photograph's.
    if level < 128 and histogram.max() < 0.25 * rows.size:
        return False
    counts[max(0, level - _GROUND_LEVELS) : level + _GROUND_LEVELS] = 0
    if n_ground + counts.max() < 0.6 * rows.size:
        return False
    values, reach = rows.astype(np.int16), max(2, max(plane.shape) // 150)
    before = values[:, reach:-reach] - values[:, : -2 * reach]
    after = values[:, reach:-reach] - values[:, 2 * reach :]
    # A stroke stands out from both sides, and the edge of a thing from one.
    is_stroke = (np.minimum(before, after) > _INK) | (np.maximum(before, after) < -_INK)
    return bool(np.count_nonzero(is_stroke) > 0.1 * np.count_nonzero(np.abs(before) > _FAINT))
