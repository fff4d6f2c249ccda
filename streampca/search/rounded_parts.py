"""A store's vectors, rounded for screening: as they are read, or from a copy in the cache."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array, aligned
from streampca.pca.linalg import slabs
from streampca.pca.linalg.deferred import made
from streampca.search import shards
from streampca.search.rounding import Frame, Rounded
from streampca.search.shards import Shard
from streampca.store import Snapshot, vectors

_PART_ROWS = 1 << 15  # Offsets in a part are uint16.
_ROUNDED_VALUES = 1 << 17  # Rounded at once, so that its several passes stay in the cache.
_SAMPLE_ROWS = 128
_SPARSE_SHARE = 1 / 8  # With fewer of its rows live, gathering those beats streaming a part.


class Piece(NamedTuple):
    offsets: Array  # From the start of the part.
    rounded: Rounded


def copy_row_bytes(n_values: int) -> int:
    """The int8 values, four float32 and an offset."""
    return n_values + 18


class _Copy:
    """A part's place in the cache. Queries that come together wait for one of them to fill it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.held: Piece | None = None


@dataclass(frozen=True)
class Part:
    """A run of positions, which is one task's work."""

    snapshot: Snapshot
    frame: Frame
    start: int
    stop: int
    is_quantized: bool
    copy: _Copy | None = None

    @property
    def needs_reading(self) -> bool:
        return self.copy is None or self.copy.held is None

    def pieces(self, most_rows: int) -> Iterator[Piece]:
        """The live rows, in order."""
        if self.copy is None:
            yield from self._read(most_rows)
            return
        with self.copy.lock:
            offsets, rounded = self.copy.held = self.copy.held or self._copied()
        for run in slabs.runs(len(offsets), most_rows):
            yield Piece(offsets[run], rounded.cut(run))

    def _read(self, most_rows: int = _PART_ROWS) -> Iterator[Piece]:
        snapshot, height = self.snapshot, min(most_rows, _ROUNDED_VALUES // len(self.frame.origin))
        live = np.flatnonzero(snapshot.live(self.start, self.stop)) + self.start
        if len(live) < _SPARSE_SHARE * (self.stop - self.start):
            blocks = vectors.gathered(snapshot, live, check=True)
        else:
            blocks = vectors.live_stream(snapshot, self.start, self.stop)
        for positions, block in blocks:
            rows = made(block)
            for run in slabs.runs(len(rows), height):
                rounded = self.frame.rounded(rows[run], quantize=self.is_quantized)
                yield Piece(positions[run] - self.start, rounded)

    def _copied(self) -> Piece:
        n_rows, n_done = self.snapshot.n_live(self.start, self.stop), 0
        values = aligned((n_rows, len(self.frame.origin)), np.int8)
        offsets, factors = np.empty(n_rows, np.uint16), np.empty((4, n_rows), np.float32)
        for piece in self._read():
            run = slice(n_done, n_done := n_done + len(piece.offsets))
            offsets[run], (values[run], factors[:, run]) = piece
        return Piece(offsets, Rounded(values, factors))


def make_frame(snapshot: Snapshot, metric: str, shard: Shard) -> Frame:
    """From a sample of the shard, which must have a live image."""
    live = np.flatnonzero(snapshot.live(shard.start, shard.stop)) + shard.start
    sample = vectors.take(snapshot, live[:: -(-len(live) // _SAMPLE_ROWS)])
    return Frame.around(sample, metric, shards.compared_values(snapshot, metric))


def load_parts(
    snapshot: Snapshot, frame: Frame, held: Sequence[Shard], read: Sequence[Shard], quantize: bool
) -> list[Part]:
    """Those of `held` keep an int8 copy. Those of `read` are quantized only if asked."""
    cache, row_bytes = snapshot.store.cache, copy_row_bytes(len(frame.origin))
    keys = {run: ("int8", frame, run, shards.removed_digest(snapshot, run)) for run in _cut(held)}
    for key in keys.values():  # Now the newest entries, these are not evicted for the missing ones.
        cache.get(key)
    parts = []
    for run, key in keys.items():
        copy = cache.fetch(key, _Copy, snapshot.n_live(run.start, run.stop) * row_bytes)
        parts.append(Part(snapshot, frame, run.start, run.stop, True, copy))
    return parts + [Part(snapshot, frame, run.start, run.stop, quantize) for run in _cut(read)]


def _cut(whole: Sequence[Shard]) -> Iterator[Shard]:
    for shard in whole:
        for start in range(shard.start, shard.stop, _PART_ROWS):
            yield shard._replace(start=start, stop=min(start + _PART_ROWS, shard.stop))
