"""Turning stored rows into centred floating-point blocks, and their exact sums."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array, Rows, aligned
from streampca.pca.linalg.deferred import Deferred, made

_SLAB = 256  # 256 squares of 8-bit differences sum to less than 2^24, which float32 holds exactly.
_CACHE_VALUES = 1 << 19
_WHOLE_VALUES = 6 << 20  # A larger block, once converted, would be read back from memory.
_WIDEST = 2048  # On flat images a float32 sum's rounding grows with its length.

# A value for each row, such as its weight, and rows (n, D): an array, or `Deferred`.
Pieces = Iterator[tuple[Array, Any]]


class Coordinates(NamedTuple):
    """Centred images a in an orthonormal basis B, (k, D)."""

    codes: Array  # (..., k): B a.
    squares: Array  # (...): |a|^2.

    @property
    def residuals(self) -> Array:
        """|a - B.T B a|^2, by Pythagoras, so its rounding is a share of |a|^2."""
        left: Array = np.maximum(self.squares - np.vecdot(self.codes, self.codes), 0)
        return left

    def shifted(self, shift: "Coordinates", along: Array) -> "Coordinates":
        """That of a - s, from that of s, and `along` = a . s."""
        return Coordinates(self.codes - shift.codes, self.squares - 2 * along + shift.squares)


class Centering(NamedTuple):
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
        rows = made(rows, out)
        if origin.dtype != out.dtype or not np.can_cast(rows.dtype, out.dtype):
            np.divide(rows - origin.astype(np.float64), self.scale, out=out)
        elif self.scale != 1:  # Scale first: the difference of two huge values may overflow.
            np.divide(rows, self.scale, out=out, dtype=out.dtype)
            out -= origin / self.scale
        else:
            with np.errstate():  # It restores the size.
                np.setbufsize(1024)  # NumPy would copy shorter rows through its usual buffer.
                np.subtract(rows, origin, out=out)
        return out

    def blocks(self, pieces: Pieces, block_rows: int) -> Iterator[tuple[Array, "Centred"]]:
        """Like `regrouped`, which converts the rows on the way where that is the faster."""
        if (first := next(pieces, None)) is None:
            return
        whole = is_converted_whole(block_rows, len(self.origin), _held(first[1]).dtype.name)
        for values, rows in regrouped(chain([first], pieces), block_rows, self if whole else None):
            yield values, Centred(rows, None if whole else self)

    def strips(self, rows: Array) -> Iterator[Array]:
        """Runs of whole rows, centred in one buffer that stays in the processor's cache."""
        height = max(1, _CACHE_VALUES // 3 // rows.shape[1])
        buffer = aligned((height, rows.shape[1]), self.dtype)
        for start in range(0, len(rows), height):
            strip = rows[start : start + height]
            yield self.centred(strip, out=buffer[: len(strip)])


class Centred(NamedTuple):
    """A block in working coordinates. The next block may overwrite it."""

    rows: Array
    centering: Centering | None  # What converts the rows, unless they are converted already.

    def take(self, which: Array) -> Array:
        return self.centering.centred(self.rows[which]) if self.centering else self.rows[which]

    def strips(self) -> Iterable[Array]:
        return self.centering.strips(self.rows) if self.centering else [self.rows]

    def project(self, rows: Rows, dtype: str) -> Coordinates:
        """Each image's products with `rows`, summed in `dtype`, and its sum of squares."""
        codes, squares = np.zeros((len(self.rows), len(rows)), dtype), np.zeros(len(self.rows))
        for columns, slab in self.slabs():
            codes += slab @ rows[:, columns].astype(slab.dtype, copy=False).T
            squares += row_squares(slab)
        return Coordinates(codes, squares)

    def slabs(self) -> Iterator[tuple[slice, Array]]:
        """Runs of columns, which may share a buffer."""
        (n_rows, n_values), centering = self.rows.shape, self.centering
        cached = max(_CACHE_VALUES // n_rows // _SLAB, 1) * _SLAB
        width = min(cached if centering else _WIDEST, _WIDEST, n_values)
        buffer = aligned((n_rows * width,), centering.dtype) if centering else self.rows
        for start in range(0, n_values, width):
            columns = slice(start, min(start + width, n_values))
            if centering:
                out = buffer[: n_rows * (columns.stop - start)].reshape(n_rows, -1)
                yield columns, centering.centred(self.rows, columns, out)
            else:
                yield columns, self.rows[:, columns]


def make_centering(mean: Array, spread: float, stored: str, dtype: str) -> Centering:
    """For pixels of type `stored` whose root-mean-square deviation is about `spread`."""
    scale = 1.0 if spread == 0 or 1e-4 < spread < 1e6 else 2.0 ** round(np.log2(spread))
    if np.dtype(stored).kind in "iu":
        mean = np.round(mean)  # Then the differences are whole, and their sums exact.
    fits = np.can_cast(stored, dtype) and 1e-36 < scale < 1e36
    return Centering(mean.astype(dtype if fits else np.float64), scale, dtype)


def block_rows_for(n_values: int) -> int:
    """Enough rows that a block's products outweigh the calls and the adding up of results."""
    return max(512, min(4096, _CACHE_VALUES // n_values))


def is_converted_whole(block_rows: int, n_values: int, stored: str) -> bool:
    """Copying single bytes and converting them by slabs is cheap; for wider types it is not."""
    return block_rows * n_values <= (_CACHE_VALUES if stored == "uint8" else _WHOLE_VALUES)


def _held(rows: Any) -> Any:
    """What a block keeps of the rows: their pixels, if those are narrower than the vectors."""
    is_widened = isinstance(rows, Deferred) and rows.pixels.itemsize < rows.dtype.itemsize
    return rows.pixels if is_widened else rows


def regrouped(pieces: Pieces, block_rows: int, centering: Centering | None = None) -> Pieces:
    """The rows in blocks of `block_rows` that share a buffer, centred if a `centering` is given.

    Sums over the blocks then do not depend on how the rows happened to be stored.
    """
    block: Any = None
    filled, seen = 0, list[Array]()
    for values, given in pieces:
        rows = given if centering else _held(given)
        if block is None:
            dtype = centering.dtype if centering else rows.dtype
            buffer = aligned((block_rows, rows.shape[1]), dtype)
            block = buffer if rows is given else Deferred(buffer, given.converter)
        while len(rows):
            n = min(len(rows), block_rows - filled)
            if centering:
                centering.centred(rows[:n], out=buffer[filled : filled + n])
            elif isinstance(rows, Deferred):
                made(rows[:n], buffer[filled : filled + n])
            else:
                buffer[filled : filled + n] = rows[:n]
            seen.append(values[:n])
            values, rows, filled = values[n:], rows[n:], filled + n
            if filled == block_rows:
                yield np.concatenate(seen), block
                seen, filled = [], 0
    if filled:
        yield np.concatenate(seen), block[:filled]


def row_squares(block: Array) -> Array:
    """Each row's sum of squares in float64; exact for differences of 8-bit pixels."""
    whole = block.shape[1] // _SLAB * _SLAB
    slabs, rest = block[:, :whole].reshape(len(block), -1, _SLAB), block[:, whole:]
    squares: Array = np.vecdot(slabs, slabs).sum(axis=1, dtype=np.float64)
    return squares + np.vecdot(rest, rest) if rest.size else squares
