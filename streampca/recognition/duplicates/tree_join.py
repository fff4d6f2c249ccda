"""Finding all near pairs between two trees, without looking at most pairs.

Boxes rule out leaves and then points, outlines rule out most other points, and the full bound
rules out pairs. A crowd is never compared with its own members, so any number of near-identical
frames costs linear time.
"""

from collections.abc import Iterator

import numpy as np

from streampca.arrays import Array
from streampca.recognition.duplicates.near_pairs import NearPairs
from streampca.recognition.duplicates.tree import LOOSE, Points, Tree
from streampca.recognition.duplicates.union_find import UnionFind
from streampca.search.kdtree import Boxes
from streampca.search.points import BASE, REST, weights
from streampca.search.top_k import true_cells

# Tiles stay in the processor's cache, which a power of two would use badly.
_TILE_ROWS = 384
_SCREEN_ROWS = 768
_LEAVES_AT_ONCE = 256


def join_trees(ours: Tree, theirs: Tree, pairs: NearPairs, numbers: range) -> None:
    """Offer `pairs` all that may be near between these leaves of `ours`, and `theirs`.

    The trees may be the same one. Then a leaf meets only itself and those before it.
    """
    some = slice(numbers.start, numbers.stop)
    reached = ours.boxes[some].bounds(theirs.boxes) <= pairs.reach
    for number, mask in zip(numbers, reached, strict=True):
        leaves = np.flatnonzero(mask[: number + 1] if ours is theirs else mask)[::-1]
        box = ours.boxes[number : number + 1]
        for places, crowd in _split(ours, number, pairs.groups):
            own, outlines = ours.source.pick(places), ours.outlines[places]
            for near in _strangers(theirs, leaves, box, crowd, pairs):
                passed = _screen(outlines, theirs.outlines, near, pairs.reach)
                _compare(pairs, own, crowd, theirs.source, passed)


def _split(tree: Tree, number: int, groups: UnionFind) -> list[tuple[Array, int]]:
    """A leaf's places with their crowd. If most have joined one group by now, they go apart."""
    places = tree.leaf(number)
    roots = groups.roots(tree.source.positions[places])
    middle = int(np.sort(roots)[len(roots) // 2])
    inside = roots == middle
    if 2 * inside.sum() <= len(places):
        return [(places, LOOSE)]
    return [(places[inside], middle)] + ([] if inside.all() else [(places[~inside], LOOSE)])


def _strangers(
    tree: Tree, leaves: Array, box: Boxes, crowd: int, pairs: NearPairs
) -> Iterator[Array]:
    """Batches of the places in `leaves` that are near `box`, and still outside `crowd`."""
    while len(leaves):
        if crowd != LOOSE:
            crowds = tree.crowds[leaves]
            leaves = leaves[(crowds == LOOSE) | pairs.groups.apart(crowds.clip(0), crowd)]
        places = tree.near(box, leaves[:_LEAVES_AT_ONCE], pairs.reach)
        yield _outside(crowd, tree.source, places, pairs.groups)
        leaves = leaves[_LEAVES_AT_ONCE:]


def _outside(crowd: int, source: Points, places: Array, groups: UnionFind) -> Array:
    return places if crowd == LOOSE else places[groups.apart(source.positions[places], crowd)]


def _screen(own: Array, outlines: Array, places: Array, reach: np.float32) -> Array:
    """The `places` of those `outlines` that may be near any of `own`."""
    factors = np.column_stack([weights(own[:, :-1]), own[:, :-1][:, BASE]])
    least = np.empty(len(places), np.float32)
    for first in range(0, len(places), _SCREEN_ROWS):
        some = slice(first, first + _SCREEN_ROWS)
        (factors @ outlines.take(places[some], axis=0).T).min(axis=0, out=least[some])
    return places[least <= reach]


def _compare(pairs: NearPairs, own: Points, crowd: int, source: Points, places: Array) -> None:
    own_weights, room = weights(own.points).T.copy(), pairs.reach - own.points[:, BASE]
    for first in range(0, len(places), _TILE_ROWS):
        tile = source.pick(
            _outside(crowd, source, places[first : first + _TILE_ROWS], pairs.groups)
        )
        bounds = tile.points @ own_weights
        rows, columns = true_cells(bounds <= room)
        if len(rows):
            passed = bounds[rows, columns] + own.points[columns, BASE]
            _sift(pairs, tile, own, rows, columns, passed)


def _sift(
    pairs: NearPairs, tile: Points, own: Points, rows: Array, columns: Array, bounds: Array
) -> None:
    """Deal with pairs that passed the bound. Of many, the likeliest may make the rest moot."""
    guesses = bounds + 2 * tile.points[:, REST][rows] * own.points[:, REST][columns]
    promising = True
    while True:
        theirs, ours = pairs.groups.roots(tile.positions), pairs.groups.roots(own.positions)
        apart = theirs[rows] != ours[columns]
        rows, columns, guesses = rows[apart], columns[apart], guesses[apart]
        likely = np.flatnonzero(guesses <= pairs.reach)
        if len(likely) < 4 * _TILE_ROWS or not promising:
            pairs.hold(tile.positions[rows], own.positions[columns])
            return
        likely = likely[np.argsort(guesses[likely])]
        later = np.maximum(theirs[rows[likely]], ours[columns[likely]])
        best = likely[np.unique(later, return_index=True)[1]]
        n_near = pairs.measure(tile.positions[rows[best]], own.positions[columns[best]])
        promising = 2 * n_near >= len(best)
