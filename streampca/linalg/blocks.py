"""Turning stored rows into centred floating-point blocks, and their exact sums."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array

_SLAB = 256  # 256 squares of 8-bit differences sum to less than 2^24, which float32 holds exactly.
_CACHE_VALUES = 1 << 16


class Frame(NamedTuple):
    """Working coordinates: (pixels - origin) / scale, in the origin's dtype or in `dtype`.

    Centre first: on bright images the raw products cancel. The scale is a power of two that keeps
    squares inside the range of float32.
    """

    origin: Array
    scale: float
    dtype: str

    def convert(self, rows: Array, out: Array) -> None:
        if self.origin.dtype != out.dtype or not np.can_cast(rows.dtype, out.dtype):
            np.divide(rows - self.origin.astype(np.float64), self.scale, out=out)
            return
        step = max(1, _CACHE_VALUES // rows.shape[1])
        for start in range(0, len(rows), step):  # Each slice is still cached for its next step.
            target = out[start : start + step]
            target[...] = rows[start : start + step]
            if self.scale == 1:
                target -= self.origin
            else:  # Scale first: the difference of two huge values may overflow.
                target /= self.scale
                target -= self.origin / self.scale


def make_frame(mean: Array, spread: float, stored: str, dtype: str) -> Frame:
    """The frame for pixels of type `stored` whose root-mean-square deviation is about `spread`."""
    scale = 1.0 if spread == 0 or 1e-4 < spread < 1e6 else 2.0 ** round(np.log2(spread))
    if np.dtype(stored).kind in "iu":
        mean = np.round(mean)  # Then the differences are whole, and their sums exact.
    fits = np.can_cast(stored, dtype) and 1e-36 < scale < 1e36
    return Frame(mean.astype(dtype if fits else np.float64), scale, dtype)


def centred_blocks(
    pieces: Iterable[tuple[Array, Array]], frame: Frame, block_rows: int
) -> Iterator[tuple[Array, Array]]:
    """Regroup (values, rows) into (values, centred block), with one value for each row.

    The block is one reused buffer.
    """
    buffer = np.empty((block_rows, len(frame.origin)), frame.dtype)
    held: list[Array] = []
    filled = 0
    for values, rows in pieces:
        while len(rows):
            n = min(len(rows), block_rows - filled)
            frame.convert(rows[:n], buffer[filled : filled + n])
            held.append(values[:n])
            values, rows, filled = values[n:], rows[n:], filled + n
            if filled == block_rows:
                yield np.concatenate(held), buffer
                held, filled = [], 0
    if filled:
        yield np.concatenate(held), buffer[:filled]


def row_squares(block: Array) -> Array:
    """Each row's sum of squares in float64; exact for differences of 8-bit pixels."""
    whole = block.shape[1] // _SLAB * _SLAB
    slabs, rest = block[:, :whole].reshape(len(block), -1, _SLAB), block[:, whole:]
    squares: Array = np.vecdot(slabs, slabs).sum(axis=1, dtype=np.float64) + np.vecdot(rest, rest)
    return squares
