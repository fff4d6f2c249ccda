"""Turning stored rows into centred floating-point blocks, and their exact sums."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array

_SLAB = 256  # 256 squares of 8-bit differences sum to less than 2^24, which float32 holds exactly.
_CACHE_VALUES = 1 << 19
_WIDEST = 2048  # On flat images a float32 sum's rounding grows with its length.


class Frame(NamedTuple):
    """Working coordinates: (pixels - origin) / scale, in the origin's dtype or in `dtype`.

    Centre first: on bright images the raw products cancel. The scale is a power of two that keeps
    squares inside the range of float32.
    """

    origin: Array
    scale: float
    dtype: str

    def centred(self, rows: Array, columns: slice = slice(None), out: Array | None = None) -> Array:
        """Those columns of stored `rows`, in working coordinates."""
        rows, origin = rows[:, columns], self.origin[columns]
        out = np.empty(rows.shape, self.dtype) if out is None else out
        if origin.dtype != out.dtype or not np.can_cast(rows.dtype, out.dtype):
            np.divide(rows - origin.astype(np.float64), self.scale, out=out)
        elif self.scale != 1:  # Scale first: the difference of two huge values may overflow.
            np.divide(rows, self.scale, out=out, dtype=out.dtype)
            out -= origin / self.scale
        elif rows.dtype == out.dtype:
            np.subtract(rows, origin, out=out)
        else:  # Two plain loops beat one that casts as it goes.
            out[...] = rows
            out -= origin
        return out

    def slabs(self, rows: Array) -> Iterator[tuple[slice, Array]]:
        """Runs of columns, centred in one buffer that stays in the processor's cache.

        Converting whole rows would write four times their bytes to memory, and read them back.
        """
        n_rows, n_values = rows.shape
        width = min(max(_CACHE_VALUES // n_rows // _SLAB, 1) * _SLAB, _WIDEST, n_values)
        buffer = np.empty(n_rows * width, self.dtype)
        for start in range(0, n_values, width):
            columns = slice(start, min(start + width, n_values))
            out = buffer[: n_rows * (columns.stop - start)].reshape(n_rows, -1)
            yield columns, self.centred(rows, columns, out)

    def strips(self, rows: Array) -> Iterator[Array]:
        """Runs of whole rows, likewise."""
        height = max(1, _CACHE_VALUES // 3 // rows.shape[1])
        buffer = np.empty((height, rows.shape[1]), self.dtype)
        for start in range(0, len(rows), height):
            strip = rows[start : start + height]
            yield self.centred(strip, out=buffer[: len(strip)])


def make_frame(mean: Array, spread: float, stored: str, dtype: str) -> Frame:
    """The frame for pixels of type `stored` whose root-mean-square deviation is about `spread`."""
    scale = 1.0 if spread == 0 or 1e-4 < spread < 1e6 else 2.0 ** round(np.log2(spread))
    if np.dtype(stored).kind in "iu":
        mean = np.round(mean)  # Then the differences are whole, and their sums exact.
    fits = np.can_cast(stored, dtype) and 1e-36 < scale < 1e36
    return Frame(mean.astype(dtype if fits else np.float64), scale, dtype)


def block_rows_for(n_values: int) -> int:
    """Enough rows that a block's products outweigh the calls and the adding up of results."""
    return max(512, min(4096, _CACHE_VALUES // n_values))


def regrouped(
    pieces: Iterable[tuple[Array, Array]], block_rows: int
) -> Iterator[tuple[Array, Array]]:
    """(values, rows) in blocks of `block_rows`, which may share a buffer. Each row has a value.

    Sums over the blocks then do not depend on how the rows happened to be stored.
    """
    buffer, filled = None, 0
    held: list[Array] = []
    for values, rows in pieces:
        while len(rows):
            n = min(len(rows), block_rows - filled)
            if n == block_rows:
                yield values[:n], rows[:n]
            else:
                buffer = (
                    np.empty((block_rows, rows.shape[1]), rows.dtype) if buffer is None else buffer
                )
                buffer[filled : filled + n] = rows[:n]
                held.append(values[:n])
                filled += n
                if filled == block_rows:
                    yield np.concatenate(held), buffer
                    held, filled = [], 0
            values, rows = values[n:], rows[n:]
    if buffer is not None and filled:
        yield np.concatenate(held), buffer[:filled]


def row_squares(block: Array) -> Array:
    """Each row's sum of squares in float64; exact for differences of 8-bit pixels."""
    whole = block.shape[1] // _SLAB * _SLAB
    slabs, rest = block[:, :whole].reshape(len(block), -1, _SLAB), block[:, whole:]
    squares: Array = np.vecdot(slabs, slabs).sum(axis=1, dtype=np.float64)
    return squares + np.vecdot(rest, rest) if rest.size else squares
