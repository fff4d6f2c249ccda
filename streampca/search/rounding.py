"""Whole vectors in float32 or int8, and the bounds that their products put on true distances.

With y and z two vectors less a common origin, the distance is |y|^2 + |z|^2 - 2 y.z. In int8,
y = s (a + r) and z = t (b + u), with steps s and t, whole numbers a and b, and residuals r and u.
The product a.b is exact, and by Cauchy-Schwarz

    |y.z / (s t) - a.b|  <=  |r| |b + u| + |a| |u|.

A vector that float32 cannot place has NaN for its square, and so has bounds that exclude nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import integers
from streampca.pca.linalg.quantize import Quantized
from streampca.search.metrics import centre_rows
from streampca.search.top_k import true_cells

_TINY = 1e-30  # Covers the squares that underflow in float32.
# A square over the product of two steps must not overflow float32. Typical vectors are near 1.
_HUGE, _LEAST_STEP = 1e14, 1e-10
_LEAST_SQUARE = 1e-280  # A float64 sum of squares above this has lost nothing to underflow.
_MOST_EXPONENT = 120  # A scale has to be a float32.
_HARMLESS_EXPONENT = 8  # Vectors whose size is this near to 1 are not worth a pass to scale them.
# Derived: two float64 computations of one direction differ by under D 2^-53, for D up to 8,192.
_DIRECTION_ERROR = 2.0**-40


class Rounded(NamedTuple):
    """Vectors in a `Frame`. Each is about its step times its values."""

    values: Array  # (n, D), int8 or float32. In float32 the step is 1, and there is no residual.
    # (4, n) float32, all over the step: the squared length less its slack, 1, the length of the
    # residual, and a length that neither the vector nor its values exceed.
    factors: Array

    def cut(self, run: slice) -> "Rounded":
        return Rounded(self.values[run], self.factors[:, run])


@dataclass(frozen=True, eq=False)
class Frame:
    """From rows to float32 vectors whose squared distances are the metric's, times `scale`^2."""

    metric: str
    compared: Array | None  # Which values take part, if not all do.
    origin: Array
    scale: float = 1.0  # A power of two.

    @classmethod
    def around(cls, sample: Array, metric: str, compared: Array | None) -> "Frame":
        """Any frame gives true bounds. Medians keep them tight in spite of outliers."""
        frame = cls(metric, compared, np.empty(0))
        with np.errstate(all="ignore"):
            vectors = np.nan_to_num(frame._vectors(sample))
            origin = np.sort(vectors, axis=0)[len(vectors) // 2].copy()
            size = np.sort(np.abs(vectors - origin).max(axis=1))[len(vectors) // 2]
        exponent = int(np.clip(np.frexp(size)[1], -_MOST_EXPONENT, _MOST_EXPONENT))
        scale = 2.0**-exponent if abs(exponent) > _HARMLESS_EXPONENT else 1.0
        return replace(frame, origin=origin, scale=scale)

    @property
    def rounding(self) -> float:
        """Covers all of float32's rounding in a distance, as a share of the two squared lengths.

        Derived: the squares and the product are each off by at most D 2^-24 of that sum. The rest
        is for the margins' own sums, and the few operations on each value and on each pair.
        """
        return (len(self.origin) + 16) * 2.0**-22

    def slack(self, squares: Array) -> Array:
        """Each vector's share of a distance's rounding error."""
        error = 0.0 if self.metric == "ssd" else _DIRECTION_ERROR * self.scale
        # 2 d e <= c d^2 + e^2 / c turns an error e in a length d into one in its square.
        return self.rounding * squares + (_TINY + 64 * error**2 / self.rounding)

    def rounded(self, rows: Array, *, quantize: bool) -> Rounded:
        with np.errstate(all="ignore"):
            values = self._vectors(rows) - self.origin
            if self.scale != 1:
                values *= self.scale
            values = values.astype(np.float32, order="C", copy=False)
            squares = np.vecdot(values, values)
        if (unplaced := ~(squares < _HUGE)).any():
            values[unplaced], squares[unplaced] = 0, np.nan
        inverses, residuals = np.ones_like(squares), np.zeros_like(squares)
        if quantize:
            planes, steps, _ = Quantized.of(values, least_step=_LEAST_STEP)
            values /= steps[:, None]
            values -= planes
            values, inverses, residuals = planes, 1 / steps, np.sqrt(np.vecdot(values, values))
        least, lengths = squares - self.slack(squares), np.sqrt(squares) * inverses + residuals
        return Rounded(values, np.stack([least * inverses, inverses, residuals, lengths]))

    def _vectors(self, rows: Array) -> Array:
        """As `metrics.directions` under cosine and correlation, but NaN where that takes care."""
        if self.compared is not None:
            rows = rows.compress(self.compared, axis=1)
        if self.metric == "ssd":
            return rows.astype(np.result_type(rows, np.float32), copy=False)
        vectors = rows.astype(np.float64)
        if self.metric == "correlation":
            centre_rows(vectors)
        squares = 2 * np.vecdot(vectors, vectors)
        squares[~((squares > _LEAST_SQUARE) & (squares < np.inf))] = np.nan
        vectors *= (1 / np.sqrt(squares))[:, None]
        return vectors


class Bounded(NamedTuple):
    """Pairs of a query and a row, with bounds on their distance. NaN stands for no bound."""

    queries: Array
    rows: Array
    lower: Array
    upper: Array


class Bounds:
    """Bounds from a few queries to stored vectors that are rounded as they are.

    A pair's distance may be within a limit L only if a.b is at least

        (|y|^2 + |z|^2 - slack - L) / (2 s t)  -  |r| |b + u|  -  |a| |u|.

    Those thresholds are a matrix of rank 4, which BLAS makes in one pass.
    """

    def __init__(self, frame: Frame, asked: Rounded) -> None:
        self._frame, self._factors = frame, asked.factors
        self.dots: Callable[[Array], Array] = (  # From stored values to (n_stored, n_queries).
            integers.signed_multiplier(asked.values)
            if asked.values.dtype == np.int8
            else lambda many: many @ asked.values.T
        )

    def near(self, stored: Rounded, dots: Array, limits: Array) -> tuple[Array, Array]:
        """The rows and queries of the pairs whose distances may be within `limits`."""
        thresholds = self._thresholds(stored, limits)
        is_far = np.less(dots, thresholds, signature="ff->?", casting="unsafe")  # Not in float64.
        return true_cells(np.logical_not(is_far, out=is_far))

    def likeliest(self, stored: Rounded, dots: Array, queries: Array, n: int) -> Array:
        """(len(queries), n): the rows with the least lower bounds."""
        gaps = self._thresholds(stored, np.zeros(dots.shape[1])).T[queries]
        gaps -= dots.T[queries]
        gaps /= stored.factors[1]
        return np.argpartition(gaps, n - 1)[:, :n]

    def _thresholds(self, stored: Rounded, limits: Array) -> Array:
        frame, (least, inverses, residuals, lengths) = self._frame, self._factors
        with np.errstate(over="ignore", invalid="ignore"):  # A limit may be infinite.
            room = limits * (frame.scale**2 * (1 + frame.rounding)) * inverses - least
            weights = np.array([inverses / 2, -room / 2, -lengths, -residuals], np.float32)
            thresholds: Array = stored.factors.T @ weights
        return thresholds

    def pairs(self, stored: Rounded, dots: Array, rows: Array, queries: Array) -> Bounded:
        """In the metric's units."""
        both = np.array([stored.factors[:, rows], self._factors[:, queries]], np.float64)
        least, inverses, residuals, lengths = both.swapaxes(0, 1)  # Each is (2, n_pairs).
        weight, margins = 2 / inverses.prod(axis=0), (residuals * lengths[::-1]).sum(axis=0)
        lower = (least / inverses).sum(axis=0) - weight * (dots[rows, queries] + margins)
        slack = self._frame.slack(np.square(lengths / inverses)).sum(axis=0)
        upper, unit = lower + 2 * (weight * margins + slack), self._frame.scale**-2
        return Bounded(queries, rows, lower * unit, upper * unit)
