"""From pairs to groups that never chain: each member is compared with its keeper itself.

A pair only nominates. Within each connected set, the best image becomes a keeper and takes what
matches it, and then the best of the rest does. The first keeper meets the whole set. A later one
meets only the neighbours of its group, so the comparisons never outnumber the images and twice the
pairs together, even along the frames of a slow pan.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from streampca.recognition.duplicates.union_find import UnionFind

T = TypeVar("T")
Pair = tuple[int, int]
# Of the (keeper, other) pairs that it is given, those that match, with what was found.
Compare = Callable[[Sequence[Pair]], Mapping[Pair, T]]
Neighbors = Mapping[int, Sequence[int]]


def connected(n_images: int, pairs: Sequence[Pair]) -> Iterator[list[int]]:
    sets = UnionFind(n_images)
    sets.join(*np.array(pairs, np.int64).reshape(-1, 2).T)
    return (positions.tolist() for positions in sets.members())


class _Split(Generic[T]):
    """One connected set, in the order of preference, on its way to being groups."""

    def __init__(self, ranked: Sequence[int], neighbors: Neighbors) -> None:
        self._ranked, self._neighbors = ranked, neighbors
        self.groups: list[tuple[int, dict[int, T]]] = []

    def steps(self, matches: Mapping[Pair, T]) -> Iterator[list[Pair]]:
        """Yields the pairs that it needs next. Those that match must then be in `matches`."""
        free = dict.fromkeys(self._ranked)
        places = {image: place for place, image in enumerate(self._ranked)}
        for keeper in self._ranked:
            if keeper not in free:
                continue
            del free[keeper]
            met = set(self._neighbors[keeper] if places[keeper] else free)
            others, joined = sorted(image for image in met if image in free), []
            while others:
                if unknown := [(keeper, o) for o in others if (keeper, o) not in matches]:
                    yield unknown
                new = [other for other in others if (keeper, other) in matches]
                for other in new:
                    del free[other]
                joined += new
                near = {image for other in new for image in self._neighbors[other]}
                others = sorted(image for image in near if image in free and image not in met)
                met.update(others)
            if joined:
                joined.sort(key=places.__getitem__)
                self.groups.append((keeper, {other: matches[keeper, other] for other in joined}))


def split(
    sets: Iterable[Sequence[int]],
    neighbors: Neighbors,
    matches: dict[Pair, Any],
    compare: Compare[T],
) -> list[tuple[int, dict[int, T]]]:
    """Each keeper, with its members in order. `matches` holds the pairs that are known to match.

    All the sets advance together, so that `compare` gets many pairs at a time.
    """
    splits = [_Split[T](ranked, neighbors) for ranked in sets]
    running = [one.steps(matches) for one in splits]
    while running:
        asked = [(steps, pairs) for steps in running if (pairs := next(steps, None))]
        if running := [steps for steps, _ in asked]:
            matches.update(compare([pair for _, pairs in asked for pair in pairs]))
    return [group for one in splits for group in one.groups]
