"""Exact products of uint8 rows, as int64. Rows are (n, D), each contiguous."""

from collections.abc import Callable
from typing import Any

import numkong
import numpy as np

from streampca.arrays import Array

# NumKong sums 8-bit products in 32 bits, which holds this many of them.
_SLAB = 2**31 // 255**2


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


def all_dots(many: Array, few: Array) -> Array:
    """`many @ few.T`. It is fastest where `few` fits the processor's cache."""
    return _by_slabs(lambda a, b: numkong.dots_packed(a, numkong.dots_pack(b)), many, few)


def sums(rows: Array) -> Array:
    return all_dots(rows, np.ones_like(rows[:1]))[:, 0]
