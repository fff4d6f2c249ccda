"""Threads that share a list of steps and one forest of groups."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from streampca.recognition.duplicates.near_pairs import NearPairs
from streampca.recognition.duplicates.union_find import UnionFind
from streampca.runtime.compute import Compute
from streampca.store import Snapshot

_SHARE = 8  # Steps that a thread takes at a time.


class Threads:
    """`limit` is a sum of squared differences, and `reach` is the same in the points' `unit`."""

    def __init__(self, snapshot: Snapshot, limit: float, unit: float, n_threads: int) -> None:
        self.compute = Compute(workers=n_threads)
        self.groups = UnionFind(snapshot.commit.n_rows)
        self._pairs = [
            NearPairs(snapshot, self.groups, limit, unit, n_threads) for _ in range(n_threads)
        ]
        self.reach = self._pairs[0].reach

    def share(self, step: Callable[[NearPairs, range], None], count: int) -> None:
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
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            finally:
                stopped.set()
