"""Images' points in the leaves of a k-d tree, where each crowd, or large group, has its own."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.recognition.duplicates.union_find import UnionFind
from streampca.search.kdtree import Boxes, Leaves
from streampca.search.points import BASE, REST

LEAF_ROWS = 256
LOOSE = -1
# The tree splits on so many components, and on the length of all the others. With more, each axis
# would be split too few times to rule anything out.
_N_LEADING = 3
_N_OUTLINE = 21  # Components that rule out four in five of the points that a box lets by.
_CROWD_ROWS = 4 * LEAF_ROWS


class Points(NamedTuple):
    points: Array  # (n, n_columns)
    positions: Array  # (n,)

    def pick(self, which: Array) -> "Points":
        return Points(self.points.take(which, axis=0), self.positions[which])


@dataclass(frozen=True)
class Tree:
    """Leaves are rows of `places` in `source`. A short one is filled up with its last point."""

    source: Points
    places: Array  # (n_leaves, LEAF_ROWS)
    sizes: Array  # (n_leaves,)
    crowds: Array  # (n_leaves,): a member of the group that holds the whole leaf, or LOOSE.
    boxes: Boxes  # Of the leaves.
    corners: Boxes  # Of the points, shaped (n_axes, n_leaves, LEAF_ROWS).
    outlines: Array  # The points in fewer components, and a column of ones.

    @classmethod
    def of(cls, source: Points, groups: UnionFind) -> "Tree":
        """Loose leaves come first."""
        outlines = _shortened(source.points, _N_OUTLINE, 1)
        short = _shortened(outlines[:, :-1], _N_LEADING)
        roots = groups.roots(source.positions)
        crowds = np.where(np.bincount(roots)[roots] >= _CROWD_ROWS, roots, LOOSE)
        order = np.argsort(crowds, kind="stable")
        runs = np.split(order, np.flatnonzero(np.diff(crowds[order])) + 1)
        places = np.concatenate([run[_sorted(short[run])] for run in runs])
        sizes = 1 + np.count_nonzero(places != places[:, -1:], axis=1)
        flat = Boxes.of_points(short.take(places.ravel(), axis=0))
        low = flat.low.reshape(-1, *places.shape)
        corners = Boxes(low, low, flat.margin.reshape(places.shape))
        boxes = flat.grouped(LEAF_ROWS)
        return cls(source, places, sizes, crowds[places[:, 0]], boxes, corners, outlines)

    def leaf(self, number: int) -> Array:
        return self.places[number, : self.sizes[number]]

    def near(self, box: Boxes, leaves: Array, limit: np.float32) -> Array:
        """The places of the points of `leaves` that may be within `limit` of one box."""
        low = self.corners.low.take(leaves, axis=1).reshape(len(box.low), -1)
        bounds = box.bounds(Boxes(low, low, self.corners.margin[leaves].ravel()))
        real = np.arange(LEAF_ROWS) < self.sizes[leaves, None]
        places: Array = self.places[leaves][(bounds.reshape(real.shape) <= limit) & real]
        return places


def _shortened(points: Array, k: int, n_ones: int = 0) -> Array:
    """The same images' points in a basis of only the first `k` components."""
    k = min(k, points.shape[1] + REST)
    tail, ones = points[:, k:BASE], np.ones((len(points), n_ones), np.float32)
    return np.column_stack([points[:, :k], np.sqrt(np.vecdot(tail, tail)), points[:, BASE], ones])


def _sorted(points: Array) -> Array:
    """(n_leaves, LEAF_ROWS): places among `points`."""
    n_points = len(points)
    leaves = Leaves(points[None], np.arange(n_points)[None]).sorted(LEAF_ROWS).positions
    leaves.flat[n_points:] = leaves.flat[n_points - 1]
    return leaves
