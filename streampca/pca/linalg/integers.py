"""Exact products of uint8 rows, as int64. Rows are (n, D), each contiguous."""

from collections.abc import Callable, Iterator
from typing import Any

import numkong
import numpy as np

from streampca.arrays import LINE_BYTES, Array, aligned

# NumKong sums 8-bit products in 32 bits, which holds this many of them.
_SLAB = 2**31 // 255**2
# Longer rows fall out of the processor's cache, which halves the speed of a matrix product.
_CACHED_SLAB, _CACHED_BYTES = 2048, 1 << 19
_STRIP = 512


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


class Packed:
    """A few rows, laid out once for any number of products."""

    def __init__(self, few: Array) -> None:
        self._n_rows, starts = len(few), range(0, few.shape[1], _CACHED_SLAB)
        self._slabs = {at: numkong.dots_pack(few[:, at : at + _CACHED_SLAB]) for at in starts}

    def dots(self, many: Array) -> Array:
        """`many @ few.T`."""
        total = np.zeros((len(many), self._n_rows), np.int64)
        for first in range(0, len(many), _STRIP):
            strip, sums = many[first : first + _STRIP], total[first : first + _STRIP]
            for at, packed in self._slabs.items():
                sums += np.asarray(numkong.dots_packed(strip[:, at : at + _CACHED_SLAB], packed))
        return total


def all_dots(many: Array, few: Array) -> Array:
    return Packed(few).dots(many)


def sums(rows: Array) -> Array:
    return all_dots(rows, np.ones_like(rows[:1]))[:, 0]


def combinations(shares: Array, rows: Array) -> Iterator[tuple[slice, Array]]:
    """`(rows - 128).T @ shares.T` in int32, by runs of columns of `rows`, for int8 `shares`.

    NumKong multiplies rows by rows, so each run is transposed. NumPy moves a word nearly as fast
    as a byte: so transpose words, and then cast out their first bytes, their second, and so on.
    """
    depth, n_values = _whole_lines(len(rows)), rows.shape[1]
    width = min(_whole_lines(_CACHED_BYTES // depth), _whole_lines(n_values))
    packed = numkong.dots_pack(np.pad(shares, [(0, 0), (0, depth - len(rows))]))
    # With an odd number of lines to a row, a column does not fall in one set of the cache.
    staged = aligned((depth, width | LINE_BYTES), np.uint8)[:, :width]
    memory = aligned((width * depth + 8,), np.uint8)
    words = [memory[at:][: width * depth].view("<u8").reshape(-1, depth) for at in range(8)]
    turned = aligned((width // 8, 8, depth), np.int8)
    for start in range(0, n_values, width):
        run = rows[:, start : start + width]
        staged[: len(rows), : run.shape[1]] = run
        words[0][...] = staged.view("<u8").T
        memory ^= 128
        for at, shifted in enumerate(words):
            turned[:, at] = shifted
        products = numkong.dots_packed(turned.reshape(width, depth)[: run.shape[1]], packed)
        yield slice(start, start + run.shape[1]), np.asarray(products)


def _whole_lines(n_bytes: int) -> int:
    return -(-n_bytes // LINE_BYTES) * LINE_BYTES
