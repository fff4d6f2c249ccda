"""The array types that annotations share, and buffers for the processor's widest loads."""

import math
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
LINE_BYTES = 64
_STRIP_COLUMNS = 32  # Best or near it of 16 to 256, on images of 384 to 2,730 columns.
WIDE_VALUES = 1 << 16  # From so many values, a model is stored in runs of columns,
RUN_VALUES = 8192  # each so long.


class Rows(Protocol):
    """A few long rows, (m, D): an array, or a stand-in for one that is too large to hold.

    Of a stand-in, `rows[:k]` and `rows * factor` are stand-ins too, `rows[:, run]` reads a run of
    columns, and `np.asarray(rows)` reads everything.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __len__(self) -> int: ...

    def __array__(self) -> Array: ...

    def __getitem__(self, key: Any, /) -> Any: ...

    def __setitem__(self, key: Any, values: Array, /) -> None: ...

    def __mul__(self, factor: float, /) -> Any: ...


def aligned(shape: tuple[int, ...], dtype: DTypeLike, boundary_bytes: int = LINE_BYTES) -> Array:
    """Like `np.empty`, but starting on a cache line: products then run up to a third faster."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + boundary_bytes, np.uint8)
    return memory[-memory.ctypes.data % boundary_bytes :][:n_bytes].view(dtype).reshape(shape)


def copy_into(out: Array, values: Array) -> Array:
    """`out[...] = values`, and several times faster where that transposes them."""
    if values.shape[-1] <= _STRIP_COLUMNS or abs(values.strides[-1]) < LINE_BYTES:
        out[...] = values
        return out
    # Each column of `values` lies in other cache lines, and only a few columns' lines stay cached.
    for start in range(0, values.shape[-1], _STRIP_COLUMNS):
        out[..., start : start + _STRIP_COLUMNS] = values[..., start : start + _STRIP_COLUMNS]
    return out


def has_gaps(pixels: Array) -> bool:
    """Whether any value is missing, which is NaN. It makes no array of their size."""
    return pixels.dtype.kind == "f" and bool(np.isnan(pixels.min(initial=0)))
