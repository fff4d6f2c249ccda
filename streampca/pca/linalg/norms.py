"""Two norms of each stored row, (n, 2): its average times sqrt(D), and |row - its average|."""

import numpy as np

from streampca.arrays import Array, aligned
from streampca.pca.linalg import integers
from streampca.pca.linalg.blocks import row_squares

_CACHED_VALUES = 3 << 16  # In smaller calls NumPy keeps the GIL.


def byte_norms(sums: Array, squares: Array, n_values: int) -> Array:
    # Subtract the whole part of the average exactly, so that little is left to cancel.
    whole, rest = np.divmod(sums, n_values)
    spreads = np.sqrt(squares - whole * (sums + rest) - rest**2 / n_values)
    return np.column_stack([sums / np.sqrt(n_values), spreads])


def norms(rows: Array, scale: float) -> Array:
    n_values = rows.shape[1]
    if rows.dtype == np.uint8:
        return byte_norms(integers.sums(rows), integers.dots(rows, rows), n_values) / scale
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
    spreads = np.sqrt(np.maximum(squares - sums * (sums / n_values), 0))
    both = np.column_stack([(firsts + sums / n_values) * np.sqrt(n_values), spreads])
    # Only a flat image may round to zero.
    return np.where(both == 0, 0, np.copysign(np.maximum(np.abs(both), 1e-37), both))
