"""The order in which a store's images meet, so that only some of their points are held at once.

The images are cut into slabs along their first coordinate. A slab is compared with itself, and
with its halo: the images of earlier slabs that are within reach on that axis.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial

import numpy as np

from streampca.arrays import Array
from streampca.recognition.duplicates.near_pairs import NearPairs
from streampca.recognition.duplicates.seed_pairs import RUN_ROWS, seed_pairs
from streampca.recognition.duplicates.tree import Points, Tree
from streampca.recognition.duplicates.tree_join import join_trees
from streampca.recognition.duplicates.union_find import UnionFind
from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute
from streampca.search import shards
from streampca.search.kdtree import Boxes
from streampca.search.points import PointMap
from streampca.store import Snapshot, vectors
from streampca.store.codes import read_codes

_READ_ROWS = 1 << 15
_PIXEL_BYTES = 8 * MB
_NO_SLAB = np.iinfo(np.int32).max
_SHARE = 8  # Steps that a thread takes at a time.


class SlabJoin:
    """Over all the images, by threads that share one forest of `groups`.

    `limit` is a sum of squared differences.
    """

    def __init__(
        self, snapshot: Snapshot, point_map: PointMap, limit: float, n_threads: int
    ) -> None:
        self.snapshot, self.point_map = snapshot, point_map
        self.groups = UnionFind(snapshot.commit.n_rows)
        self._pairs = [
            NearPairs(snapshot, self.groups, limit, point_map.unit, n_threads)
            for _ in range(n_threads)
        ]

    def run(self, n_held: int) -> Iterator[int]:
        """Join every near pair, holding at most `n_held` points. Yields counts of images done."""
        for slab, halo in self._slabs(n_held):
            self._compare(self._read(slab), _parts(halo, n_held - len(slab)))
            yield len(slab)

    def _slabs(self, n_held: int) -> Iterator[tuple[Array, Array]]:
        """The positions of each slab, and of its halo."""
        live = np.flatnonzero(self.snapshot.live(0, self.snapshot.commit.n_rows))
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
            reached = line[slab].grouped(len(slab)).bounds(line)[0] <= self._pairs[0].reach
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
        self._share(partial(seed_pairs, slab, runs), len(runs))
        tree = Tree.of(slab, self.groups)
        self._link(tree, tree)
        for part in halo:
            self._link(Tree.of(self._read(part), self.groups), tree)

    def _link(self, ours: Tree, theirs: Tree) -> None:
        self._share(partial(join_trees, ours, theirs), len(ours.places))

    def _share(self, step: Callable[[NearPairs, range], None], count: int) -> None:
        """Do `step` for all of `range(count)`, and measure the pairs that it leaves held.

        Threads take shares as they come free: under `Compute.map`, all would wait while one
        reads pixels.
        """
        starts, stopped = iter(range(0, count, _SHARE)), threading.Event()

        def work(pairs: NearPairs) -> None:
            for start in starts:
                if stopped.is_set():
                    return
                step(pairs, range(start, min(start + _SHARE, count)))
            pairs.settle()

        with ThreadPoolExecutor(len(self._pairs)) as pool:
            try:
                futures = [pool.submit(work, pairs) for pairs in self._pairs]
                for future in as_completed(futures):
                    future.result()
            finally:
                stopped.set()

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

        list(Compute(workers=len(self._pairs)).map(read, shards.cut(self.snapshot, _READ_ROWS)))

    def _codes(self, shard: shards.Shard, wanted: Array) -> Iterator[Array]:
        encoder, start = self.point_map.encoder, shard.start
        if not shard.coded:
            parts = _parts(wanted, max(1, _PIXEL_BYTES // vectors.form(self.snapshot).row_bytes))
            yield from encoder.encode(map(partial(vectors.take, self.snapshot), parts), len(wanted))
            return
        for codes in read_codes(self.snapshot, shard.start, shard.stop):
            first, last = wanted.searchsorted([start, start + len(codes)])
            yield codes.take(wanted[first:last] - start, axis=0)
            start += len(codes)


def _parts(items: Array, most: int) -> list[Array]:
    """As few as can be, of nearly equal lengths."""
    return np.array_split(items, -(-len(items) // most)) if len(items) else []
