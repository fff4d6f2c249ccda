"""Products of 8-bit pixels with floating-point rows that are rounded to 8-bit digits.

The pixels are never converted, and integer products run at about twice the rate of float32 ones.
The products are exact, so the rounding of the rows is the only error.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import integers

_LONG_ROW = 1024
_LARGEST = 127
_STRONG = 10  # A row this many times the size of the weak ones gets a second digit.
_CACHED_VALUES = 1 << 17


def are_faster(n_values: int) -> bool:
    """Whether digits beat float32 on rows so long. They are right either way."""
    return n_values >= _LONG_ROW and integers.has_instructions()


class Quantized(NamedTuple):
    """Each row is about the sum of its planes, each times its step."""

    planes: Array  # int8: every row's first digits, then the second digits of the fine rows.
    steps: Array
    fine: Array  # The first row and the stop of each run of fine rows.

    @classmethod
    def of(cls, rows: Array, is_fine: Array | bool = False) -> "Quantized":
        is_fine, steps = np.broadcast_to(is_fine, len(rows)), _steps(rows)
        planes = np.empty((len(rows) + is_fine.sum(), rows.shape[1]), np.int8)
        height, n_planes = max(1, _CACHED_VALUES // rows.shape[1]), len(rows)
        for start in range(0, len(rows), height):
            run = slice(start, min(start + height, len(rows)))
            exact = rows[run] / steps[run, None]
            planes[run] = whole = np.rint(exact)
            rest = exact[is_fine[run]] - whole[is_fine[run]]
            planes[n_planes : n_planes + len(rest)] = np.rint(rest * (2 * _LARGEST))
            n_planes += len(rest)
        fine = np.flatnonzero(np.diff(is_fine, prepend=False, append=False)).reshape(-1, 2)
        return cls(planes, np.concatenate([steps, steps[is_fine] / (2 * _LARGEST)]), fine)

    def joined(self, products: Array) -> Array:
        """A column of products for each row, from `products` that begin with one for each plane."""
        scaled = products[:, : len(self.steps)].astype(self.steps.dtype)
        scaled *= self.steps
        n_columns = len(self.steps)
        for first, stop in self.fine[::-1].tolist():
            n_columns -= stop - first
            scaled[:, first:stop] += scaled[:, n_columns : n_columns + stop - first]
        return scaled[:, :n_columns]


def _steps(rows: Array) -> Array:
    largest = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    steps: Array = np.maximum(largest / _LARGEST, 1e-30)
    return steps


def fine_steps(rows: Array) -> Array:
    """How far apart the values are that two digits hold, for each row."""
    return _steps(rows) / (2 * _LARGEST)


def round_rows(rows: Array) -> None:
    """Move each row, in place, to where one digit holds it."""
    digits = Quantized.of(rows)
    np.multiply(digits.planes, digits.steps[:, None], out=rows)


class Projected(NamedTuple):
    """For each image. All but the products are exact."""

    products: Array
    squares: Array  # Their sum, about the origin.
    raw_sums: Array
    raw_squares: Array


class Projector:
    """Multiplies images, less an origin of whole numbers, by the rows that `digits` hold."""

    def __init__(self, digits: Quantized, origin: Array) -> None:
        origin = origin.astype(np.uint8)[None]
        unsigned = np.concatenate([digits.planes.view(np.uint8), origin, np.ones_like(origin)])
        unsigned[:-2] ^= 128
        self._digits, self._packed = digits, integers.Packed(unsigned)
        self._at_origin = self._packed.dots(origin)[0]

    def __call__(self, images: Array) -> Projected:
        dots, raw_squares = self._packed.dots(images), integers.dots(images, images)
        raw_sums = dots[:, -1].copy()
        dots -= self._at_origin
        squares = raw_squares - 2 * dots[:, -2] - self._at_origin[-2]
        dots -= 128 * dots[:, -1:]
        return Projected(self._digits.joined(dots), squares, raw_sums, raw_squares)


def combinations(
    shares: Array, images: Array, origin: Array
) -> Iterator[tuple[slice, Array, Array]]:
    """By runs of columns: about `shares @ (images - origin)`, and the exact sum of those images.

    The rounding is unbiased, and is small beside the weak rows of `shares`.
    """
    sizes = np.abs(shares).max(axis=1)
    digits = Quantized.of(shares, sizes > _STRONG * np.sort(sizes)[len(sizes) // 8])
    planes = np.concatenate([digits.planes, np.ones_like(digits.planes[:1])])
    totals, shift = planes.sum(axis=1, dtype=np.int32), origin.astype(np.int32) - 128
    for columns, products in integers.combinations(planes, images):
        products -= shift[columns, None] * totals
        yield columns, digits.joined(products).T, products[:, -1]
