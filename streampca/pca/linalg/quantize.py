"""Products of 8-bit pixels with floating-point rows that are quantized to int8.

The pixels are never converted, and integer products run at about twice the rate of float32 ones.
The products are exact, so quantizing the rows is the only error.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import integers, slabs

_LARGEST = 127
_LEAST_STEP = 1e-30
_STRONG = 10  # A row this many times the size of the weak ones gets a second plane.
_CACHED_VALUES = 1 << 17


class Quantized(NamedTuple):
    """A row is about step * plane. A fine row adds a second plane, whose step is 1/254 of that."""

    planes: Array  # (m + n_fine, D) int8: every row's first plane, then the second planes.
    steps: Array  # One for each plane.
    fine: Array  # The first row and the stop of each run of fine rows.

    @classmethod
    def of(
        cls, rows: Array, is_fine: Array | bool = False, least_step: float = _LEAST_STEP
    ) -> "Quantized":
        is_fine, steps = np.broadcast_to(is_fine, len(rows)), _steps(rows, least_step)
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


def _steps(rows: Array, least_step: float = _LEAST_STEP) -> Array:
    largest = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    steps: Array = np.maximum(largest / _LARGEST, least_step)
    return steps


def fine_steps(rows: Array) -> Array:
    """How far apart the values are that two planes hold, for each row."""
    return _steps(rows) / (2 * _LARGEST)


def snap(rows: Array) -> Array:
    """Move each row, in place, to the nearest that one plane holds exactly."""
    quantized = Quantized.of(rows)
    np.multiply(quantized.planes, quantized.steps[:, None], out=rows)
    return rows


class Projected(NamedTuple):
    """For each image. All but the products are exact."""

    products: Array
    squares: Array  # |image - origin|^2.
    raw_sums: Array  # Of its pixels, and below of their squares.
    raw_squares: Array


class Projector:
    """Multiplies images, less an origin of whole numbers, by quantized rows."""

    def __init__(self, quantized: Quantized, origin: Array) -> None:
        origin = origin.astype(np.uint8)[None]
        unsigned = np.concatenate([quantized.planes.view(np.uint8), origin, np.ones_like(origin)])
        unsigned[:-2] ^= 128  # Adds 128, which the row of ones takes out again.
        self._quantized, self._packed = quantized, integers.Packed(unsigned)
        self._at_origin = self._packed.strip_dots(origin)[0]

    def __call__(self, images: Array) -> Projected:
        strips = slabs.runs(len(images), integers.STRIP)
        found = slabs.shared(lambda run: self._project(images[run]), strips)
        return Projected(*map(np.concatenate, zip(*found, strict=True)))

    def _project(self, images: Array) -> Projected:
        dots, raw_squares = self._packed.strip_dots(images), integers.dots(images, images)
        along_origin, raw_sums = dots[:, -2:].astype(np.int64).T
        squares = raw_squares - 2 * along_origin + self._at_origin[-2]
        dots -= self._at_origin
        dots -= 128 * dots[:, -1:]
        return Projected(self._quantized.joined(dots), squares, raw_sums, raw_squares)


def combinations(
    shares: Array, images: Array, origin: Array
) -> Iterator[tuple[slice, Array, Array]]:
    """By runs of columns: about `shares @ (images - origin)`, and the exact sum of those images.

    The error of quantizing is unbiased, and is small beside the weak rows of `shares`.
    """
    sizes = np.abs(shares).max(axis=1)
    quantized = Quantized.of(shares, sizes > _STRONG * np.sort(sizes)[len(sizes) // 8])
    planes = np.concatenate([quantized.planes, np.ones_like(quantized.planes[:1])])
    totals, shift = planes.sum(axis=1, dtype=np.int32), origin.astype(np.int32) - 128

    def finish(columns: slice, products: Array) -> tuple[slice, Array, Array]:
        products -= shift[columns, None] * totals
        return columns, quantized.joined(products).T, products[:, -1]

    return integers.combinations(planes, images, finish)
