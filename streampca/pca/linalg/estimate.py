"""How far an approximate eigendecomposition is from the truth, judged from a random sketch.

The sketch is `probes @ E`, where E is the true scatter matrix less its approximation. For a
component u, the mean square of `sketch @ u` estimates its squared residual, |E u|^2.
docs/accuracy.md derives the formulas, and says what lies behind each factor.
"""

import functools
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array, Rows
from streampca.pca.linalg import tall

N_PROBES = 16  # Chosen. A squared length then has a standard error of at most 35%.
_CAUTION = 1.5  # Calibrated: against exact fits the raw losses are 0.6 to 1.7 times the truth.
_UNLUCKY = 1.4  # Derived: the probes show a length shorter by more about once in 18 times.
# The others are chosen.
_SHORTFALL = 2.0  # A margin on u E u = |E u|^2 / (E's typical eigenvalue).
_MEAN_TO_WORST = 1.5  # The worst of the last components' errors, over their mean.
_NOISY_MAXIMUM = 0.6  # The largest of many noisy estimates is too high, so is discounted.
_WEAKEST_PART = 8  # The last components are the last 1/8.
_GAP_MARGIN, _LEAST_GAP_PART = 2, 3  # A gap is v - 2 t, and at least (v - t) / 3, for t typical.
_STANDS_OUT = 3  # The ratio of two successive squared singular values of the sketch.
_UNUSUAL = 2  # |E w| over E's typical eigenvalue, for a unit w.
_SHORT_DIRECTION = 1e-3  # A direction under this share of the longest is not scaled up to 1.
_LEAST_UNIT = 1e-13  # Of the total: the excess error's unit where the components leave less.


class Errors(NamedTuple):
    excess: float
    variance: float  # The largest relative error of a variance that was measured on the images.
    shortfall: float  # The sum over components of u E u: what measuring would add to eigenvalues.
    eigenvalue_bias: float  # The worst u E u / eigenvalue, times `weakest(eigenvalues)`.
    is_bound: bool = False  # Whether `excess` rests on a bound, and may be far above the truth.


class Outside(NamedTuple):
    """What the worst-explained images show of the space outside the k components."""

    eigenvalue: float  # A lower bound on the largest there.
    directions: Array  # (m, D): the images' strongest there, each as long as its singular value.


