"""Where the noise floor lies in the top of a spectrum. docs/accuracy.md derives the rules."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streampca.arrays import Array

MOST_COMPONENTS = 256  # Chosen: how deep a fit looks for the floor.
_TRACY_WIDOM = 3.3  # Derived: white noise passes its edge by more about once in 1,000 times.
ROUNDING = 1e-11  # Of the total. Components that leave less leave no noise.
# The others are chosen.
N_BULK = 16  # The eigenvalues under a floor that show it to be one.
_BULK_MARGIN = 3  # In slopes of the bulk's edge.
FLAT = 1.6  # The most that the first of a bulk's eigenvalues is over its last.
_NEARLY_WHITE, _FAR_FROM_WHITE = 2, 10  # A bulk's top, over the edge of white noise.
# Components are at most a third of all directions, or 0.8 of them with a gap underneath.
SIGNAL_PART, _GAPPED_PART = 3, 1.25


class Floor(NamedTuple):
    n_above: int
    level: float  # An eigenvalue. It is 0 where there is no noise at all.
    is_sure: bool = True  # Otherwise what looks like noise may be more components.


class Spectrum(NamedTuple):
    """The largest eigenvalues of a scatter matrix, which may still be too low, and its trace."""

    values: Array
    total: float
    n_free: int  # The images, less one if their mean was taken out.
    n_values: int  # Those that are not masked.

    @property
    def rank(self) -> int:
        return min(self.n_free, self.n_values)

    @property
    def is_all_above(self) -> bool:
        """Whether even the last eigenvalue is more than white noise would reach."""
        return 0 < _n_above(self.values, self.white_edges()) == len(self.values)

    def white_edges(self) -> Array:
        """For each count of components, what the rest would reach if it were white noise.

        Noise that differs by pixel or by image only reaches higher.
        """
        counts = np.arange(len(self.values) + 1)
        n, p = np.maximum(self.n_free - counts, 1), np.maximum(self.n_values - counts, 1)
        found: Array = np.maximum(self._left(), 0) * (white_edge(n, p) / n / p)
        return found

    def _left(self) -> Array:
        left: Array = self.total - np.concatenate([[0], np.cumsum(self.values)])
        return left

    def floor(self) -> Floor | None:
        """None where these eigenvalues show no floor."""
        values, edges = self.values, self.white_edges()
        is_nothing = self._left()[: int(self.rank / _GAPPED_PART) + 1] < ROUNDING * self.total
        if is_nothing.any():
            return Floor(int(is_nothing.argmax()), 0.0)
        n_above = _n_above(values[: self.rank], edges)
        is_reached = len(values) >= min(n_above + N_BULK, self.rank)
        white = Floor(n_above, float(edges[n_above]))
        if bulk := self._bulk(edges, n_above):
            count = bulk.n_above
            # With nothing above it, a flat run may be many equal components. Its end will tell.
            is_sure = is_reached or (count and values[count] < _NEARLY_WHITE * edges[count])
            return white if count == n_above else bulk._replace(is_sure=bool(is_sure))
        has_gap = 0 < n_above < len(values) and values[n_above - 1] > FLAT * white.level
        is_few = n_above * (_GAPPED_PART if has_gap else SIGNAL_PART) <= self.rank
        return white if is_reached and is_few and self.rank > N_BULK // 2 else None

    def _bulk(self, edges: Array, most: int) -> Floor | None:
        """The floor under the last gap that has a flat, unbroken run of eigenvalues below it."""
        values = self.values[: most + N_BULK]
        if len(values) <= N_BULK:
            return None
        runs, levels = sliding_window_view(values, N_BULK), _bulk_levels(values)
        is_flat = runs[:, 0] < np.minimum(FLAT * runs[:, -1], _FAR_FROM_WHITE * edges[: len(runs)])
        is_unbroken = runs[:, 0] < np.append(levels[1:], np.inf)
        is_gap = np.append(True, values[: len(runs) - 1] > levels[1:])
        if not len(counts := np.flatnonzero(is_flat & is_unbroken & is_gap)):
            return None
        count = int(counts[-1])
        if is_gap[count + 1 :].any():
            return None
        return Floor(count, float(max(levels[count], edges[count])))

    def may_rise(self, floor: Floor, before: Array) -> bool:
        """Whether another pass may lift the next eigenvalue over the floor, given its last step.

        Noise rises too, but as one bulk. A weak component draws away from that.
        """
        rest = self.values[floor.n_above :]
        if len(rest) <= N_BULK or len(before) <= floor.n_above:
            return False
        step = rest[0] - before[floor.n_above]
        is_apart = (rest[:-N_BULK] > _bulk_levels(rest, _BULK_MARGIN / 2)[1:])[:N_BULK].any()
        return bool(is_apart and rest[0] + _BULK_MARGIN * step > floor.level)

    def carried(self, earlier: "Spectrum", level: float) -> float:
        """An `earlier` floor, kept in proportion to the edge of white noise.

        An update's spare eigenvalues are too rough to show a bulk of their own.
        """
        edge = earlier.white_edges()[np.count_nonzero(earlier.values > level)] if level else 0
        if not edge:
            return 0.0
        levels = self.white_edges() * (level / edge)
        return float(levels[_n_above(self.values, levels)])


def white_edge(n: Array | int, p: Array) -> Array:
    """The most that the scatter matrix of n by p values of unit white noise reaches.

    That is the edge of the Marchenko-Pastur law, with Johnstone's (2001) scale for the margin.
    """
    roots = np.sqrt(n) + np.sqrt(p)
    edge: Array = roots * (roots + _TRACY_WIDOM * np.cbrt(1 / np.sqrt(n) + 1 / np.sqrt(p)))
    return edge


def _n_above(values: Array, levels: Array) -> int:
    """Up to the last that is over its level: many equal components raise the first ones' levels."""
    return int(np.flatnonzero(values > levels[: len(values)]).max(initial=-1)) + 1


def _bulk_levels(values: Array, margin: float = _BULK_MARGIN) -> Array:
    """For each run of eigenvalues, the most that a bulk with those at its top would reach.

    Whatever the noise, the jth eigenvalue of a bulk lies under its edge in proportion to j^(2/3).
    So a line through them gives the edge and its scale, as in Onatski (2010).
    """
    depths = (np.arange(N_BULK) + 0.75) ** (2 / 3)
    edges, slopes = np.linalg.pinv(np.column_stack([np.ones(N_BULK), -depths]))
    levels: Array = sliding_window_view(values, N_BULK) @ (edges + margin * slopes)
    return levels
