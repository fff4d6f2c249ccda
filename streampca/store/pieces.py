"""Streaming runs of rows from stored arrays, a chunk at a time."""

import time
from collections.abc import Iterator, Sequence
from concurrent import futures
from itertools import chain

from streampca.arrays import Array
from streampca.io.storage import Storage
from streampca.runtime.read_ahead import in_order
from streampca.store.chunks import ArrayRef, read_chunks

# While reads are this fast they come from memory, and a thread to make them would only cost.
_CACHED_BYTES_PER_S, _CACHED_GRACE_S = 2e9, 0.02
Piece = tuple[ArrayRef, int, slice]  # Some rows of one chunk.


def pieces_of(ref: ArrayRef, low: int, high: int) -> list[Piece]:
    """Where rows `low` to `high` of an array are."""
    size = ref.chunk_rows
    return [
        (ref, chunk, slice(max(low - chunk * size, 0), high - chunk * size))
        for chunk in range(low // size, -(-high // size))
    ]


def read_pieces(storage: Storage, wanted: Sequence[Piece]) -> Iterator[Array]:
    """The rows of each piece, read while the caller works on those before if reads are slow."""

    def fetch(batch: Sequence[Piece]) -> list[Array]:
        chunks = read_chunks(storage, [one[:2] for one in batch])
        return [rows[one[2]] for rows, one in zip(chunks, batch, strict=True)]

    n_done, spare_s = 0, 0.0 if storage.remote else _CACHED_GRACE_S
    while n_done < len(wanted) and spare_s > 0:
        began_s = time.perf_counter()
        (rows,) = fetch([wanted[n_done]])
        spare_s += rows.nbytes / _CACHED_BYTES_PER_S - (time.perf_counter() - began_s)
        n_done, spare_s = n_done + 1, min(spare_s, _CACHED_GRACE_S)
        yield rows
    if wanted := wanted[n_done:]:
        largest = max(ref.chunk_bytes for ref, _, _ in wanted)
        size = max(1, storage.batch_bytes // largest)
        batches = (wanted[first : first + size] for first in range(0, len(wanted), size))
        with futures.ThreadPoolExecutor(1) as pool:
            yield from chain.from_iterable(in_order(pool.submit, fetch, batches, 1))
