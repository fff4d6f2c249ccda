"""Measuring pairs of stored images, and joining those that are near."""

import numpy as np

from streampca.arrays import Array
from streampca.recognition.duplicates.union_find import UnionFind
from streampca.runtime.budget import MB
from streampca.search.metrics import paired, squared_differences
from streampca.search.top_k import distinct
from streampca.store import Snapshot, vectors

# These are divided among the threads.
_HELD_PAIRS = 1 << 19
_BLOCK_BYTES = 64 * MB
_SAMPLE_STEP = 17


class NearPairs:
    """For one of `n_threads`, which share `groups`.

    `limit` is a sum of squared differences, and `reach` is the same in the points' `unit`.
    """

    def __init__(
        self, snapshot: Snapshot, groups: UnionFind, limit: float, unit: float, n_threads: int
    ) -> None:
        self.groups = groups
        self.reach = np.float32(min(limit / unit * (1 + 1e-6), 1e36))
        self._snapshot, self._limit = snapshot, limit
        self._block_rows = max(2, _BLOCK_BYTES // n_threads // vectors.form(snapshot).row_bytes)
        self._most_held = _HELD_PAIRS // n_threads
        self._places = np.empty(snapshot.commit.n_rows, np.int32)  # Among the rows being held.
        self._held: list[Array] = []
        self._n_held = 0

    def hold(self, left: Array, right: Array) -> None:
        """Measure these positions by the next `settle`, along with many others."""
        self._held.append(np.stack([left, right]))
        self._n_held += len(left)
        if self._n_held > self._most_held:
            self.settle()

    def settle(self) -> None:
        """Pairs stay in the order of the tree, in which neighbours have images in common."""
        if self._held:
            pairs = np.concatenate(self._held, axis=1)
            self._held, self._n_held = [], 0
            self.measure(*pairs)

    def measure(self, left: Array, right: Array) -> int:
        """Join the pairs that are near and not yet in one group, and count those found."""
        apart = self.groups.apart(left, right)
        left, right = left[apart], right[apart]
        wanted = distinct(np.concatenate([left, right]))
        if len(wanted) > self._block_rows:
            half = len(left) // 2
            return self.measure(left[:half], right[:half]) + self.measure(left[half:], right[half:])
        self._places[wanted] = np.arange(len(wanted))
        rows = vectors.take(self._snapshot, wanted)
        # In a crowd, a sample of the pairs joins nearly all the images, and makes the rest moot.
        n_near = self._join(rows, left[::_SAMPLE_STEP], right[::_SAMPLE_STEP])
        rest = self.groups.apart(left, right)
        rest[::_SAMPLE_STEP] = False
        return n_near + self._join(rows, left[rest], right[rest])

    def _join(self, rows: Array, left: Array, right: Array) -> int:
        distances = paired(squared_differences, rows, self._places[left], rows, self._places[right])
        near = distances <= self._limit
        self.groups.join(left[near], right[near])
        return int(near.sum())
