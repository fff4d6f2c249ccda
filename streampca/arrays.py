"""The array types that annotations share, and buffers for the processor's widest loads."""

import math
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
LINE_BYTES = 64
_STRIP_COLUMNS = 32  # Best or near it of 16 to 256, on images of 384 to 2,730 columns.
_FEW_COLUMNS = 4  # Such as channels.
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


class Values(Protocol):
    """A value for each pixel, (D,): an array, or a stand-in that reads the run it is asked for."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, run: slice, /) -> Array: ...


def aligned(shape: tuple[int, ...], dtype: DTypeLike, boundary_bytes: int = LINE_BYTES) -> Array:
    """Like `np.empty`, but starting on a cache line: products then run up to a third faster."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + boundary_bytes, np.uint8)
    return memory[-memory.ctypes.data % boundary_bytes :][:n_bytes].view(dtype).reshape(shape)


def copy_into(out: Array, values: Array) -> Array:
    """`out[...] = values`, and several times faster where that transposes them."""
    n_columns = values.shape[-1]
    if abs(values.strides[-1]) < LINE_BYTES:
        step = max(1, n_columns)
    elif n_columns <= _FEW_COLUMNS:  # NumPy would start its inner loop anew for each pixel.
        step = 1
    else:  # Each column lies in other cache lines, and only a few columns' lines stay cached.
        step = _STRIP_COLUMNS
    for start in range(0, n_columns, step):
        out[..., start : start + step] = values[..., start : start + step]
    return out


def spans_of(key: slice | tuple[slice, ...], shape: tuple[int, ...]) -> list[range]:
    """The places that `key` takes on each axis, including the axes that it leaves out."""
    key = key if isinstance(key, tuple) else (key,)
    key += (slice(None),) * (len(shape) - len(key))
    return [range(side)[span] for side, span in zip(shape, key, strict=True)]


def is_among(values: Array, ordered: Array) -> Array:
    """As `np.isin`, but `ordered` is sorted already, and so is not sorted again. It has a value."""
    found: Array = ordered.take(ordered.searchsorted(values), mode="clip") == values
    return found


def has_gaps(pixels: Array) -> bool:
    """Whether any value is missing, which is NaN. It makes no array of their size."""
    return pixels.dtype.kind == "f" and bool(np.isnan(pixels.min(initial=0)))
