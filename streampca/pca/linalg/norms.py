"""Two norms of each stored row, (n, 2): its average times sqrt(D), and |row - its average|."""

import numkong
import numpy as np

from streampca.arrays import Array, aligned
from streampca.pca.linalg import integers, slabs
from streampca.pca.linalg.blocks import row_squares
from streampca.pca.linalg.deferred import Deferred, made

_CACHED_VALUES = 3 << 16  # In smaller calls NumPy keeps the GIL.
_LONG_ROW = 512  # Calibrated: a call for each row breaks even with converting them at 256 values.
# Derived: where the spread is this share of the norm, float64 sums that are right to 1e-13 leave it
# right to 1e-9.
_LEAST_SPREAD = 0.01


def byte_norms(sums: Array, squares: Array, n_values: int) -> Array:
    """From the exact sums of integer rows, and of their squares."""
    # Subtract the whole part of the average exactly, so that little is left to cancel.
    whole, rest = np.divmod(sums, n_values)
    spreads = np.sqrt(squares - whole * (sums + rest) - rest**2 / n_values)
    return np.column_stack([sums / np.sqrt(n_values), spreads])


def norms(rows: Array | Deferred, scale: float) -> Array:
    n_values = rows.shape[1]
    if isinstance(rows, Deferred):
        buffer = aligned((max(1, _CACHED_VALUES // n_values), n_values), rows.dtype)
        strips = (rows[run] for run in slabs.runs(len(rows), len(buffer)))
        return np.concatenate([_of_strip(made(one, buffer[: len(one)]), scale) for one in strips])
    if rows.dtype == np.uint8:
        return byte_norms(integers.sums(rows), integers.dots(rows, rows), n_values) / scale
    if n_values >= _LONG_ROW and rows.dtype in (np.uint16, np.int16):
        sums, squares = _moments(rows, "int64")
        return byte_norms(sums, squares, n_values) / scale
    if n_values >= _LONG_ROW and rows.dtype == np.float32:
        sums, squares = _moments(rows, "float64")
        both = _float_norms(0, sums, squares, n_values)
        cancelled = both[:, 1] < _LEAST_SPREAD * np.sqrt(squares)
        if cancelled.any():
            both[cancelled] = _shifted_norms(rows[cancelled], 1)
        return both / scale
    return _shifted_norms(rows, scale)


def _of_strip(rows: Array, scale: float) -> Array:
    """As `norms`, but several times quicker for float32 rows that are in the cache.

    Less their averages, short float32 sums of them are right to about 1e-7.
    """
    n_values = rows.shape[1]
    if rows.dtype != np.float32 or n_values < _LONG_ROW:
        return norms(rows, scale)
    ones = np.ones(n_values, np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        averages = np.vecdot(rows, ones) / n_values
        rests = rows - averages[:, None]
        sums, squares = np.vecdot(rests, ones).astype(np.float64), row_squares(rests)
        both = _float_norms(averages, sums, squares, n_values) / scale
    is_sure = (squares > 1e-20) & (squares < 1e30) & (both[:, 1] > 1e-4 * np.abs(both[:, 0]))
    if not is_sure.all():
        both[~is_sure] = norms(rows[~is_sure], scale)
    return both


def _moments(rows: Array, dtype: str) -> Array:
    """(2, n): each row's sum and its sum of squares, which NumKong adds up in 64 bits."""
    return np.array(list(map(numkong.moments, rows)), dtype).reshape(-1, 2).T


def _float_norms(origins: Array | float, sums: Array, squares: Array, n_values: int) -> Array:
    """From the sums of each row less its origin, and of their squares."""
    spreads = np.sqrt(np.maximum(squares - sums * (sums / n_values), 0))
    return np.column_stack([(origins + sums / n_values) * np.sqrt(n_values), spreads])


def _shifted_norms(rows: Array, scale: float) -> Array:
    n_values = rows.shape[1]
    sums, squares, ones = np.empty(len(rows)), np.empty(len(rows)), np.ones(n_values)
    firsts = np.divide(rows[:, 0], scale, dtype=np.float64)
    buffer = aligned((max(1, min(len(rows), _CACHED_VALUES // n_values)), n_values), np.float64)
    for start in range(0, len(rows), len(buffer)):
        run, values = slice(start, start + len(buffer)), buffer[: len(rows) - start]
        values[...] = rows[run]
        if scale != 1:
            values /= scale
        # Less one of its own values, a row's sum of squares is at most about D times the answer.
        values -= firsts[run, None]
        sums[run], squares[run] = np.dot(values, ones), row_squares(values)
    return _float_norms(firsts, sums, squares, n_values)
