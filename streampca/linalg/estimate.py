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


class Errors(NamedTuple):
    excess: float
    variance: float  # The largest relative error of a variance that was measured on the images.
    shortfalls: Array  # How much lower than such a measurement each eigenvalue is.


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


def residual_sketch(sketch: Array, values: Array, basis: Array) -> Array:
    """The sketch of a matrix, less that of its approximation, in float64."""
    left = sketch.astype(np.float64)
    overlaps = tall.inner(probes(basis.shape[1]), basis)
    tall.add_mix(left, -overlaps * values, basis)
    return left


def estimate(
    values: Array, basis: Array, k: int, total: float, sketch: Array, hidden: float = 0.0
) -> Errors:
    """The errors of the first `k` eigenpairs. `total` is the true trace.

    `hidden` is a known lower bound on the largest eigenvalue outside the basis.
    """
    unit = values[0]
    values, total, hidden, sketch = values / unit, total / unit, hidden / unit, sketch / unit
    residuals = np.square(tall.inner(sketch, basis[:k])).mean(axis=0)
    powers = np.maximum(tall.eigen(tall.inner(sketch, sketch))[0], 0) / N_PROBES
    size = np.sqrt(powers.sum()) + 1e-150
    # The eigenvalue of E in a typical direction of a residual.
    typical = size**2 / max(total - values.sum(), size)
    # An eigenvalue that stands out of the sketch belongs to a direction that the basis missed.
    hidden = max(hidden, typical, np.sqrt((powers[:-1] - 3 * powers[1:])[:8].max(initial=0)))
    # Second-order perturbation: what each component would gain by turning towards its residual.
    gaps = np.maximum(values[:k] - 2 * typical, np.maximum(values[:k] - typical, 0) / 3)
    losses = _CAUTION * 2 * residuals / (np.sqrt(gaps**2 + 4 * residuals) + gaps + 1e-300)
    missed = max(hidden - values[k - 1], 0)
    tail = max(total - values[:k].sum(), 1e-13 * total)
    shortfalls = np.minimum(residuals / typical, np.sqrt(residuals))
    variance = max(
        (losses / values[:k]).max(),
        1.5 * weakest(losses / values[:k]),
        missed / values[k - 1],
    )
    return Errors(float((losses.sum() + missed) / tail), float(variance), shortfalls * unit)
