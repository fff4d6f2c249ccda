"""The functions of one value that `--transform` names, and their inverses.

Roots and logarithms are extended to negative values as odd functions, since measurements from
which a background was subtracted have such values.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array

_SHIFT = 3 / 8  # Anscombe's. With it, a count's root has nearly the same variance at any mean.
_OF_ZERO = 2 * math.sqrt(_SHIFT)
_SLOPE_AT_ZERO = 1 / (2 * math.sqrt(1 + _SHIFT) - _OF_ZERO)  # There, counts are only 0 or 1.
# The inverse of y is y^2/4 - 1/8 and a polynomial in 1 / (y^2 + _POLE). Calibrated: with these it
# is right to 1e-4 of the mean, or to 1e-5 counts. From `_BRIGHT` on, the polynomial is not needed.
_POLE, _DEGREE, _BRIGHT = 6.0, 7, 16.0


class Function(NamedTuple):
    """Both overwrite floats, and return them. They are quickest on what fits the cache."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]


def _odd(function: Callable[..., Array], values: Array) -> Array:
    if np.fmin.reduce(values, axis=None, initial=0) >= 0:  # It passes over NaN.
        return function(values, out=values)
    sizes = np.abs(values)
    return np.copysign(function(sizes, out=sizes), values, out=values)


def _anscombe(counts: Array) -> Array:
    counts += _SHIFT
    _odd(np.sqrt, counts)
    counts *= 2
    return counts


def _unbiased_counts(values: Array) -> Array:
    """The Poisson means whose Anscombe transforms have these expected values.

    This is the exact unbiased inverse of Makitalo and Foi (2011). A denoised value estimates the
    transform's expectation, so the algebraic inverse would lose up to a third of the counts. Below
    the transform of zero it goes on in a straight line: clipping there would raise the average.
    """
    if np.fmin.reduce(values, axis=None, initial=_BRIGHT) >= _BRIGHT:
        np.square(values, out=values)
        values -= 1 / 2
        values *= 1 / 4
        return values
    squares = np.clip(values, _OF_ZERO, np.inf)
    values -= squares
    values *= _SLOPE_AT_ZERO
    np.square(squares, out=squares)
    work = squares / 4
    values += work
    squares += _POLE
    reciprocals, (highest, *others) = np.divide(1, squares, out=squares), _coefficients()
    np.multiply(reciprocals, highest, out=work)
    for coefficient in others:
        work += coefficient
        work *= reciprocals
    work -= 1 / 8
    values += work
    return values


@functools.cache
def _coefficients() -> list[float]:
    """Those of the polynomial, from the highest power to the first, by least squares."""
    means, counts = np.linspace(0, 12, 200) ** 2, np.arange(300.0)
    ratios = np.column_stack([np.exp(-means), means[:, None] / counts[1:]])
    squares = np.square(ratios.cumprod(axis=1) @ _anscombe(counts))
    powers = (squares[:, None] + _POLE) ** np.arange(-_DEGREE, 0)
    weights = 1 / (means + 0.1)
    weights[0] *= 1000  # No counts must stay no counts.
    rests = means - (squares / 4 - 1 / 8)
    found: list[float] = np.linalg.lstsq(powers * weights[:, None], rests * weights)[0].tolist()
    return found


PIXELWISE = {
    "sqrt": Function(functools.partial(_odd, np.sqrt), functools.partial(_odd, np.square)),
    "log": Function(functools.partial(_odd, np.log1p), functools.partial(_odd, np.expm1)),
    "anscombe": Function(_anscombe, _unbiased_counts),
}
NONE, LIGHT = "none", "light"
NAMES = (NONE, *PIXELWISE, LIGHT)
