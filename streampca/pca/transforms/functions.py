"""The functions of one value that `--transform` names, and their inverses.

Roots and logarithms are extended to negative values as odd functions, since measurements from
which a background was subtracted have such values.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array

_SHIFT = 3 / 8  # Anscombe's. With it, a count's root has nearly the same variance at any mean.
_OF_ZERO = 2 * np.sqrt(_SHIFT)
# Above `_TABLE_TOP` the inverse is within 1e-6 of its asymptote, relatively.
_TABLE_TOP, _TABLE_STEPS = 16.0, 2048


class Function(NamedTuple):
    """Both take floats, and may overwrite them."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]


def _odd(function: Callable[..., Array], values: Array) -> Array:
    if values.min(initial=0) >= 0:
        return function(values, out=values)
    signed: Array = np.copysign(function(np.abs(values)), values)
    return signed


def _anscombe(counts: Array) -> Array:
    counts *= 4
    counts += 4 * _SHIFT
    return _odd(np.sqrt, counts)


def _unbiased_counts(values: Array) -> Array:
    """The Poisson means whose Anscombe transforms have these expected values.

    This is the exact unbiased inverse of Makitalo and Foi (2011). A denoised value estimates the
    transform's expectation, so the algebraic inverse would lose up to a third of the counts. Below
    the transform of zero it goes on in a straight line: clipping there would raise the average.
    """
    slopes, intercepts = (table.astype(values.dtype, copy=False) for table in _corrections())
    steps = (values - float(_OF_ZERO)) * float(_TABLE_STEPS / (_TABLE_TOP - _OF_ZERO)) + 1
    places = np.fmin(np.fmax(steps, 0), _TABLE_STEPS + 1).astype(np.intp)
    counts: Array = np.square(np.maximum(values, float(_OF_ZERO))) / 4
    counts += slopes.take(places) * values
    counts += intercepts.take(places)
    return counts


@functools.cache
def _corrections() -> tuple[Array, Array]:
    """Lines for the mean less a quarter of the square: below the table, in each step, and above."""
    from scipy.special import gammaln, xlogy

    means, counts = np.linspace(0, _TABLE_TOP / 2 + 1, 4000)[:, None] ** 2, np.arange(200.0)
    chances = np.exp(xlogy(counts, means) - means - gammaln(counts + 1))
    expected = chances @ _anscombe(counts.copy())
    edges = np.linspace(_OF_ZERO, _TABLE_TOP, _TABLE_STEPS + 1)
    rests = np.interp(edges, expected, means[:, 0] - expected**2 / 4)
    slope_at_zero = 1 / (2 * np.sqrt(1 + _SHIFT) - _OF_ZERO)  # There, counts are only 0 or 1.
    slopes = np.concatenate([[slope_at_zero], np.diff(rests) / np.diff(edges), [0]])
    return slopes, np.append(rests[0], rests) - slopes * np.append(edges[0], edges)


PIXELWISE = {
    "sqrt": Function(functools.partial(_odd, np.sqrt), functools.partial(_odd, np.square)),
    "log": Function(functools.partial(_odd, np.log1p), functools.partial(_odd, np.expm1)),
    "anscombe": Function(_anscombe, _unbiased_counts),
}
NONE, LIGHT = "none", "light"
NAMES = (NONE, *PIXELWISE, LIGHT)
