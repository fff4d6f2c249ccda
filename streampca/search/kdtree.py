"""Points sorted into the leaves of a k-d tree, so that a query skips most leaves by their boxes."""

from dataclasses import dataclass

import numpy as np

from streampca.arrays import Array
from streampca.search.points import BASE, SLACK

N_AXES = 12
PADDING = -1
FAR = 1e37  # Over any real bound, and under that of padding.


@dataclass(frozen=True)
class Boxes:
    """Boxes in a few dimensions: the leading coordinates, and the length of all the others."""

    low: Array  # (n_axes, n)
    high: Array
    margin: Array  # (n,): how far a point's bound may lie under its squared distance.

    def __getitem__(self, which: Array | slice) -> "Boxes":
        low = self.low[:, which]
        return Boxes(low, low if self.high is self.low else self.high[:, which], self.margin[which])

    @classmethod
    def of_points(cls, points: Array) -> "Boxes":
        n_leading = min(N_AXES, points.shape[1] - 1) - 1
        tail = points[:, n_leading:BASE]
        corners = np.empty((n_leading + 1, len(points)), np.float32)
        corners[:-1] = points[:, :n_leading].T
        corners[-1] = np.sqrt(np.vecdot(tail, tail))
        squares = np.einsum("ij,ij->j", corners, corners)
        return cls(corners, corners, squares * (1 + SLACK / 4) - points[:, BASE])

    def grouped(self, size: int) -> "Boxes":
        """The box around each run of `size` boxes."""
        starts = np.arange(0, len(self.margin), size)
        return Boxes(
            np.minimum.reduceat(self.low, starts, axis=1),
            np.maximum.reduceat(self.high, starts, axis=1),
            np.maximum.reduceat(self.margin, starts),
        )

    def bounds(self, others: "Boxes") -> Array:
        """(n, n_others): no pair of points from two boxes has a lower bound than this."""
        bounds: Array = -self.margin[:, None] - others.margin
        for axis in range(len(self.low)):
            below = others.low[axis] - self.high[axis][:, None]
            gaps = np.maximum(below, self.low[axis][:, None] - others.high[axis], out=below)
            np.maximum(gaps, 0, out=gaps)
            bounds += np.square(gaps, out=gaps)
        return bounds


@dataclass(frozen=True)
class Leaves:
    """Leaves of equal size. The last is padded with points that are out of all reach."""

    points: Array  # (n_leaves, leaf_rows, n_columns)
    positions: Array  # (n_leaves, leaf_rows)
    boxes: Boxes | None = None  # None where all the points are in one leaf, unsorted.

    def sorted(self, leaf_rows: int) -> "Leaves":
        """The points in leaves of `leaf_rows`."""
        points, positions = self.points.reshape(self.positions.size, -1), self.positions.ravel()
        boxes = Boxes.of_points(points)
        order = np.arange(len(points))
        _sort(order, boxes.low, leaf_rows)
        box_of_leaves = boxes[order].grouped(leaf_rows)
        del boxes
        padded = np.pad(order, (0, -len(order) % leaf_rows))
        points, positions = points.take(padded, axis=0), positions[padded]
        points[len(order) :] = 0
        points[len(order) :, BASE] = 2 * FAR
        positions[len(order) :] = PADDING
        return Leaves(
            points.reshape(-1, leaf_rows, points.shape[1]),
            positions.reshape(-1, leaf_rows),
            box_of_leaves,
        )


def _sort(order: Array, corners: Array, leaf_rows: int) -> None:
    """Halve each run of leaves, in place, along the axis on which it varies most."""
    runs = [order]
    while runs:
        run = runs.pop()
        if len(run) > leaf_rows:
            sample = corners[:, run[:: max(1, len(run) // 128)]]
            middle = -(-len(run) // leaf_rows) // 2 * leaf_rows
            along = corners[sample.var(axis=1, dtype=np.float64).argmax()]
            run[:] = run[np.argpartition(along[run], middle)]
            runs += [run[:middle], run[middle:]]