@functools.lru_cache(maxsize=1)
def probes(n_values: int) -> Array:
    """(N_PROBES, D) random signs. Stored sketches depend on them, so they must never change."""
    import hashlib

    stream = hashlib.shake_128(b"streampca probes").digest(N_PROBES * n_values // 8)
    bits = np.unpackbits(np.frombuffer(stream, np.uint8)).view(np.int8)
    bits *= 2
    bits -= 1
    return bits.reshape(N_PROBES, n_values)


def n_resolved(values: Array) -> int:
    """How many eigenvalues stand above the sketch's own rounding. The others are called faint."""
    return int((values > tall.GRAM_RESOLUTION * values[0]).sum())


def with_faint(errors: Errors, values: Array, k: int, bounds: Array | float) -> Errors:
    """`errors` with those of the faint ones among `k` values, each right to within its bound."""
    first = n_resolved(values)
    if first >= k:
        return errors
    bounds, tail = np.broadcast_to(bounds, k)[first:], float(values[k:].sum())
    # No measurement resolves faint variances, so none will follow to remove the bias.
    variance = errors.variance + errors.eigenvalue_bias / weakest(values[:first])
    return errors._replace(
        excess=errors.excess + (float(bounds.sum()) / tail if tail else 0),
        variance=max(variance, float((bounds / values[first:k]).max())),
        eigenvalue_bias=0.0,
        is_bound=True,
    )


def weakest(values: Array) -> float:
    """The mean over the last components, where errors are largest."""
    return float(values[-max(1, len(values) // _WEAKEST_PART) :].mean())


def residual_sketch(sketch: Rows, values: Array | float, basis: Rows) -> Array:
    """The sketch of a matrix, less that of its approximation, in float64."""
    basis = np.asarray(basis)
    unit = np.abs(values).max() or 1.0  # The values may be outside float32's range.
    weights = tall.inner(probes(basis.shape[1]), basis) * (values / unit)
    left: Array = np.multiply(tall.combine_rows(weights, basis), -unit, dtype=np.float64)
    left += sketch
    return left


def typical(sketch: Array, trace: float) -> float:
    """E's typical eigenvalue, |E|_F^2 / trace(E), and at most |E|_F."""
    unit = np.abs(sketch).max()
    if not unit:
        return 0.0
    size = unit * np.sqrt(np.square(sketch / unit).sum() / N_PROBES)
    return float(size * (size / max(trace, size)))


def _standing_out(sketch: Array, values: Array, basis: Array) -> float:
    """The eigenvalue of a direction that stands out of the sketch, or 0 if none does.

    The approximation missed it, but for the part that the spare eigenpairs given may hold.
    """
    powers, blends = tall.eigen(tall.inner(sketch, sketch) / N_PROBES)
    margins = (powers[:-1] - _STANDS_OUT * powers[1:])[: N_PROBES // 2]
    if margins.max() <= 0:
        return 0.0
    direction = blends[:1] @ sketch / np.sqrt(N_PROBES * powers[0])
    held = np.square(tall.inner(direction.astype(basis.dtype), basis))[0] @ values
    return float(np.sqrt(powers[margins.argmax()]) + held)


def _along(directions: Array, sketch: Array, values: Array, basis: Array, usual: float) -> float:
    """The largest bound on w C w, for the true matrix C and unit `directions` w of unusual |E w|.

    A rare class may be too large for its worst images to prove its eigenvalue, and yet too weak to
    stand out of the sketch unprompted.
    """
    lengths = np.sqrt(np.vecdot(directions, directions))
    shortest = _SHORT_DIRECTION * lengths.max(initial=0) + 1e-30
    units = directions / np.maximum(lengths, shortest)[:, None]
    missed = np.sqrt(np.square(tall.inner(sketch, units)).mean(axis=0))
    held = np.square(tall.inner(units, basis)) @ values
    return float((held + _UNLUCKY * missed)[missed > _UNUSUAL * usual].max(initial=0))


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
    outside: Outside,
    *,
    total: float,
    left: float,
    least: float = 0.0,
) -> Errors:
    """The errors of the first `k` eigenpairs, or of those among them that the sketch resolves.

    `values` are (l,), `basis` (l, D) and `sketch` (N_PROBES, D). `total` is the true matrix's
    trace, and `left` is E's. E's typical eigenvalue is taken to be at least `least`.
    """
    unit, k = values[0], min(k, n_resolved(values))
    values, total, sketch = values / unit, total / unit, sketch / unit
    residuals = np.square(tall.inner(sketch.astype(basis.dtype), basis)).mean(axis=0)
    inside = _inside(residuals, sketch, basis, left / unit, least / unit)
    # A spare eigenvalue may be too low by sqrt(inside), and so belong among the first k.
    rival = (values + np.sqrt(inside))[k:].max(initial=0)
    usual = max(typical(sketch, left / unit), least / unit, 1e-150)
    spare = sketch, values[k:], basis[k:]
    seen = max(_standing_out(*spare), _along(outside.directions, *spare, usual))
    missed = max(max(outside.eigenvalue / unit, usual, rival, seen) - values[k - 1], 0)
    # The part of a residual inside the basis is at worst a coupling to the first spare direction.
    nearest = values[:k] - values[k:].max(initial=0)
    values, residuals, inside = values[:k], residuals[:k], inside[:k]
    gaps = np.maximum(values - _GAP_MARGIN * usual, np.maximum(values - usual, 0) / _LEAST_GAP_PART)
    losses = _CAUTION * (gains_from(residuals - inside, gaps) + gains_from(inside, nearest))
    excess = (losses.sum() + missed) / max(total - values.sum(), _LEAST_UNIT * total)
    shares = losses / values
    variance = max(shares.max(), _MEAN_TO_WORST * weakest(shares), missed / values[-1])
    shortfalls = np.minimum(_SHORTFALL * residuals / usual, np.sqrt(residuals))
    bias = max(weakest(shortfalls), _NOISY_MAXIMUM * (shortfalls / values).max() * weakest(values))
    shortfall = float(shortfalls.sum() * unit)
    is_bound = bool(inside.any() or missed > losses.sum())
    return Errors(float(excess), float(variance), shortfall, float(bias * unit), is_bound)
