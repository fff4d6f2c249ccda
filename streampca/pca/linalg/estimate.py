"""How far an approximate eigendecomposition is from the truth, judged from a random sketch.

The sketch is `probes @ E`, where E is the true scatter matrix less its approximation. It is linear
in the images, so updates, merges and removals keep it exact at the cost of a few more rows in each
product. For a component u, the mean square of `sketch @ u` estimates |E u|^2, its residual.
"""

import functools
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import tall

N_PROBES = 16
# Against exact fits the raw estimates are 0.6 to 1.7 times the truth; see benchmarks/accuracy.py.
_CAUTION = 1.5
_SHORTFALL = 2.0
_UNLUCKY = 1.4  # A length that 16 probes show is seldom short by more.


class Errors(NamedTuple):
    excess: float
    variance: float  # The largest relative error of a variance that was measured on the images.
    shortfall: float  # How far the eigenvalues may be from such measurements, in all.
    eigenvalue_bias: float  # And at worst, scaled to the size of the last ones.
    is_bound: bool = False  # Whether `excess` rests on a bound, and may be far above the truth.


@functools.lru_cache(maxsize=1)
def probes(n_values: int) -> Array:
    """(N_PROBES, D) random signs. Stored sketches depend on them, so they must never change."""
    import hashlib

    stream = hashlib.shake_128(b"streampca probes").digest(N_PROBES * n_values // 8)
    bits = np.unpackbits(np.frombuffer(stream, np.uint8)).view(np.int8)
    return (2 * bits - 1).reshape(N_PROBES, n_values)


def n_resolved(values: Array) -> int:
    """How many eigenvalues stand above the sketch's own rounding. The others are called faint."""
    return int((values > tall.GRAM_RESOLUTION * values[0]).sum())


def with_faint(errors: Errors, values: Array, k: int, bounds: Array | float) -> Errors:
    """`errors` with those of the faint ones among `k` values, each right to within its bound."""
    first = n_resolved(values)
    if first >= k:
        return errors
    bounds, tail = np.broadcast_to(bounds, k)[first:], float(values[k:].sum())
    # No measurement resolves faint variances, so none will follow to remove the doubt.
    variance = errors.variance + errors.eigenvalue_bias / weakest(values[:first])
    return errors._replace(
        excess=errors.excess + (float(bounds.sum()) / tail if tail else 0),
        variance=max(variance, float((bounds / values[first:k]).max())),
        eigenvalue_bias=0.0,
        is_bound=True,
    )


def weakest(values: Array) -> float:
    """The mean over the last components, where errors are largest."""
    return float(values[-max(1, len(values) // 8) :].mean())


def residual_sketch(sketch: Array, values: Array | float, basis: Array) -> Array:
    """The sketch of a matrix, less that of its approximation, in float64."""
    unit = np.abs(values).max() or 1.0  # The values may be outside float32's range.
    weights = tall.inner(probes(basis.shape[1]), basis) * (values / unit)
    left: Array = np.multiply(tall.combine_rows(weights, basis), -unit, dtype=np.float64)
    left += sketch
    return left


def typical(sketch: Array, trace: float) -> float:
    """The eigenvalue of E along a typical residual, given E's trace."""
    unit = np.abs(sketch).max()
    if not unit:
        return 0.0
    size = unit * np.sqrt(np.square(sketch / unit).sum() / N_PROBES)
    return float(size * (size / max(trace, size)))


def _standing_out(sketch: Array, values: Array, basis: Array) -> float:
    """The scatter along a direction that stands out of the sketch, or 0 if none does.

    The approximation missed it, but for the part that the spare eigenpairs given may hold.
    """
    powers, blends = tall.eigen(tall.inner(sketch, sketch) / N_PROBES)
    margins = (powers[:-1] - 3 * powers[1:])[: N_PROBES // 2]
    if margins.max() <= 0:
        return 0.0
    direction = blends[:1] @ sketch / np.sqrt(N_PROBES * powers[0])
    held = np.square(tall.inner(direction.astype(basis.dtype), basis))[0] @ values
    return float(np.sqrt(powers[margins.argmax()]) + held)


def _along(suspected: Array, sketch: Array, values: Array, basis: Array, usual: float) -> float:
    """The most scatter along a suspected direction that the sketch shows to be unusual.

    A rare class may be too large for its worst images to prove its scatter, and yet too weak to
    stand out of the sketch unprompted.
    """
    lengths = np.sqrt(np.vecdot(suspected, suspected))
    units = suspected / np.maximum(lengths, 1e-3 * lengths.max(initial=0) + 1e-30)[:, None]
    missed = np.sqrt(np.square(tall.inner(sketch, units)).mean(axis=0))
    held = np.square(tall.inner(units, basis)) @ values
    return float((held + _UNLUCKY * missed)[missed > 2 * usual].max(initial=0))


def gains_from(couplings: Array, gaps: Array) -> Array:
    """What a component would gain by turning towards a direction whose eigenvalue is `gaps` lower.

    With c^2 = `couplings`, it is the rise of the larger eigenvalue of [[0, c], [c, -gap]].
    """
    gains: Array = 2 * couplings / (np.sqrt(gaps**2 + 4 * couplings) + gaps + 1e-300)
    return gains


def _inside(residuals: Array, sketch: Array, basis: Array, left: float, least: float) -> Array:
    """The part of each squared residual that must lie inside the basis.

    For a positive E, Cauchy-Schwarz limits the part outside to |E u| times E's eigenvalue there.
    The rest comes from strong directions that the start barely touched, such as hot pixels.
    """
    outside = sketch.astype(basis.dtype)
    tall.add_combined_rows(outside, -tall.inner(outside, basis), basis)
    usual = max(typical(outside, left), least)
    inside: Array = np.maximum(residuals - np.sqrt(residuals) * usual, 0)
    return inside


def estimate(
    values: Array,
    basis: Array,
    k: int,
    sketch: Array,
    *,
    total: float,
    left: float,
    hidden: float,
    suspected: Array,
    least: float = 0.0,
) -> Errors:
    """The errors of the first `k` eigenpairs, or of those among them that the sketch resolves.

    `total` is the true matrix's trace, and `left` is E's. `hidden` is a known lower bound on the
    largest eigenvalue outside those `k`, and `suspected` are directions there that may have more.
    E's typical eigenvalue is taken to be at least `least`.
    """
    unit, k = values[0], min(k, n_resolved(values))
    values, total, hidden, sketch = values / unit, total / unit, hidden / unit, sketch / unit
    residuals = np.square(tall.inner(sketch.astype(basis.dtype), basis)).mean(axis=0)
    inside = _inside(residuals, sketch, basis, left / unit, least / unit)
    # A spare eigenvalue may be too low by all of that, and so belong among the first k.
    rival = (values + np.sqrt(inside))[k:].max(initial=0)
    residuals, inside = residuals[:k], inside[:k]
    usual = max(typical(sketch, left / unit), least / unit, 1e-150)
    spare = sketch, values[k:], basis[k:]
    outside = max(hidden, usual, rival, _standing_out(*spare), _along(suspected, *spare, usual))
    missed = max(outside - values[k - 1], 0)
    # Second-order perturbation: what each component would gain by turning towards its residual.
    gaps = np.maximum(values[:k] - 2 * usual, np.maximum(values[:k] - usual, 0) / 3)
    # The part inside the basis is at worst a coupling to the first spare direction.
    nearest = values[:k] - values[k:].max(initial=0)
    losses = _CAUTION * (gains_from(residuals - inside, gaps) + gains_from(inside, nearest))
    tail = max(total - values[:k].sum(), 1e-13 * total)
    shares = losses / values[:k]
    variance = max(shares.max(), 1.5 * weakest(shares), missed / values[k - 1])
    shortfalls = np.minimum(_SHORTFALL * residuals / usual, np.sqrt(residuals))
    # Each one's estimate is noisy, so the largest of many is discounted.
    eigenvalue_bias = max(
        weakest(shortfalls), 0.6 * (shortfalls / values[:k]).max() * weakest(values[:k])
    )
    excess = (losses.sum() + missed) / tail
    return Errors(
        float(excess),
        float(variance),
        float(shortfalls.sum() * unit),
        float(eigenvalue_bias * unit),
        is_bound=bool(inside.any() or missed > losses.sum()),
    )
