"""Whether a photograph bears a line of lettering, such as a caption or a time stamp.

Shrinking and compression can change a letter as much as another letter would. So no comparison
shows that two versions of it say the same. The figures are calibrated on the tuning set of
benchmarks/copies.py.
"""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from streampca.arrays import Array

PIXEL_BYTES = 32  # The most that the search takes, with its picture.
_ZOOM, _LEAST_SIDE = 2**0.5, 64  # The picture is searched at each size down to so many pixels.
_POWERS = (12, 1)  # The high one leaves white or black ink, and little of a busy ground.
_OUTER = 0.2  # The share of the picture within which a line starts.
# In pixels at that size: a line's height, the margin on each side, and the ground that ends it.
_HEIGHT, _MARGIN, _GROUND = 8, 5, 3
_REACH, _UPRIGHT = 2, 3  # Half the widest stroke, and the height of the shortest.
_COLUMN, _CELL, _N_CELLS = 4, 3, 6  # Pixels in a column, columns in a cell, and cells in a line.
_NOISE = 0.5  # In grey levels: the strokes that compression leaves in a plain ground.
_STANDS_OUT = 1.8  # A line's strokes, over those of the ground on either side.


def has_lettering(picture: Image.Image) -> bool:
    """Along any edge of an L picture, in light ink or dark."""
    strips = (strip for tones in _tones(picture) for one in _sizes(tones) for strip in _strips(one))
    return any(_prominence(_ink(strip)) > _STANDS_OUT for strip in strips)


def _tones(picture: Image.Image) -> Iterator[Image.Image]:
    """Versions in float32, in one of which the ink is light."""
    levels = np.linspace(0, 1, 256, dtype=np.float32)
    for power in _POWERS:
        for curve in (levels, 1 - levels):
            yield Image.fromarray((255 * curve**power)[np.asarray(picture)])


def _sizes(picture: Image.Image) -> Iterator[Array]:
    zoom = 1.0
    while zoom == 1 or min(picture.size) >= _LEAST_SIDE * zoom:
        size = round(picture.width / zoom), round(picture.height / zoom)
        yield np.asarray(picture.resize(size, Image.Resampling.BILINEAR))
        zoom *= _ZOOM


def _strips(plane: Array) -> Iterator[Array]:
    """The four edges, each turned to run across."""
    for turned in (plane, plane.T):
        n_rows = round(_OUTER * len(turned)) + _HEIGHT + _MARGIN
        yield from (turned[:n_rows], turned[: -n_rows - 1 : -1])


def _ink(strip: Array) -> Array:
    """How far each pixel is lighter than both its sides, as a stroke is and an edge is not."""
    plane = _means(strip, _UPRIGHT)
    sides = np.maximum(plane[:, : -2 * _REACH], plane[:, 2 * _REACH :])
    ink: Array = (plane[:, _REACH:-_REACH] - sides).clip(0)
    return ink


def _prominence(ink: Array) -> float:
    """How many times more strokes the most lettered line has than the ground beside it."""
    n_columns = ink.shape[1] // _COLUMN
    if n_columns < _CELL * _N_CELLS or len(ink) < _HEIGHT + _MARGIN:
        return 0.0
    columns = sum(ink[:, first::_COLUMN][:, :n_columns] for first in range(_COLUMN))
    cells = _means(np.transpose(columns) / _COLUMN, _CELL).T
    # Letters fill both halves of their line, which a wire or a horizon does not.
    halves = _means(cells[:-_MARGIN], _HEIGHT // 2)
    lines = np.minimum(halves[: -_HEIGHT // 2], halves[_HEIGHT // 2 :])
    grounds = _means(np.pad(cells, [(_MARGIN, 0), (0, 0)]), _GROUND)
    ground = np.maximum(grounds[: len(lines)], grounds[-len(lines) :])
    ratios = np.log((lines + _NOISE / 4) / (ground + _NOISE))
    n_places = ratios.shape[1] - _CELL * (_N_CELLS - 1)
    along = [ratios[:, first : first + n_places] for first in range(0, _CELL * _N_CELLS, _CELL)]
    # Lettering goes on from cell to cell, though a texture may hide it in one.
    return float(np.exp((np.min(along, axis=0) + np.mean(along, axis=0)).max() / 2))


def _means(values: Array, n_rows: int) -> Array:
    """Of each run of so many rows."""
    n_runs = max(len(values) - n_rows + 1, 0)
    return np.asarray(sum(values[first : first + n_runs] for first in range(n_rows)) / n_rows)
