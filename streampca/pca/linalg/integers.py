"""Exact products of uint8 rows, as int64. Rows are (n, D), each contiguous."""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numkong
import numpy as np

from streampca.arrays import LINE_BYTES, Array, aligned
from streampca.pca.linalg import slabs

# NumKong sums 8-bit products in 32 bits, which holds this many of them.
_SLAB = 2**31 // 255**2
# Longer rows fall out of the processor's cache, which halves the speed of a matrix product.
# Calibrated on Zen 5, whose cores have 1 MB each, over slabs of 1,024 to 6,144 values.
_CACHED_SLAB, _CACHED_BYTES = 4096, 1 << 19
STRIP = 256
_UNPADDED_ROWS = 64
_UNPACKED_ROWS = 1  # Calibrated on Zen 5: for one row, a packed product takes twice as long.


def has_instructions() -> bool:
    """Whether the processor has VNNI, which NumKong's "icelake" and "alder" kernels use."""
    found = numkong.get_capabilities()
    return bool(found["icelake"] or found["alder"])


def _by_slabs(product: Callable[[Array, Array], Any], left: Array, right: Array) -> Array:
    total = np.asarray(product(left[:, :_SLAB], right[:, :_SLAB])).astype(np.int64)
    for start in range(_SLAB, left.shape[1], _SLAB):
        slab = slice(start, start + _SLAB)
        total += np.asarray(product(left[:, slab], right[:, slab])).astype(np.int64)
    return total


def dots(left: Array, right: Array) -> Array:
    """(n,): the dot product of each row with its counterpart."""
    return _by_slabs(numkong.dot, left, right)


def squared_differences(left: Array, right: Array) -> Array:
    """(n,): the sum of squared differences of each row from its counterpart."""
    return _by_slabs(numkong.sqeuclidean, left, right)


def _pack(few: Array, depth: int = 0) -> Any:
    """With zeros to make up `depth` values, and perhaps a row of them.

    Calibrated on Zen 5: NumKong 7.8 has a tiling of its own for a multiple of 4 rows, which takes
    1.2 to 1.5 times as long.
    """
    lacking = (int(len(few) % 4 == 0), max(depth - few.shape[1], 0))
    return numkong.dots_pack(np.pad(few, [(0, n) for n in lacking]) if any(lacking) else few)


class Packed:
    """A few rows, laid out once for any number of products."""

    def __init__(self, few: Array) -> None:
        self._n_rows, n_values = few.shape
        width = _whole_lines(-(-n_values // -(-n_values // _CACHED_SLAB)))
        self._slabs = [(run, _pack(few[:, run])) for run in slabs.runs(n_values, width)]
        self._dtype = np.int32 if n_values <= _SLAB else np.int64

    def strip_dots(self, strip: Array) -> Array:
        """`strip @ few.T` for about `STRIP` rows, in int32 where that holds any such product."""
        parts = (np.asarray(numkong.dots_packed(strip[:, run], few)) for run, few in self._slabs)
        total: Array = next(parts).view(np.int32).astype(self._dtype, copy=False)
        for part in parts:
            total += part.view(np.int32)
        return total[:, : self._n_rows]

    def dots(self, many: Array) -> Array:
        """`many @ few.T`."""
        total = np.empty((len(many), self._n_rows), np.int64)
        for run in slabs.runs(len(many), STRIP):
            total[run] = self.strip_dots(many[run])
        return total


def all_dots(many: Array, few: Array) -> Array:
    return Packed(few).dots(many)


def signed_multiplier(few: Array) -> Callable[[Array], Array]:
    """A function that gives `many @ few.T` exactly, for int8 rows of up to 2^17 values."""
    if len(few) <= _UNPACKED_ROWS:
        return lambda many: np.asarray(numkong.cdist(few, many, "dot")).T
    # Cutting a row of padding off again leaves short runs, over which NumPy is slow.
    packed = _pack(few) if len(few) > _UNPADDED_ROWS else numkong.dots_pack(few)
    return lambda many: np.asarray(numkong.dots_packed(many, packed))[:, : len(few)]


def sums(rows: Array) -> Array:
    return all_dots(rows, np.ones_like(rows[:1]))[:, 0]


class _Transposer:
    """Turns (n, width) uint8 into its transpose less 128, as (width, depth) int8, for n <= depth.

    NumPy moves a word nearly as fast as a byte: so transpose words, and then cast out their first
    bytes, their second, and so on.
    """

    def __init__(self, depth: int, width: int) -> None:
        # With an odd number of lines to a row, a column does not fall in one set of the cache.
        self._staged = aligned((depth, width | LINE_BYTES), np.uint8)[:, :width]
        self._memory = aligned((width * depth + 8,), np.uint8)
        self._turned = aligned((width // 8, 8, depth), np.int8)
        # Word [i, j, k] begins with byte j of word [i, 0, k].
        self._words = np.ndarray(self._turned.shape, "<u8", self._memory, 0, (8 * depth, 1, 8))

    def __call__(self, rows: Array) -> Array:
        self._staged[: len(rows), : rows.shape[1]] = rows
        self._words[:, 0] = self._staged.view("<u8").T
        self._memory ^= 128
        self._turned[...] = self._words
        return self._turned.reshape(-1, len(self._staged))[: rows.shape[1]]


def combinations(
    shares: Array, rows: Array, finish: Callable[[slice, Array], Any] = lambda *found: found
) -> Iterator[Any]:
    """Each run of columns of `rows`, with its `(rows - 128).T @ shares.T` in int32.

    `shares` are int8. NumKong multiplies rows by rows, so each run is transposed. The thread that
    makes a pair also puts it through `finish`.
    """
    depth, n_values = _whole_lines(len(rows)), rows.shape[1]
    width = min(_whole_lines(_CACHED_BYTES // depth), _whole_lines(n_values))
    packed, transposer_of = (
        _pack(shares, depth),
        functools.cache(lambda _: _Transposer(depth, width)),
    )

    def multiply(run: slice) -> Any:
        turned = transposer_of(threading.get_ident())(rows[:, run])
        return finish(run, np.asarray(numkong.dots_packed(turned, packed))[:, : len(shares)])

    return slabs.shared(multiply, slabs.runs(n_values, width))


def _whole_lines(n_bytes: int) -> int:
    return -(-n_bytes // LINE_BYTES) * LINE_BYTES
