"""Reading stored pixels as (n, D) rows: in sequence for passes, and by position for matches."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from streampca.arrays import Array
from streampca.errors import DamagedError
from streampca.store import links
from streampca.store.chunks import CHUNK_BYTES, ArrayRef, read_chunks
from streampca.store.gather import read_rows
from streampca.store.snapshot import Snapshot

REMOTE_BATCH_BYTES = 16 << 20
# While reads are this fast they come from memory, and a thread to make them would only cost.
_CACHED_BYTES_PER_S, _CACHED_GRACE_S = 2e9, 0.02

Piece = tuple[ArrayRef, int, slice]  # Some rows of one chunk.


def stream(snapshot: Snapshot, start: int, stop: int) -> Iterator[tuple[int, Array]]:
    """(first position, rows) for all of `start` to `stop`, removed images included.

    Every byte is checked. Rows are read-only. Slow chunks are fetched ahead of their use.
    """
    while start < stop:
        try:
            for rows in _pieces(snapshot, start, stop):
                yield start, rows.reshape(len(rows), -1)
                start += len(rows)
            return
        except DamagedError:
            newer = _after_joining(snapshot, start, stop)
            if newer is None:
                raise
            snapshot = newer


def _pieces(snapshot: Snapshot, start: int, stop: int) -> Iterator[Array]:
    wanted: list[Piece] = []
    for segment in snapshot.overlapping(start, stop):
        low, high = max(start, segment.start), min(stop, segment.stop)
        if (ref := segment.images) is None:
            yield from fetch_ahead(snapshot, wanted)
            wanted = []
            step = max(1, CHUNK_BYTES // snapshot.recipe.row_bytes)
            for first in range(low, high, step):
                rows = np.arange(first, min(first + step, high)) - segment.start
                yield links.read(snapshot, segment, rows)
            continue
        wanted += pieces_of(ref, low - segment.start, high - segment.start)
    yield from fetch_ahead(snapshot, wanted)


def pieces_of(ref: ArrayRef, low: int, high: int) -> list[Piece]:
    """Where rows `low` to `high` of an array are."""
    size = ref.chunk_rows
    return [
        (ref, chunk, slice(max(low - chunk * size, 0), high - chunk * size))
        for chunk in range(low // size, -(-high // size))
    ]


def fetch_ahead(snapshot: Snapshot, wanted: Sequence[Piece]) -> Iterator[Array]:
    """The rows of each piece, read while the caller works on those before if reads are slow."""
    storage = snapshot.store.storage

    def fetch(batch: Sequence[Piece]) -> list[Array]:
        chunks = read_chunks(storage, [one[:2] for one in batch])
        return [rows[one[2]] for rows, one in zip(chunks, batch, strict=True)]

    n_done, spare_s = 0, _CACHED_GRACE_S
    while not storage.remote and n_done < len(wanted) and spare_s > 0:
        began_s = time.perf_counter()
        (rows,) = fetch([wanted[n_done]])
        spare_s += rows.nbytes / _CACHED_BYTES_PER_S - (time.perf_counter() - began_s)
        n_done, spare_s = n_done + 1, min(spare_s, _CACHED_GRACE_S)
        yield rows
    wanted = wanted[n_done:]
    largest = max((ref.chunk_rows * ref.row_bytes for ref, _, _ in wanted), default=1)
    size = max(1, REMOTE_BATCH_BYTES // largest) if storage.remote else 1
    if len(wanted) <= size:
        yield from fetch(wanted)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(fetch, wanted[:size])
        for first in range(size, len(wanted) + size, size):
            ready = coming.result()
            coming = pool.submit(fetch, wanted[first : first + size])
            yield from ready


def live_stream(snapshot: Snapshot, start: int, stop: int) -> Iterator[tuple[Array, Array]]:
    """(positions, rows) of the images from `start` to `stop` that are not removed."""
    for first, rows in stream(snapshot, start, stop):
        positions = np.arange(first, first + len(rows))
        if not len(snapshot.removed_in(first, first + len(rows))):
            yield positions, rows
        elif (live := snapshot.live(first, first + len(rows))).any():
            yield positions[live], rows[live]


def take(snapshot: Snapshot, positions: Sequence[int] | Array, *, check: bool = True) -> Array:
    """The rows at `positions`, in that order, in one round trip.

    Each is checked against its digest, unless the caller only needs a hint.
    """
    positions = np.asarray(positions, np.int64)
    if (positions[1:] <= positions[:-1]).any():
        wanted, places = np.unique(positions, return_inverse=True)
        return take(snapshot, wanted, check=check).take(places, axis=0)
    while True:
        try:
            return read_rows(snapshot, positions, check)
        except DamagedError:
            newer = _after_joining(snapshot, int(positions[0]), int(positions[-1]) + 1)
            if newer is None:
                raise
            snapshot = newer


def _after_joining(snapshot: Snapshot, start: int, stop: int) -> Snapshot | None:
    """Where the same images are now, if small segments were joined and cleared away meanwhile."""
    head = snapshot.store.head()
    newer = Snapshot(snapshot.store, head, snapshot.removed)
    same = newer.overlapping(start, stop) == snapshot.overlapping(start, stop)
    return None if same or head.lineage != snapshot.commit.lineage else newer
