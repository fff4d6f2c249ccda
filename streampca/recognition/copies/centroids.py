"""Centroids of keys, for which a picture and its turns are the same point."""

import numpy as np

from streampca.arrays import Array
from streampca.recognition.copies.likeness import KEY_SIDE, keys, turned_each, turns_between, unit
from streampca.recognition.copies.nearest import TILE_ROWS
from streampca.recognition.copies.views import N_TURNS
from streampca.runtime.compute import Compute

_SAMPLE_ROWS = 16  # For each centroid, to place it.
_N_ROUNDS = 2


class Centroids:
    def __init__(self, means: Array) -> None:
        self.count = len(means)
        squares = means.reshape(-1, KEY_SIDE, KEY_SIDE)
        # A key's product with a mean turned back is that of the turned key with the mean.
        inverses = turns_between(np.arange(N_TURNS), np.zeros(N_TURNS, np.uint8))
        stack = [turned_each(squares, np.full(self.count, turn)) for turn in inverses]
        self._columns = np.reshape(stack, (-1, KEY_SIDE**2)).T.copy()

    @classmethod
    def fit(cls, signatures: Array, rows: Array, count: int, compute: Compute) -> "Centroids":
        """Spherical k-means on a sample of those rows, each under its best turn."""
        sample = np.random.default_rng(0).permutation(rows)[: count * _SAMPLE_ROWS]
        means = keys(signatures, sample[:count])
        for _ in range(_N_ROUNDS):
            numbers, turns = cls(means).nearest(signatures, sample, 1, compute)
            np.add.at(means, numbers[:, 0], keys(signatures, sample, turns[:, 0]))
            unit(means)
        return cls(means)

    def nearest(
        self, signatures: Array, rows: Array, count: int, compute: Compute
    ) -> tuple[Array, Array]:
        """(len(rows), count) twice: the numbers of centroids, and the turns that face them."""
        numbers, turns = (np.empty((len(rows), count), dtype) for dtype in (np.uint16, np.uint8))

        def place(at: int) -> None:
            tile = slice(at, at + TILE_ROWS)
            products = keys(signatures, rows[tile]) @ self._columns
            products = products.reshape(-1, N_TURNS, self.count)
            numbers[tile] = best = np.argpartition(products.max(axis=1), -count)[:, -count:]
            turns[tile] = products[np.arange(len(best))[:, None], :, best].argmax(axis=2)

        list(compute.map(place, range(0, len(rows), TILE_ROWS)))
        return numbers, turns
