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
        values = _centred(np.stack(list(rows.values())))
        lengths = np.sqrt(np.vecdot(values, values))
        values /= np.where(np.isfinite(lengths), lengths, np.nan)[:, None]
        units = dict(zip(rows, values, strict=True))
        return np.array([units[left] @ units[right] for left, right in run.pairs.tolist()])


def _centred(rows: Array) -> Array:
    values = rows.astype(np.float64)
    if rows.dtype.kind == "f" and (is_missing := np.isnan(rows)).any():
        values[is_missing] = 0
        values -= values.sum(axis=1, keepdims=True) / (~is_missing).sum(axis=1, keepdims=True)
        values[is_missing] = 0
    else:
        values -= values.mean(axis=1, keepdims=True)
    return values
