"""How far an approximate eigendecomposition is from the truth, judged from a random sketch.

The sketch is `probes @ E`, where E is the true scatter matrix less its approximation. It is linear
in the images, so updates, merges and removals keep it exact at the cost of a few more rows in each
product. For a component u, the mean square of `sketch @ u` estimates |E u|^2, its residual.
"""

import functools
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.linalg import tall

N_PROBES = 16
# Against exact fits the raw estimates are 0.6 to 1.2 times the truth; see benchmarks/accuracy.py.
_CAUTION = 1.5
_SHORTFALL = 2.0


class Errors(NamedTuple):
    excess: float
    variance: float  # The largest relative error of a variance that was measured on the images.
    shortfalls: Array  # How far each eigenvalue may be from such a measurement.


@functools.lru_cache(maxsize=1)
def probes(n_values: int) -> Array:
    """(N_PROBES, D) random signs. Stored sketches depend on them, so they must never change."""
    import hashlib

    stream = hashlib.shake_128(b"streampca probes").digest(N_PROBES * n_values // 8)
    bits = np.unpackbits(np.frombuffer(stream, np.uint8)).view(np.int8)
    return (2 * bits - 1).reshape(N_PROBES, n_values)


def weakest(values: Array) -> float:
    """The mean over the last components, where errors are largest."""
    return float(values[-max(1, len(values) // 8) :].mean())


def residual_sketch(sketch: Array, values: Array | float, basis: Array) -> Array:
    """The sketch of a matrix, less that of its approximation, in float64."""
    unit = np.abs(values).max() or 1.0  # The values may be outside float32's range.
    weights = tall.inner(probes(basis.shape[1]), basis) * (values / unit)
    left: Array = np.multiply(tall.mix(weights, basis), -unit, dtype=np.float64)
    left += sketch
    return left


def typical(sketch: Array, trace: float) -> float:
    """The eigenvalue of E along a typical residual, given E's trace."""
    unit = np.abs(sketch).max()
    if not unit:
        return 0.0
    size = unit * np.sqrt(np.square(sketch / unit).sum() / N_PROBES)
    return float(size * (size / max(trace, size)))


def estimate(
    values: Array, basis: Array, k: int, sketch: Array, *, total: float, left: float, hidden: float
) -> Errors:
    """The errors of the first `k` eigenpairs.

    `total` is the true matrix's trace, and `left` is E's. `hidden` is a known lower bound on the
    largest eigenvalue outside the basis.
    """
    unit = values[0]
    values, total, hidden, sketch = values / unit, total / unit, hidden / unit, sketch / unit
    residuals = np.square(tall.inner(sketch.astype(basis.dtype), basis[:k])).mean(axis=0)
    usual = typical(sketch, left / unit) + 1e-150
    # An eigenvalue that stands out of the sketch belongs to a direction that the basis missed.
    powers = np.maximum(tall.eigen(tall.inner(sketch, sketch))[0], 0) / N_PROBES
    hidden = max(hidden, usual, np.sqrt((powers[:-1] - 3 * powers[1:])[:8].max(initial=0)))
    missed = max(hidden - values[k - 1], 0)
    # Second-order perturbation: what each component would gain by turning towards its residual.
    gaps = np.maximum(values[:k] - 2 * usual, np.maximum(values[:k] - usual, 0) / 3)
    losses = _CAUTION * 2 * residuals / (np.sqrt(gaps**2 + 4 * residuals) + gaps + 1e-300)
    tail = max(total - values[:k].sum(), 1e-13 * total)
    shares = losses / values[:k]
    variance = max(shares.max(), 1.5 * weakest(shares), missed / values[k - 1])
    shortfalls = np.minimum(_SHORTFALL * residuals / usual, np.sqrt(residuals))
    return Errors(float((losses.sum() + missed) / tail), float(variance), shortfalls * unit)
