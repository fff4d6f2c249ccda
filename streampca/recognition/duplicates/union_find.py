"""Connected components over positions, joined many pairs at a time."""

import threading
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from streampca.arrays import Array


class UnionFind:
    """A thread-safe union-find forest. A group's root is its least member."""

    def __init__(self, n_items: int) -> None:
        self._parents: Array = np.arange(n_items, dtype=np.int32 if n_items < 2**31 else np.int64)
        self._lock = threading.RLock()

    def roots(self, items: Array) -> Array:
        with self._lock:
            roots: Array = self._parents.take(items)
            above = self._parents.take(roots)
            if (above != roots).any():
                while (above != roots).any():
                    # Halving the paths keeps a long chain from costing its length at every step.
                    higher = self._parents.take(above)
                    self._parents[roots] = higher
                    roots, above = higher, self._parents.take(higher)
                self._parents[items] = roots
            return roots

    def apart(self, left: Array, right: Array | int) -> Array:
        """Which items are not in the group of their counterpart, or of the one item `right`."""
        with self._lock:
            apart: Array = self.roots(left) != self.roots(np.atleast_1d(right))
        return apart

    def join(self, left: Array, right: Array) -> None:
        with self._lock:
            while len(left):
                left, right = self.roots(left), self.roots(right)
                apart = left != right
                left, right = np.minimum(left, right)[apart], np.maximum(left, right)[apart]
                # Of several writes to one root a single one stands; the others come round again.
                self._parents[right] = left

    def members(self) -> Iterator[Array]:
        """Each group of two or more, sorted."""
        items = np.flatnonzero(self._parents != np.arange(len(self._parents)))
        roots = self.roots(items)
        order = np.argsort(roots, kind="stable")
        items, roots = items[order], roots[order]
        edges = [*np.flatnonzero(np.diff(roots, prepend=-1)).tolist(), len(items)]
        return (np.concatenate([roots[a : a + 1], items[a:b]]) for a, b in pairwise(edges))
