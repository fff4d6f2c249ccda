"""Measuring pairs of stored images, and joining those that are near."""

import numpy as np

from streampca.arrays import Array
from streampca.recognition.groups import Groups
from streampca.search.best import distinct
from streampca.search.distances import paired, squared_differences
from streampca.store import pixels
from streampca.store.snapshot import Snapshot

_HELD_PAIRS = 1 << 19


class NearPairs:
    """`limit` is a sum of squared differences. At most `block_rows` images are held at once."""

    def __init__(self, snapshot: Snapshot, limit: float, block_rows: int) -> None:
        self.groups = Groups(snapshot.commit.n_rows)
        self._snapshot, self._limit, self._block_rows = snapshot, limit, block_rows
        self._places = np.empty(snapshot.commit.n_rows, np.int32)  # Among the rows being held.
        self._held: list[Array] = []
        self._n_held = 0

    def hold(self, left: Array, right: Array) -> None:
        """Measure these positions by the next `settle`, along with many others."""
        self._held.append(np.stack([left, right]))
        self._n_held += len(left)
        if self._n_held > _HELD_PAIRS:
            self.settle()

    def settle(self) -> None:
        if self._held:
            pairs = np.concatenate(self._held, axis=1)
            self._held, self._n_held = [], 0
            self.measure(*pairs)

    def measure(self, left: Array, right: Array) -> int:
        """Join the pairs that are near and not yet in one group, and count them."""
        apart = self.groups.roots(left) != self.groups.roots(right)
        left, right = left[apart], right[apart]
        wanted = distinct(np.concatenate([left, right]))
        if len(wanted) > self._block_rows:
            half = len(left) // 2
            return self.measure(left[:half], right[:half]) + self.measure(left[half:], right[half:])
        self._places[wanted] = np.arange(len(wanted))
        rows = pixels.take(self._snapshot, wanted)
        distances = paired(squared_differences, rows, self._places[left], rows, self._places[right])
        near = distances <= self._limit
        self.groups.join(left[near], right[near])
        return int(near.sum())
