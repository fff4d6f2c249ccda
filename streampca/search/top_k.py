"""The nearest images found so far, for each of a batch of queries."""

from typing import NamedTuple

import numpy as np

from streampca.arrays import Array

NOWHERE = np.iinfo(np.int64).max


class Found(NamedTuple):
    """Pairs of a query's number and a stored image's position, with their true distances."""

    queries: Array
    positions: Array
    distances: Array


class TopK:
    """`positions` and `distances` are (n_queries, n), nearest first, ties to the earlier image.

    Images beyond `limit` are not taken, and places that none has filled are at NOWHERE.
    """

    def __init__(self, n_queries: int, n: int, limit: float = np.inf) -> None:
        self.n = n
        self.positions = np.full((n_queries, n), NOWHERE)
        self.distances = np.full((n_queries, n), limit, np.float64)

    @property
    def limits(self) -> Array:
        """No image farther than this can be among a query's nearest. Limits only ever fall."""
        return self.distances[:, -1].copy()

    def add(self, found: Found) -> None:
        """Take in pairs, which may have been seen before."""
        near = found.distances <= self.distances[found.queries, -1]
        if not near.any():
            return
        touched = distinct(found.queries[near])
        queries = np.concatenate([found.queries[near], touched.repeat(self.n)])
        positions = np.concatenate([found.positions[near], self.positions[touched].ravel()])
        distances = np.concatenate([found.distances[near], self.distances[touched].ravel()])
        order = np.lexsort((positions, distances, queries))
        queries, positions = queries[order], positions[order]
        fresh = positions == NOWHERE
        fresh[0] = True
        fresh[1:] |= (positions[1:] != positions[:-1]) | (queries[1:] != queries[:-1])
        kept = np.searchsorted(queries[fresh], touched)[:, None] + np.arange(self.n)
        self.positions[touched] = positions[fresh][kept]
        self.distances[touched] = distances[order][fresh][kept]

    def found(self) -> Found:
        queries, ranks = np.nonzero(self.positions != NOWHERE)
        return Found(queries, self.positions[queries, ranks], self.distances[queries, ranks])


def distinct(values: Array) -> Array:
    """Sorted, without repeats. `np.unique` is slower on integers, and imports `numpy.ma`."""
    values = np.sort(values)
    first = np.ones(len(values), bool)
    first[1:] = values[1:] != values[:-1]
    unique: Array = values[first]
    return unique


def true_cells(mask: Array) -> tuple[Array, Array]:
    """`np.nonzero` of a matrix, several times faster where few cells are true."""
    rows, columns = np.divmod(np.flatnonzero(mask), mask.shape[1])
    return rows, columns
