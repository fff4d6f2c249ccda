"""Reading scattered rows of stored images by byte range, checked against their digests."""

import os
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import StoreError
from streampca.store import links
from streampca.store.catalogue import DIGEST, digests
from streampca.store.chunks import ArrayRef, damaged, decode
from streampca.store.commit import Segment
from streampca.store.snapshot import Snapshot
from streampca.store.storage import Span, Storage

# Reading across a gap of this many bytes costs about as much as another request.
_DISK_GAP_BYTES = 8 << 10
_REMOTE_GAP_BYTES = 128 << 10
# Wider gaps are bridged until one batch holds no more requests than go out together.
_REMOTE_REQUESTS = 500
_REMOTE_BYTES = 96 << 20


class _Part(NamedTuple):
    """The rows wanted from one segment, and where they go."""

    segment: Segment
    ref: ArrayRef
    rows: Array
    out: Array


def read_rows(snapshot: Snapshot, positions: Array, check: bool) -> Array:
    """The (n, D) rows at `positions`, which must increase."""
    recipe, storage = snapshot.recipe, snapshot.store.storage
    out = np.empty((len(positions), recipe.n_values), recipe.dtype)
    parts = []
    for segment, places in snapshot.by_segment(positions):
        rows, own = positions[places] - segment.start, out[places[0] : places[-1] + 1]
        if segment.images is None:
            own[...] = links.read(snapshot, segment, rows).reshape(own.shape)
        else:
            parts.append(_Part(segment, segment.images, rows, own))
    on_disk = [part for part in parts if not (storage.remote or part.ref.compressed)]
    for part in on_disk:
        _read_disk(storage, part)
    _read_spans(storage, [part for part in parts if storage.remote or part.ref.compressed])
    if check:
        tables = snapshot.load(*(part.segment.rows for part in parts))
        for part, table in zip(parts, tables, strict=True):
            wrong = part.rows[digests(part.out) != table[part.rows, DIGEST]]
            if len(wrong):
                key = part.ref.key(int(wrong[0]) // part.ref.chunk_rows)
                raise damaged(storage, key, "fails its checksum")
    return out


def _runs(part: _Part, gap_bytes: int) -> Iterator[tuple[int, int, int, int, int]]:
    """For each range read: its chunk, first row there and row count, and its slice of `out`."""
    chunks, rows = np.divmod(part.rows, part.ref.chunk_rows)
    apart = (np.diff(rows) > 1 + gap_bytes // part.ref.row_bytes) | (np.diff(chunks) != 0)
    edges = np.concatenate([[0], np.flatnonzero(apart) + 1, [len(rows)]])
    low, high = edges[:-1], edges[1:]
    columns = (chunks[low], rows[low], rows[high - 1] - rows[low] + 1, low, high)
    return zip(*(column.tolist() for column in columns), strict=True)


def _read_disk(storage: Storage, part: _Part) -> None:
    """Straight into the result: a match makes hundreds of these reads, of a microsecond each."""
    ref, row_bytes = part.ref, part.ref.row_bytes
    target = part.out.data.cast("B")
    opened, file = -1, -1
    try:
        for chunk, first, n_rows, low, high in _runs(part, _DISK_GAP_BYTES):
            if chunk != opened:
                opened, before = chunk, file
                file = os.open(f"{storage.url}/{ref.key(chunk)}", os.O_RDONLY)
                if before >= 0:
                    os.close(before)
            if n_rows == high - low:
                into = target[low * row_bytes : high * row_bytes]
                if os.preadv(file, [into], first * row_bytes) != len(into):
                    raise damaged(storage, ref.key(chunk), "is cut short")
            else:
                data = os.pread(file, n_rows * row_bytes, first * row_bytes)
                _place(storage, part, chunk, n_rows, low, high, data)
    except (FileNotFoundError, NotADirectoryError):
        raise damaged(storage, ref.key(opened), "is missing") from None
    except OSError as error:
        raise StoreError(
            f"Cannot read {storage.url}/{ref.key(opened)}: {error.strerror}."
        ) from error
    finally:
        if file >= 0:
            os.close(file)


def _place(
    storage: Storage, part: _Part, chunk: int, n_rows: int, low: int, high: int, data: bytes | None
) -> None:
    if data is None or len(data) != n_rows * part.ref.row_bytes:
        raise damaged(
            storage, part.ref.key(chunk), "is missing" if data is None else "is cut short"
        )
    rows = np.frombuffer(data, part.out.dtype).reshape(n_rows, -1)
    rows.take(part.rows[low:high] - part.rows[low], axis=0, out=part.out[low:high], mode="clip")


def _read_spans(storage: Storage, parts: list[_Part]) -> None:
    reads = _plan_spans(parts)
    sizes = [(p.ref.chunk_rows if p.ref.compressed else r[2]) * p.ref.row_bytes for p, r in reads]
    batches = np.cumsum(sizes) // (_REMOTE_BYTES if storage.remote else 1)
    for first, last in pairwise([0, *(np.flatnonzero(np.diff(batches)) + 1).tolist(), len(reads)]):
        found = storage.read_many([_span(part.ref, *run[:3]) for part, run in reads[first:last]])
        for (part, run), data in zip(reads[first:last], found, strict=True):
            chunk, _, n_rows, low, high = run
            if part.ref.compressed:
                rows = decode(storage, part.ref, chunk, data)
                wanted = rows[part.rows[low:high] % part.ref.chunk_rows]
                part.out[low:high] = wanted.reshape(high - low, -1)
            else:
                _place(storage, part, chunk, n_rows, low, high, data)


def _plan_spans(parts: list[_Part]) -> list[tuple[_Part, tuple[int, int, int, int, int]]]:
    whole = max((part.ref.chunk_rows * part.ref.row_bytes for part in parts), default=0)
    gap_bytes = _REMOTE_GAP_BYTES
    while True:
        reads = [
            (p, run) for p in parts for run in _runs(p, whole if p.ref.compressed else gap_bytes)
        ]
        if len(reads) <= _REMOTE_REQUESTS or gap_bytes >= whole:
            return reads
        gap_bytes *= 2


def _span(ref: ArrayRef, chunk: int, first: int, n_rows: int) -> Span:
    if ref.compressed:
        return Span(ref.key(chunk))
    return Span(ref.key(chunk), first * ref.row_bytes, (first + n_rows) * ref.row_bytes)
