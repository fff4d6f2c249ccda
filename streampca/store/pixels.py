"""Reading stored pixels as (n, D) rows: in sequence for passes, and by position for matches.

Given another `Layer`, the same functions read the images' embeddings.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from streampca.arrays import Array
from streampca.store import columns, links
from streampca.store.chunks import CHUNK_BYTES
from streampca.store.gather import read_rows
from streampca.store.layers import PIXELS, Layer
from streampca.store.pieces import Piece, pieces_of, read_pieces
from streampca.store.restarts import restarting
from streampca.store.snapshot import Snapshot


def stream(
    snapshot: Snapshot, start: int, stop: int, layer: Layer = PIXELS
) -> Iterator[tuple[int, Array]]:
    """(first position, rows) for all of `start` to `stop`, removed images included.

    Every byte is checked. Rows are read-only. Slow chunks are fetched ahead of their use.
    """

    def rest(snapshot: Snapshot, _: int) -> Iterator[tuple[int, Array]]:
        nonlocal start
        for rows in _pieces(snapshot, start, stop, layer):
            yield start, rows.reshape(len(rows), -1)
            start += len(rows)

    return restarting(rest, snapshot, lambda failed: _after_joining(failed, start, stop))


def _pieces(snapshot: Snapshot, start: int, stop: int, layer: Layer) -> Iterator[Array]:
    wanted: list[Piece] = []
    for segment in snapshot.overlapping(start, stop):
        low, high = max(start, segment.start), min(stop, segment.stop)
        if (ref := layer.rows(segment)) is None:
            yield from read_pieces(snapshot.store.storage, wanted)
            wanted = []
            yield from links.stream(snapshot, segment, np.arange(low, high) - segment.start)
            continue
        wanted += pieces_of(ref, low - segment.start, high - segment.start)
    yield from read_pieces(snapshot.store.storage, wanted)


def live_stream(
    snapshot: Snapshot, start: int, stop: int, layer: Layer = PIXELS
) -> Iterator[tuple[Array, Array]]:
    """(positions, rows) of the images from `start` to `stop` that are not removed."""
    for first, rows in stream(snapshot, start, stop, layer):
        positions = np.arange(first, first + len(rows))
        if not len(snapshot.removed_in(first, first + len(rows))):
            yield positions, rows
        elif (live := snapshot.live(first, first + len(rows))).any():
            yield positions[live], rows[live]


def take(
    snapshot: Snapshot,
    positions: Sequence[int] | Array,
    *,
    check: bool = True,
    layer: Layer = PIXELS,
) -> Array:
    """The rows at `positions`, in that order, in one round trip.

    Each is checked against its digest, unless the caller only needs a hint.
    """
    positions = np.asarray(positions, np.int64)
    if (positions[1:] <= positions[:-1]).any():
        wanted, places = np.unique(positions, return_inverse=True)
        return take(snapshot, wanted, check=check, layer=layer).take(places, axis=0)

    return _read_at(snapshot, positions, lambda now: read_rows(now, positions, check, layer))


def take_run(snapshot: Snapshot, positions: Array, run: slice) -> Array:
    """A run of the columns of the rows at sorted `positions`, by byte range and unchecked."""
    return _read_at(snapshot, positions, lambda now: columns.read_run(now, positions, run))


def _read_at(snapshot: Snapshot, positions: Array, read: Callable[[Snapshot], Array]) -> Array:
    def newer(failed: Snapshot) -> Snapshot | None:
        return _after_joining(failed, int(positions[0]), int(positions[-1]) + 1)

    return next(restarting(lambda now, _: [read(now)], snapshot, newer))


def batches(snapshot: Snapshot, positions: Sequence[int] | Array) -> Iterator[Array]:
    """As `take`, but a chunk's worth at a time, as stored images may be large."""
    step = max(1, CHUNK_BYTES // snapshot.recipe.row_bytes)
    return (take(snapshot, positions[at : at + step]) for at in range(0, len(positions), step))


def _after_joining(snapshot: Snapshot, start: int, stop: int) -> Snapshot | None:
    """Where the same images are now, if small segments were joined and cleared away meanwhile."""
    head = snapshot.store.head()
    newer = Snapshot(snapshot.store, head, snapshot.removed)
    same = newer.overlapping(start, stop) == snapshot.overlapping(start, stop)
    # A writer may read rows that it has not committed. No other commit has those.
    has_them = head.lineage == snapshot.commit.lineage and head.n_rows >= stop
    return newer if has_them and not same else None
