"""True distances between queries and stored rows: in integers for uint8, otherwise in float64.

A pair's distance does not depend on which other pairs are measured with it, so equal images tie.
An image with no direction (black under cosine, flat under correlation) is at distance 0 from
others like it, and at 1 from all the rest.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import integers

_CACHE_BYTES = 256 << 10
_TABLE_BYTES = 6 << 20
_MAX_INTEGER_VALUES = 2**23  # Correlation multiplies sums of squares by D, inside 63 bits.


class Metric(ABC):
    """Measures from a batch of queries. A table should have at most `table_rows` on each side."""

    table_rows: int

    @abstractmethod
    def pairs(self, queries: Array, rows: Array, places: Array) -> Array:
        """The distance from each query in `queries` to the row at its counterpart in `places`."""

    @abstractmethod
    def table(self, rows: Array) -> Callable[[Array], tuple[Array, Array]]:
        """A function from query numbers to their (n_queries, n_rows) distances and (n_queries, 1)
        margins of error. For each pair, this is several times cheaper than `pairs`."""


def least_table_rows(n_values: int) -> int:
    """Four, unless so many would take over 8 MB in float64."""
    return min(max((1 << 20) // n_values, 1), 4)


def make_metric(
    queries: Array, stored_dtype: str, metric: str, compared: Array | None = None
) -> Metric:
    """`compared` says which values take part, if not all do."""
    if compared is not None:
        inner = make_metric(queries.compress(compared, axis=1), stored_dtype, metric)
        return _PartialMetric(inner, compared)
    if stored_dtype == "uint8" and queries.shape[1] <= _MAX_INTEGER_VALUES:
        with np.errstate(invalid="ignore"):
            as_bytes = np.ascontiguousarray(queries, np.uint8)
        if queries.dtype == np.uint8 or np.array_equal(as_bytes, queries):
            return _ByteMetric(as_bytes, metric)
    return _FloatMetric(queries, metric)


def paired(
    measure: Callable[[Array, Array], Array], left: Array, at: Array, right: Array, to: Array
) -> Array:
    """`measure(left[at], right[to])`, in pieces that stay in the processor's cache."""
    step = max(1, _CACHE_BYTES // (left.shape[1] * max(left.itemsize, right.itemsize)))
    pieces = [
        measure(left.take(at[i : i + step], axis=0), right.take(to[i : i + step], axis=0))
        for i in range(0, len(at), step)
    ]
    return np.concatenate(pieces) if pieces else np.empty(0)


def squared_differences(left: Array, right: Array) -> Array:
    """(n,): the sum of squared differences of each row from its counterpart."""
    if left.dtype == right.dtype == np.uint8:
        return integers.squared_differences(left, right).astype(np.float64)
    difference = np.subtract(left, right, dtype=np.float64)
    # Unlike BLAS's, this sum does not depend on where a row lies in memory.
    squares: Array = np.einsum("ij,ij->i", difference, difference)
    return squares


def centre_rows(values: Array) -> Array:
    """Subtract each row's average in place, and return it. A flat row becomes exactly zero."""
    first = values[:, 0].copy()
    values -= first[:, None]
    rest: Array = values.mean(axis=1)
    values -= rest[:, None]
    rest += first
    return rest


def directions(rows: Array, metric: str) -> Array:
    """(n, D + 1) float64 rows whose squared differences are the cosine or correlation distances.

    The last column is the direction of the rows that have none.
    """
    out = np.zeros((len(rows), rows.shape[1] + 1))
    values = out[:, :-1]
    values[...] = rows
    if metric == "correlation":
        centre_rows(values)
    peak = np.maximum(values.max(axis=1), -values.min(axis=1))
    out[:, -1] = peak == 0
    # A power of two keeps the squares in range, and changes no digit.
    np.ldexp(out, -np.frexp(peak)[1][:, None], out=out)
    out /= np.sqrt(2 * np.einsum("ij,ij->i", out, out))[:, None]
    return out


class _PartialMetric(Metric):
    def __init__(self, inner: Metric, compared: Array) -> None:
        self._inner, self._columns = inner, np.flatnonzero(compared)
        self.table_rows = inner.table_rows

    def pairs(self, queries: Array, rows: Array, places: Array) -> Array:
        return self._inner.pairs(queries, rows.take(self._columns, axis=1), places)

    def table(self, rows: Array) -> Callable[[Array], tuple[Array, Array]]:
        return self._inner.table(rows.take(self._columns, axis=1))


class _FloatMetric(Metric):
    def __init__(self, queries: Array, metric: str) -> None:
        self._metric = metric
        self._queries = self._vectors(queries)
        self.table_rows = max(
            least_table_rows(queries.shape[1]), _TABLE_BYTES // (8 * queries.shape[1])
        )

    def _vectors(self, rows: Array) -> Array:
        return rows if self._metric == "ssd" else directions(rows, self._metric)

    def pairs(self, queries: Array, rows: Array, places: Array) -> Array:
        return paired(self._measure, self._queries, queries, rows, places)

    def _measure(self, queries: Array, rows: Array) -> Array:
        vectors = self._vectors(rows)
        distances = squared_differences(queries, vectors)
        if self._metric != "ssd":
            distances[(queries[:, -1] == 0) != (vectors[:, -1] == 0)] = 1
        return distances

    def table(self, rows: Array) -> Callable[[Array], tuple[Array, Array]]:
        vectors = self._vectors(rows)
        origin = vectors[0].astype(np.float64)  # On bright images the raw products cancel.
        vectors = vectors - origin
        squares = np.vecdot(vectors, vectors)
        rounding = 4 * (vectors.shape[1] + 4) * np.finfo(np.float64).eps

        def measure(queries: Array) -> tuple[Array, Array]:
            asked = self._queries[queries] - origin
            own = np.vecdot(asked, asked)[:, None]
            return own + squares - 2 * (asked @ vectors.T), rounding * (own + squares.max())

        return measure


class _ByteMetric(Metric):
    def __init__(self, queries: Array, metric: str) -> None:
        self._metric = metric
        self._queries = queries
        self.table_rows = max(least_table_rows(queries.shape[1]), _TABLE_BYTES // queries.shape[1])
        self._moments = self._measure_moments(queries)

    def _measure_moments(self, rows: Array) -> Array:
        """(2, n): each row's sum where the metric centres it, and its squared length."""
        squares = integers.dots(rows, rows)
        if self._metric != "correlation":
            return np.stack([np.zeros_like(squares), squares])
        sums = integers.sums(rows)
        return np.stack([sums, rows.shape[1] * squares - sums**2])

    def _distances(self, dots: Array, ours: Array, theirs: Array) -> Array:
        if self._metric == "ssd":
            return np.asarray(ours[1] + theirs[1] - 2 * dots, np.float64)
        if self._metric == "correlation":
            dots = self._queries.shape[1] * dots - ours[0] * theirs[0]
        lengths = np.sqrt(np.multiply(ours[1], theirs[1], dtype=np.float64))
        similarities = dots / np.maximum(lengths, 1) + ((ours[1] == 0) & (theirs[1] == 0))
        return np.asarray(np.clip(1 - similarities, 0, 2))

    def pairs(self, queries: Array, rows: Array, places: Array) -> Array:
        if self._metric == "ssd":
            return paired(squared_differences, self._queries, queries, rows, places)
        dots = paired(integers.dots, self._queries, queries, rows, places)
        theirs = self._measure_moments(rows)[:, places]
        return self._distances(dots, self._moments[:, queries], theirs)

    def table(self, rows: Array) -> Callable[[Array], tuple[Array, Array]]:
        theirs = self._measure_moments(rows)

        def measure(queries: Array) -> tuple[Array, Array]:
            dots = integers.all_dots(rows, self._queries[queries]).T
            distances = self._distances(dots, self._moments[:, queries, None], theirs)
            return distances, np.zeros((len(queries), 1))

        return measure
