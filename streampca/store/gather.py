"""Reading scattered rows of stored images by byte range, checked against their digests."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby, pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import StoreError
from streampca.io.storage import Span, Storage
from streampca.io.system import open_to_read, pread, preadv
from streampca.store import links
from streampca.store.catalogue import digests
from streampca.store.chunks import CHUNK_BYTES, ArrayRef, damaged, decode
from streampca.store.commit import Segment
from streampca.store.layers import Layer
from streampca.store.snapshot import Snapshot

# Reading across a gap of this many bytes costs about as much as another request.
_DISK_GAP_BYTES = 6 << 10
_REMOTE_GAP_BYTES = 128 << 10
_REMOTE_REQUESTS = 500  # They go out together. For more, wider gaps are read across.
_REMOTE_BATCH_BYTES = (16 << 20, 96 << 20)  # Between these, a quarter of the store's cache.


class _Run(NamedTuple):
    """One read: `n_rows` rows of a chunk from `first` on, for the part's rows `low` to `high`."""

    chunk: int
    first: int
    n_rows: int
    low: int
    high: int


class _Part(NamedTuple):
    """The rows wanted from one segment, and where they go."""

    segment: Segment
    ref: ArrayRef
    rows: Array
    out: Array


def read_rows(snapshot: Snapshot, positions: Array, check: bool, layer: Layer) -> Array:
    """The (n, D) rows at `positions`, which must increase."""
    form, storage = layer.form(snapshot.recipe), snapshot.store.storage
    out = np.empty((len(positions), form.n_values), form.dtype)
    parts = []
    for segment, places in snapshot.by_segment(positions):
        rows, own = positions[places] - segment.start, out[places[0] : places[-1] + 1]
        if (ref := layer.rows(segment)) is None:
            own[...] = links.read(snapshot, segment, rows).reshape(own.shape)
        else:
            parts.append(_Part(segment, ref, rows, own))
    for part in parts:
        if not (storage.remote or part.ref.compressed):
            _read_disk(storage, part)
    if others := [part for part in parts if storage.remote or part.ref.compressed]:
        batch_bytes = np.clip(snapshot.store.cache.capacity_bytes // 4, *_REMOTE_BATCH_BYTES)
        _read_spans(storage, others, int(batch_bytes) if storage.remote else CHUNK_BYTES)
    if check:
        tables = snapshot.load(*(layer.digests(part.segment) for part in parts))
        for part, table in zip(parts, tables, strict=True):
            wrong = part.rows[digests(part.out) != table[part.rows, layer.column]]
            if len(wrong):
                key = part.ref.key(int(wrong[0]) // part.ref.chunk_rows)
                raise damaged(storage, key, "fails its checksum")
    return out


def _runs(part: _Part, gap_bytes: int) -> Iterator[_Run]:
    chunks, rows = np.divmod(part.rows, part.ref.chunk_rows)
    apart = (np.diff(rows) > 1 + gap_bytes // part.ref.row_bytes) | (np.diff(chunks) != 0)
    edges = np.concatenate([[0], np.flatnonzero(apart) + 1, [len(rows)]])
    low, high = edges[:-1], edges[1:]
    columns = (chunks[low], rows[low], rows[high - 1] - rows[low] + 1, low, high)
    return map(_Run, *(column.tolist() for column in columns))


@contextmanager
def opened(storage: Storage, key: str) -> Iterator[int]:
    """The descriptor of a chunk's file on a disk. Failures to open or read it name the chunk."""
    try:
        file = open_to_read(f"{storage.url}/{key}")
        try:
            yield file
        finally:
            os.close(file)
    except (FileNotFoundError, NotADirectoryError):
        raise damaged(storage, key, "is missing") from None
    except OSError as error:
        raise StoreError(f"Cannot read {storage.url}/{key}: {error.strerror}.") from error


def _read_disk(storage: Storage, part: _Part) -> None:
    """Straight into the result: a match makes hundreds of these reads, of a microsecond each."""
    ref, row_bytes = part.ref, part.ref.row_bytes
    target = part.out.data.cast("B")
    for chunk, runs in groupby(_runs(part, _DISK_GAP_BYTES), attrgetter("chunk")):
        with opened(storage, key := ref.key(chunk)) as file:
            for run in runs:
                _, first, n_rows, low, high = run
                if n_rows == high - low:
                    into = target[low * row_bytes : high * row_bytes]
                    if preadv(file, [into], first * row_bytes) != len(into):
                        raise damaged(storage, key, "is cut short")
                else:
                    _place(storage, part, run, pread(file, n_rows * row_bytes, first * row_bytes))


def _place(storage: Storage, part: _Part, run: _Run, data: bytes | None) -> None:
    ref, wanted = part.ref, part.rows[run.low : run.high]
    if ref.compressed:
        rows, wanted = decode(storage, ref, run.chunk, data), wanted % ref.chunk_rows
    elif data is None or len(data) != run.n_rows * ref.row_bytes:
        raise damaged(storage, ref.key(run.chunk), "is missing" if data is None else "is cut short")
    else:
        rows, wanted = np.frombuffer(data, part.out.dtype), wanted - wanted[0]
    out = part.out[run.low : run.high]
    rows.reshape(-1, out.shape[1]).take(wanted, axis=0, out=out, mode="clip")


def _read_spans(storage: Storage, parts: list[_Part], batch_bytes: int) -> None:
    gap_bytes = _REMOTE_GAP_BYTES
    reads, sizes = _plan(parts, gap_bytes)
    while len(reads) > _REMOTE_REQUESTS and gap_bytes < CHUNK_BYTES:
        gap_bytes *= 2
        wider = _plan(parts, gap_bytes)
        if sum(wider[1]) > batch_bytes:
            break
        reads, sizes = wider
    edges = (np.flatnonzero(np.diff(np.cumsum(sizes) // batch_bytes)) + 1).tolist()
    for first, last in pairwise([0, *edges, len(reads)]):
        batch = reads[first:last]
        found = storage.read_many([_span(part.ref, run) for part, run in batch])
        for (part, run), data in zip(batch, found, strict=True):
            _place(storage, part, run, data)


def _plan(parts: list[_Part], gap_bytes: int) -> tuple[list[tuple[_Part, _Run]], list[int]]:
    """The reads, and their sizes in bytes. A compressed chunk is read whole."""
    reads = [
        (part, run)
        for part in parts
        for run in _runs(part, part.ref.n_bytes if part.ref.compressed else gap_bytes)
    ]
    return reads, [
        (ref.chunk_rows if ref.compressed else run.n_rows) * ref.row_bytes
        for (_, ref, _, _), run in reads
    ]


def _span(ref: ArrayRef, run: _Run) -> Span:
    if ref.compressed:
        return Span(ref.key(run.chunk))
    start = run.first * ref.row_bytes
    return Span(ref.key(run.chunk), start, start + run.n_rows * ref.row_bytes)
