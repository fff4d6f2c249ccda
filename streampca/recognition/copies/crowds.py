"""Second proposals among pictures that signatures cannot tell apart, such as filled forms.

There an image is proposed with arbitrary others, and refused. The stored pixels are finer than a
signature, so two images that are each other's nearest by them get another chance.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations_with_replacement

import numpy as np

from streampca.arrays import Array
from streampca.recognition.copies.candidates import MOST_PAIRS
from streampca.recognition.copies.groups import Pair, connected
from streampca.recognition.copies.keepers import Facts
from streampca.recognition.copies.views import grey, resized
from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute
from streampca.store import Snapshot, pixels

ALIKE = 0.95  # Refused pairs that align so well make up a crowd.
_SIDE, _MOST_IMAGES = 64, 2048  # A larger crowd is searched in parts, which keeps the time linear.
_READ_VALUES = MB


def nearest_pairs(
    snapshot: Snapshot, local: Compute, refused: Sequence[Pair], facts: Mapping[int, Facts]
) -> Iterator[Pair]:
    """Each has the later position first."""
    for crowd in connected(snapshot.commit.n_rows, refused):
        if len(crowd) <= MOST_PAIRS + 1:  # They have all met.
            continue
        for part in np.array_split(np.sort(crowd), -(-len(crowd) // _MOST_IMAGES)):
            # Each decoder leaves a mark on the stored pixels that outweighs a few changed digits.
            kinds = np.array([os.path.splitext(facts[p].file)[1].lower() for p in part.tolist()])
            for one, other in mutual_nearest(_planes(snapshot, local, part), kinds):
                yield int(part[one]), int(part[other])


def mutual_nearest(rows: Array, kinds: Array) -> set[Pair]:
    """Rows that are each other's nearest among those of the other's kind. Centres them in place."""
    rows -= rows.mean(axis=0)
    distances, squares = rows @ rows.T, np.vecdot(rows, rows)
    distances *= -2
    distances += squares
    distances += squares[:, None]
    np.fill_diagonal(distances, np.inf)
    places = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
    pairs = set()
    for ours, theirs in combinations_with_replacement(places, 2):
        block = distances[np.ix_(ours, theirs)]
        nearest = block.argmin(axis=1)
        is_mutual = block.argmin(axis=0)[nearest] == np.arange(len(ours))
        both = zip(ours[is_mutual].tolist(), theirs[nearest[is_mutual]].tolist(), strict=True)
        pairs |= {(max(pair), min(pair)) for pair in both if pair[0] != pair[1]}
    return pairs


def _planes(snapshot: Snapshot, local: Compute, positions: Array) -> Array:
    recipe, n_images = snapshot.recipe, len(positions)
    step = max(1, _READ_VALUES // max(recipe.n_values, _SIDE**2))
    n_bytes = 4 * n_images * (_SIDE**2 + 3 * n_images) + 24 * step * recipe.n_values
    local.allow("Finding copies", lambda _: n_bytes)
    planes = np.empty((n_images, _SIDE, _SIDE), np.float32)
    for at in range(0, n_images, step):
        rows = pixels.take(snapshot, positions[at : at + step])
        planes[at : at + step] = resized(grey(rows, recipe), _SIDE, _SIDE)
    return planes.reshape(n_images, -1)
