"""The nearest keys to each of many probes, gathered from blocked products."""

from collections.abc import Iterator

import numpy as np

from streampca.arrays import Array

N_NEAREST = 16
TILE_ROWS = 128
_LEAST_SCORE = 0.45  # Keys that correlate less are no neighbours.


class Nearest:
    """Each probe's best (n, N_NEAREST) `rows`, in no order. Unused places hold -1."""

    ROW_BYTES = N_NEAREST * (4 + 1 + 4) + 4

    def __init__(self, n_probes: int) -> None:
        self.rows = np.full((n_probes, N_NEAREST), -1, np.int32)
        self.turns = np.zeros(self.rows.shape, np.uint8)  # They make the row look like the probe.
        self._scores = np.full(self.rows.shape, _LEAST_SCORE, np.float32)
        # What a score must beat. Floors only rise, so threads may prune by outdated ones.
        self.floors = np.full(n_probes, _LEAST_SCORE, np.float32)

    def offer(self, probes: Array, rows: Array, turns: Array, scores: Array) -> None:
        """At most one for each probe. The same pair may have been offered before."""
        is_same = (self.rows[probes] == rows[:, None]) & (self.turns[probes] == turns[:, None])
        better = (scores > self.floors[probes]) & ~is_same.any(axis=1)
        probes = probes[better]
        places = probes, self._scores[probes].argmin(axis=1)
        self.rows[places], self.turns[places] = rows[better], turns[better]
        self._scores[places] = scores[better]
        self.floors[probes] = self._scores[probes].min(axis=1)


def best_products(
    own: Array, theirs: Array, floors: Array, stops: Array | None
) -> Iterator[tuple[Array, Array, Array]]:
    """For each rank: the places in `own`, those in `theirs`, and their products above `floors`.

    Each of `own` meets only the places before its stop; `stops` do not fall.
    """
    places = np.zeros((N_NEAREST, len(own)), np.intp)
    scores = np.zeros(places.shape, np.float32)
    for at in range(0, len(own), TILE_ROWS):
        tile = slice(at, at + TILE_ROWS)
        if stops is None:
            products = own[tile] @ theirs.T
        else:
            ends = stops[tile]
            products = own[tile] @ theirs[: ends[-1] + 1].T
            products[:, ends[0] :] *= np.arange(ends[0], products.shape[1]) < ends[:, None]
        active = np.arange(at, at + len(products))
        for rank in range(N_NEAREST):
            best, each = products.argmax(axis=1), np.arange(len(products))
            places[rank, active], scores[rank, active] = best, products[each, best]
            products[each, best] = 0
            above = scores[rank, active] > floors[active]
            if 2 * np.count_nonzero(above) < len(active):
                products, active = products[above], active[above]
            if not len(active):
                break
    for rank in range(N_NEAREST):
        if len(found := np.flatnonzero(scores[rank] > floors)):
            yield found, places[rank, found], scores[rank, found]
