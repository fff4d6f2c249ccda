"""Ruling out pairs of a movie's frames, without aligning them.

Frames all look alike, so each is proposed as a copy of others. But measurements of one size are
copies only if they are equal up to a scale and an offset, and their correlation shows that at once.
"""

import numpy as np

from streampca.arrays import Array
from streampca.recognition.copies.pair_tasks import Run

# Confirmation allows differences of 1e-3 standard deviations, which cost under 1e-6 of correlation.
# The rest is room for rounding.
LEAST_CORRELATION = 1 - 1e-4


def correlations(run: Run) -> Array:
    """Of each pair's stored pixels, over those that are not missing. NaN if either is constant."""
    rows = run.rows()
    with np.errstate(all="ignore"):
        units = {position: _unit(rows.pop(position)) for position in list(rows)}
        return np.array([units[left] @ units[right] for left, right in run.pairs.tolist()])


def _unit(row: Array) -> Array:
    """Centred and of length 1, with 0 where a value is missing."""
    values, is_missing = row.astype(np.float64), np.isnan(row)
    values[is_missing] = 0
    values -= values.sum() / (len(row) - np.count_nonzero(is_missing))
    values[is_missing] = 0
    length = np.sqrt(values @ values)
    values /= length if np.isfinite(length) else np.nan
    return values
