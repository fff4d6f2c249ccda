"""The order in which a store's images meet, so that only some of their points are held at once.

The images are cut into slabs along their first coordinate. A slab is compared with itself, and
with its halo: the images of earlier slabs that are within reach on that axis.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from streampca.arrays import Array
from streampca.recognition.duplicates.seed_pairs import RUN_ROWS, seed_pairs
from streampca.recognition.duplicates.threads import Threads
from streampca.recognition.duplicates.tree import Points, Tree
from streampca.recognition.duplicates.tree_join import join_trees
from streampca.runtime.budget import MB
from streampca.search import shards
from streampca.search.kdtree import Boxes
from streampca.search.points import PointMap
from streampca.store import Snapshot, vectors

_READ_ROWS = 1 << 15
_PIXEL_BYTES = 8 * MB
_NO_SLAB = np.iinfo(np.int32).max


@dataclass(frozen=True)
class SlabJoin:
    """Over the images from position `start` on."""

    snapshot: Snapshot
    start: int
    point_map: PointMap
    threads: Threads

    def run(self, n_held: int) -> Iterator[int]:
        """Join every near pair, holding at most `n_held` points. Yields counts of images done."""
        for slab, halo in self._slabs(n_held):
            self._compare(self._read(slab), _parts(halo, n_held - len(slab)))
            yield len(slab)

    def _slabs(self, n_held: int) -> Iterator[tuple[Array, Array]]:
        """The positions of each slab, and of its halo."""
        live = self.start + np.flatnonzero(
            self.snapshot.live(self.start, self.snapshot.commit.n_rows)
        )
        if len(live) <= n_held:
            yield live, live[:0]
            return
        line = self._line(live)
        numbers = np.full(len(line.margin), _NO_SLAB, np.int32)
        n_slabs = -(-len(live) // (n_held * 7 // 8))
        numbers[live[np.argsort(line.low[0, live])]] = np.arange(len(live)) * n_slabs // len(live)
        del live
        for number in range(n_slabs):
            slab = np.flatnonzero(numbers == number)
            reached = line[slab].grouped(len(slab)).bounds(line)[0] <= self.threads.reach
            yield slab, np.flatnonzero(reached & (numbers < number))

    def _line(self, live: Array) -> Boxes:
        """The box at each position, on the first axis alone."""
        along, margin = np.zeros((2, 1, self.snapshot.commit.n_rows), np.float32)

        def keep(places: slice, points: Array) -> None:
            boxes = Boxes.of_points(points)
            along[0, live[places]], margin[0, live[places]] = boxes.low[0], boxes.margin

        self._scan(live, keep)
        return Boxes(along, along, margin[0])

    def _compare(self, slab: Points, halo: list[Array]) -> None:
        runs = _parts(np.argsort(slab.points[:, 0]), RUN_ROWS)
        self.threads.share(partial(seed_pairs, slab, runs), len(runs))
        tree = Tree.of(slab, self.threads.groups)
        self._link(tree, tree)
        for part in halo:
            self._link(Tree.of(self._read(part), self.threads.groups), tree)

    def _link(self, ours: Tree, theirs: Tree) -> None:
        self.threads.share(partial(join_trees, ours, theirs), len(ours.places))

    def _read(self, positions: Array) -> Points:
        points = np.empty((len(positions), self.point_map.n_columns), np.float32)
        self._scan(positions, points.__setitem__)
        return Points(points, positions)

    def _scan(self, positions: Array, keep: Callable[[slice, Array], None]) -> None:
        """Give `keep` the points at increasing `positions` in pieces, each with its places."""

        def read(shard: shards.Shard) -> None:
            first, last = positions.searchsorted([shard.start, shard.stop])
            for codes in self._codes(shard, positions[first:last]) if first < last else ():
                keep(slice(first, first + len(codes)), self.point_map.of_codes(codes))
                first += len(codes)

        list(self.threads.compute.map(read, shards.cut(self.snapshot, _READ_ROWS)))

    def _codes(self, shard: shards.Shard, wanted: Array) -> Iterator[Array]:
        encoder, start = self.point_map.encoder, shard.start
        if not shard.coded:
            parts = _parts(wanted, max(1, _PIXEL_BYTES // vectors.form(self.snapshot).row_bytes))
            yield from encoder.encode(map(partial(vectors.take, self.snapshot), parts), len(wanted))
            return
        for codes in shards.shard_codes(self.snapshot, shard, encoder):
            first, last = wanted.searchsorted([start, start + len(codes)])
            yield codes.take(wanted[first:last] - start, axis=0)
            start += len(codes)


def _parts(items: Array, most: int) -> list[Array]:
    """As few as can be, of nearly equal lengths."""
    return np.array_split(items, -(-len(items) // most)) if len(items) else []
