"""Every point's nearest others, from a forest of random projection trees.

Each tree halves the points until its leaves are small, and all pairs within a leaf are compared. So
the time is about linear in the points. Where one leaf holds them all, the answer is exact.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import slabs
from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute

TASK_BYTES = 24 * MB
_LEAF_ROWS = 2048
_N_TREES = 4
_BLOCK_ROWS = 256
_SPLIT_SAMPLE = 64
_NONE = np.iinfo(np.int64).max


def nearest(points: Array, n: int, compute: Compute) -> Array:
    """(len(points), n) row numbers, nearest first. There must be more than `n` float32 points."""
    # A key is a distance's bits above a row number, so one sort orders both and shows repeats.
    keys, rng = np.full((len(points), n), _NONE), np.random.default_rng(0)
    n_trees = _N_TREES if len(points) > _LEAF_ROWS else 1
    with compute.progress("Comparing", n_trees * len(points)) as advance:
        for _ in range(n_trees):
            for n_done in compute.map(partial(_search, points, keys), list(_leaves(points, rng))):
                advance(n_done)
    keys &= 0xFFFFFFFF
    return keys


def _leaves(points: Array, rng: np.random.Generator) -> Iterator[Array]:
    nodes = [np.arange(len(points))]
    while nodes:
        if len(rows := nodes.pop()) <= _LEAF_ROWS:
            yield rows
            continue
        # A random combination of centred points leans towards the directions of most variance, and
        # a cut across those parts few neighbours.
        sample = points[rng.choice(rows, _SPLIT_SAMPLE)].astype(np.float64)
        sample -= sample.mean(axis=0)
        direction = rng.standard_normal(_SPLIT_SAMPLE) @ sample
        direction = (direction / (np.abs(direction).max() or 1)).astype(np.float32)
        along = [points[rows[run]] @ direction for run in slabs.runs(len(rows), _LEAF_ROWS)]
        middle = int(len(rows) * rng.uniform(0.4, 0.6))  # So that the trees differ on a line too.
        nodes += np.split(rows[np.argpartition(np.concatenate(along), middle)], [middle])


def _search(points: Array, keys: Array, rows: Array) -> int:
    """Merge the neighbours within one leaf into `keys`. No two leaves of a tree share a row."""
    leaf, n = points[rows], keys.shape[1]
    leaf -= np.partition(leaf, len(leaf) // 2, axis=0)[len(leaf) // 2]  # Or the products cancel.
    lengths, doubled = np.vecdot(leaf, leaf), -2 * leaf.T
    for run in slabs.runs(len(rows), _BLOCK_ROWS):
        squares = leaf[run] @ doubled
        squares += lengths
        np.fill_diagonal(squares[:, run], np.inf)
        found = rows[np.argpartition(squares, n - 1, axis=1)[:, :n]]
        # Measured again from the differences, so that a pair has the same key in every tree.
        differences = points[found] - points[rows[run], None]
        bits = np.square(differences, out=differences).sum(axis=2).view(np.int32).astype(np.int64)
        both = np.sort(np.hstack([keys[rows[run]], bits << 32 | found]), axis=1)
        both[:, 1:][both[:, 1:] == both[:, :-1]] = _NONE
        keys[rows[run]] = np.sort(both, axis=1)[:, :n]
    return len(rows)
