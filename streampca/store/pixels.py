"""Reading stored pixels as (n, D) rows: in sequence for passes, and by position for matches."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import DamagedError
from streampca.store import links
from streampca.store.catalogue import DIGEST, digests
from streampca.store.chunks import CHUNK_BYTES, ArrayRef, damaged, decode, read_chunks
from streampca.store.commit import Segment
from streampca.store.snapshot import Snapshot
from streampca.store.storage import Span

REMOTE_BATCH_BYTES = 16 << 20
# A range read costs about as much as this many more bytes of a whole chunk.
_REQUEST_BYTES = {False: 48 << 10, True: 128 << 10}


def stream(snapshot: Snapshot, start: int, stop: int) -> Iterator[tuple[int, Array]]:
    """(first position, rows) for all of `start` to `stop`, removed images included.

    Every byte is checked. Rows are read-only. Remote chunks are fetched ahead of their use.
    """
    while start < stop:
        try:
            for rows in _pieces(snapshot, start, stop):
                yield start, rows.reshape(len(rows), -1)
                start += len(rows)
            return
        except DamagedError:
            # Small segments may have been joined and cleared away during a long read.
            head = snapshot.store.head()
            newer = Snapshot(snapshot.store, head, snapshot.removed)
            same = newer.overlapping(start, stop) == snapshot.overlapping(start, stop)
            if same or head.lineage != snapshot.commit.lineage:
                raise
            snapshot = newer


def _pieces(snapshot: Snapshot, start: int, stop: int) -> Iterator[Array]:
    wanted: list[tuple[ArrayRef, int, slice]] = []
    for segment in snapshot.overlapping(start, stop):
        low, high = max(start, segment.start), min(stop, segment.stop)
        if (ref := segment.images) is None:
            yield from _fetch_ahead(snapshot, wanted)
            wanted = []
            step = max(1, CHUNK_BYTES // snapshot.recipe.row_bytes)
            for first in range(low, high, step):
                rows = np.arange(first, min(first + step, high)) - segment.start
                yield links.read(snapshot, segment, rows)
            continue
        low, high, size = low - segment.start, high - segment.start, ref.chunk_rows
        for chunk in range(low // size, -(-high // size)):
            wanted.append((ref, chunk, slice(max(low - chunk * size, 0), high - chunk * size)))
    yield from _fetch_ahead(snapshot, wanted)


def _fetch_ahead(
    snapshot: Snapshot, wanted: Sequence[tuple[ArrayRef, int, slice]]
) -> Iterator[Array]:
    storage = snapshot.store.storage

    def fetch(batch: Sequence[tuple[ArrayRef, int, slice]]) -> list[Array]:
        chunks = read_chunks(storage, [one[:2] for one in batch])
        return [rows[one[2]] for rows, one in zip(chunks, batch, strict=True)]

    largest = max((ref.chunk_rows * ref.row_bytes for ref, _, _ in wanted), default=1)
    size = max(1, REMOTE_BATCH_BYTES // largest) if storage.remote else 1
    if len(wanted) <= size:
        yield from fetch(wanted)
        return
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


class _Read(NamedTuple):
    segment: Segment
    ref: ArrayRef
    chunk: int
    rows: Array  # Within the segment.
    places: Array  # Within the result.
    span: Span


def take(snapshot: Snapshot, positions: Sequence[int] | Array, *, check: bool = True) -> Array:
    """The rows at `positions`, in that order, in one round trip.

    Each is checked against its digest, unless the caller only needs a hint.
    """
    positions, recipe = np.asarray(positions, np.int64), snapshot.recipe
    storage = snapshot.store.storage
    out = np.empty((len(positions), recipe.n_values), recipe.dtype)
    reads: list[_Read] = []
    for segment, places in snapshot.by_segment(positions):
        places = places[np.argsort(positions[places])]
        rows = positions[places] - segment.start
        if segment.images is None:
            out[places] = links.read(snapshot, segment, rows).reshape(len(rows), -1)
        else:
            reads += _plan(segment, segment.images, rows, places, storage.remote)
    ranged = {r.segment.rows: None for r in reads if r.span.stop is not None and check}
    expected = dict(zip(ranged, snapshot.load(*ranged), strict=True))
    step = max(len(reads), 1) if storage.remote else 1
    for first in range(0, len(reads), step):
        batch = reads[first : first + step]
        for read, data in zip(batch, storage.read_many([r.span for r in batch]), strict=True):
            if read.span.stop is None:
                rows = decode(storage, read.ref, read.chunk, data)[read.rows % read.ref.chunk_rows]
            elif data is None or len(data) != read.span.stop - read.span.start:
                raise damaged(storage, read.span.key, "is missing or cut short")
            else:
                rows = np.frombuffer(data, recipe.dtype).reshape(len(read.rows), -1)
                if check and (digests(rows) != expected[read.segment.rows][read.rows, DIGEST]).any():
                    raise damaged(storage, read.span.key, "fails its checksum")
            out[read.places] = rows.reshape(len(rows), -1)
    return out


def _plan(
    segment: Segment, ref: ArrayRef, rows: Array, places: Array, remote: bool
) -> Iterator[_Read]:
    """For each chunk, a range read for each run of rows, or the whole chunk if that is cheaper."""
    size, row_bytes = ref.chunk_rows, ref.row_bytes
    edges = [0, *(np.flatnonzero(np.diff(rows // size)) + 1).tolist(), len(rows)]
    for low, high in zip(edges, edges[1:], strict=False):
        chunk = int(rows[low]) // size
        key = ref.key(chunk)
        runs = [low, *(np.flatnonzero(np.diff(rows[low:high]) != 1) + low + 1).tolist(), high]
        cost = (len(runs) - 1) * _REQUEST_BYTES[remote] + (high - low) * row_bytes
        if ref.compressed or cost > size * row_bytes:
            yield _Read(segment, ref, chunk, rows[low:high], places[low:high], Span(key))
            continue
        for first, last in zip(runs, runs[1:], strict=False):
            offset = int(rows[first]) % size * row_bytes
            span = Span(key, offset, offset + (last - first) * row_bytes)
            yield _Read(segment, ref, chunk, rows[first:last], places[first:last], span)
