"""Copying segments: to join small ones, to leave out removed images, or into another store."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from streampca.arrays import Array
from streampca.codes import segment_codes
from streampca.store import pixels
from streampca.store.catalogue import concatenate
from streampca.store.chunks import ArrayWriter, write_array
from streampca.store.commit import Commit, Segment
from streampca.store.log import Store
from streampca.store.snapshot import Snapshot

_LEAST_JOINED = 4
_ALWAYS_JOINED_BYTES = 1 << 20


def size_bytes(segment: Segment) -> int:
    return segment.rows.n_bytes + (segment.images.n_bytes if segment.images else 0)


def full_bytes(commit: Commit) -> int:
    """The size from which a segment is left as it is."""
    total_bytes = sum(map(size_bytes, commit.segments))
    return min(max(total_bytes // 64, 8 << 20), 64 << 20)


def small_tail(commit: Commit) -> Sequence[Segment]:
    """The last segments, if they are now worth joining.

    A segment only joins others that add up to a fair part of its size, so an image is copied a
    logarithmic number of times, and about as many small segments remain.
    """
    full, first, total_bytes = full_bytes(commit), len(commit.segments), 0
    while first and total_bytes < 4 * full:
        segment = commit.segments[first - 1]
        limit_bytes = max(2 * total_bytes, _ALWAYS_JOINED_BYTES) if total_bytes else full
        if segment.images is None or size_bytes(segment) >= min(limit_bytes, full):
            break
        first, total_bytes = first - 1, total_bytes + size_bytes(segment)
    return commit.segments[first:] if len(commit.segments) - first >= _LEAST_JOINED else ()


def copier(
    snapshot: Snapshot,
    segments: Sequence[Segment],
    left_out: Array | None = None,
    into: tuple[Store, bool] | None = None,
) -> "functools.partial[Segment]":
    """A task that writes neighbouring segments as one, without the positions `left_out`.

    `into` is another store, and whether it is compressed. The codes do not go there.
    """
    start, stop = segments[0].start, segments[-1].stop
    keep = ~np.isin(np.arange(start, stop), () if left_out is None else left_out)
    return functools.partial(_copy, snapshot.cut(start, stop), keep, into)


def _copy(snapshot: Snapshot, keep: Array, into: tuple[Store, bool] | None) -> Segment:
    segments, start = snapshot.segments, snapshot.segments[0].start
    used = [s for s in segments if keep[s.start - start : s.stop - start].any()]
    stream = (piece for s in used for piece in pixels.stream(snapshot, s.start, s.stop))
    pieces = (rows[keep[first - start : first - start + len(rows)]] for first, rows in stream)
    segment = write_segment(snapshot, keep, pieces, into)
    index = snapshot.commit.index
    if into is None and index and any(s.codes for s in used):
        codes = [
            segment_codes(snapshot, s, index)[keep[s.start - start : s.stop - start]] for s in used
        ]
        return segment._replace(
            codes=write_array(snapshot.store.storage, "codes", np.concatenate(codes))
        )
    return segment


def write_segment(
    snapshot: Snapshot, keep: Array, pieces: Iterator[Array], into: tuple[Store, bool] | None = None
) -> Segment:
    """One segment of the snapshot's rows `keep`, whose pixels are `pieces` unless they are linked."""
    store, compressed = into or (snapshot.store, snapshot.commit.compressed)
    first, recipe, images = snapshot.segments[0], snapshot.recipe, None
    catalogue = concatenate(map(snapshot.catalogue, snapshot.segments)).select(np.flatnonzero(keep))
    if first.images is not None:
        writer = ArrayWriter(
            store.storage,
            "images",
            recipe.shape,
            recipe.dtype,
            expected_rows=len(catalogue),
            compressed=compressed,
        )
        for rows in pieces:
            writer.append(rows)
        images = writer.close()
    return catalogue.write(store.storage, images, start=first.start, link_stamp=first.link_stamp)
