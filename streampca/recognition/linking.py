"""Finding all pairs of points within a distance of each other, without looking at most pairs.

Boxes rule out pairs of leaves, and the lower bound rules out pairs of images. Images that are in
one group already are never compared, so a crowd of near-identical frames costs linear time.
"""

from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.recognition.near_pairs import NearPairs
from streampca.search.best import true_cells
from streampca.search.leaves import PADDING, Boxes, Leaves
from streampca.search.points import BASE, REST, SLACK, weights

LEAF_ROWS = 256
_TILE_ROWS = 512
_LEAVES_AT_ONCE = 128


class Part(NamedTuple):
    """Leaves, with each point's own box. In a crowd, each leaf's images are all in one group."""

    points: Array
    positions: Array
    boxes: Boxes
    corners: Boxes  # Shaped (n_axes, n_leaves, LEAF_ROWS).
    is_crowd: bool


class _Points(NamedTuple):
    points: Array
    positions: Array


class Linker:
    """`limit` is the greatest squared distance between two near images, in the points' units."""

    def __init__(self, pairs: NearPairs, limit: float) -> None:
        self._pairs, self._groups = pairs, pairs.groups
        self._limit = np.float32(min(limit * (1 + 1e-6), 1e36))

    def chain(self, leaves: Leaves) -> None:
        """Try each image's likeliest partner nearby. That alone joins most of any crowd."""
        earlier = np.tri(LEAF_ROWS, 2 * LEAF_ROWS, LEAF_ROWS - 1, bool)
        barred = np.where(earlier, np.float32(0), np.float32(np.inf))
        before = None
        for points, positions in zip(leaves.points, leaves.positions, strict=True):
            # Images with little residual are nearest to everything, so they come first.
            order = np.argsort(np.where(positions == PADDING, np.inf, points[:, REST]))
            own = _Points(points[order], positions[order])
            both = _Points(*map(np.concatenate, zip(before or own, own, strict=True)))
            guessing = weights(own.points)
            guessing[:, REST] = 0
            first = 0 if before else LEAF_ROWS
            partners = first + (guessing @ both.points[first:].T + barred[:, first:]).argmin(1)
            bounds = np.vecdot(weights(own.points), both.points[partners]) + own.points[:, BASE]
            near = (bounds <= self._limit) & (own.positions != PADDING)
            self._offer(_pick(own, near), _pick(both, partners[near]), bounds[near])
            before = own
        self._pairs.settle()

    def split(self, leaves: Leaves) -> list[Part]:
        """The crowds, and apart from them the loose images in leaves of their own."""
        real = leaves.positions != PADDING
        roots = np.where(real, self._groups.roots(leaves.positions * real), PADDING)
        crowded = real & (roots == np.sort(roots, axis=1)[:, LEAF_ROWS // 2, None])
        crowded[crowded.sum(axis=1) < LEAF_ROWS // 4] = False
        loose = real & ~crowded
        parts = []
        if crowded.any():
            parts.append(_part(leaves, np.where(crowded, leaves.positions, PADDING), True))
        if loose.any():
            apart = leaves.sorted(LEAF_ROWS, np.flatnonzero(loose))
            parts.append(_part(apart, apart.positions, False))
        return parts

    def link(self, ours: Part, theirs: Part) -> None:
        """Join every near pair with one image in each part. They may be the same part."""
        members = theirs.positions.max(axis=1)
        for leaf in np.flatnonzero(ours.positions.max(axis=1) != PADDING).tolist():
            real = ours.positions[leaf] != PADDING
            own = _Points(ours.points[leaf][real], ours.positions[leaf][real])
            box = Boxes.of_points(own.points).grouped(LEAF_ROWS)
            stop = leaf + 1 if ours is theirs else len(members)
            bounds = box.bounds(theirs.boxes[:stop])[0]
            near = np.flatnonzero((bounds <= self._limit) & (members[:stop] != PADDING))[::-1]
            count = 1 if ours.is_crowd and theirs.is_crowd else _LEAVES_AT_ONCE
            while len(near):
                if ours.is_crowd and theirs.is_crowd:
                    root = self._groups.roots(own.positions[:1])
                    near = near[self._groups.roots(members[near]) != root]
                self._compare(own, box, theirs, near[:count], ours.is_crowd)
                near, count = near[count:], min(4 * count, _LEAVES_AT_ONCE)
        self._pairs.settle()

    def _compare(self, own: _Points, box: Boxes, theirs: Part, near: Array, is_crowd: bool) -> None:
        if not len(near):
            return
        corners = theirs.corners.low[:, near].reshape(len(box.low), -1)
        margins = theirs.corners.margin[near].ravel()
        bounds = box.bounds(Boxes(corners, corners, margins))[0]
        positions = theirs.positions[near].ravel()
        cells = np.flatnonzero((bounds <= self._limit) & (positions != PADDING))
        if is_crowd:
            root = self._groups.roots(own.positions[:1])
            cells = cells[self._groups.roots(positions[cells]) != root]
        cells = cells[_any_near(own.points, corners[:, cells], margins[cells], self._limit)]
        flat = theirs.points.reshape(-1, own.points.shape[1])
        places = near[cells // LEAF_ROWS] * LEAF_ROWS + cells % LEAF_ROWS
        own_weights, room = weights(own.points).T, self._limit - own.points[:, BASE]
        for first in range(0, len(cells), _TILE_ROWS):
            some = slice(first, first + _TILE_ROWS)
            tile = _Points(flat.take(places[some], axis=0), positions[cells[some]])
            bounds = tile.points @ own_weights
            rows, columns = true_cells(bounds <= room)
            if len(rows):
                passed = bounds[rows, columns] + own.points[columns, BASE]
                self._sift(tile, own, rows, columns, passed)

    def _sift(
        self, tile: _Points, own: _Points, rows: Array, columns: Array, bounds: Array
    ) -> None:
        """Deal with pairs that passed the bound. Of many, the likeliest may make the rest moot."""
        guesses = bounds + 2 * tile.points[:, REST][rows] * own.points[:, REST][columns]
        promising = True
        while True:
            theirs, ours = self._groups.roots(tile.positions), self._groups.roots(own.positions)
            apart = theirs[rows] != ours[columns]
            rows, columns, guesses = rows[apart], columns[apart], guesses[apart]
            likely = np.flatnonzero(guesses <= self._limit)
            if len(likely) < 4 * _TILE_ROWS or not promising:
                self._pairs.hold(tile.positions[rows], own.positions[columns])
                return
            likely = likely[np.argsort(guesses[likely])]
            later = np.maximum(theirs[rows[likely]], ours[columns[likely]])
            best = likely[np.unique(later, return_index=True)[1]]
            n_near = self._pairs.measure(tile.positions[rows[best]], own.positions[columns[best]])
            promising = 2 * n_near >= len(best)

    def _offer(self, left: _Points, right: _Points, bounds: Array) -> None:
        """Join pairs that are near even if their residuals point opposite ways; hold the others."""
        lengths = left.points[:, BASE] + right.points[:, BASE]
        upper = bounds + 4 * left.points[:, REST] * right.points[:, REST] + 4 * SLACK * lengths
        sure = (
            (upper < self._limit * 0.999) & (left.points[:, BASE] > 0) & (right.points[:, BASE] > 0)
        )
        self._groups.join(left.positions[sure], right.positions[sure])
        self._pairs.hold(left.positions[~sure], right.positions[~sure])


def _any_near(points: Array, corners: Array, margins: Array, limit: np.float32) -> Array:
    """Which of `corners` may be near any of `points`, judging by the boxes' few axes alone."""
    own = Boxes.of_points(points)
    squares = np.vecdot(own.low.T, own.low.T)
    factors = np.vstack([-2 * own.low, squares - own.margin]).T
    others = np.vstack([corners, np.ones_like(margins)])
    least = np.empty_like(margins)
    for first in range(0, len(least), _TILE_ROWS):
        some = slice(first, first + _TILE_ROWS)
        (factors @ others[:, some]).min(axis=0, out=least[some])
    near: Array = least + np.einsum("ij,ij->j", corners, corners) - margins <= limit
    return near


def _pick(source: _Points, which: Array) -> _Points:
    return _Points(source.points[which], source.positions[which])


def _part(leaves: Leaves, positions: Array, is_crowd: bool) -> Part:
    assert leaves.boxes is not None
    flat = Boxes.of_points(leaves.points.reshape(-1, leaves.points.shape[2]))
    corners = flat.low.reshape(-1, *positions.shape)
    own = Boxes(corners, corners, flat.margin.reshape(positions.shape))
    return Part(leaves.points, positions, leaves.boxes, own, is_crowd)
