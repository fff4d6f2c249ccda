"""Reading one run of columns from many stored images, as the wide solver's tasks do.

A checksum covers whole images, so these reads are unchecked. The caller must stream the same
images too.
"""

from itertools import groupby

import numpy as np

from streampca.arrays import Array
from streampca.io.storage import Span, Storage
from streampca.io.system import preadv
from streampca.store.chunks import ArrayRef, damaged
from streampca.store.gather import opened
from streampca.store.snapshot import Snapshot

# Reading so many bytes costs several times as much as asking for them.
_DISK_RUN_BYTES, _REMOTE_RUN_BYTES = 16 << 10, 256 << 10


def has_byte_ranges(snapshot: Snapshot) -> bool:
    """Whether a part of any image can be read alone. Compressed and linked ones are read whole."""
    return all(s.images and not s.images.compressed for s in snapshot.segments)


def least_run(snapshot: Snapshot) -> int:
    """The fewest of an image's values that are worth a read."""
    if not has_byte_ranges(snapshot):
        return snapshot.recipe.n_values
    n_bytes = _REMOTE_RUN_BYTES if snapshot.store.storage.remote else _DISK_RUN_BYTES
    return n_bytes // np.dtype(snapshot.recipe.dtype).itemsize


def read_run(snapshot: Snapshot, positions: Array, run: slice) -> Array:
    """Those columns of the rows at `positions`, which must increase and have byte ranges."""
    storage = snapshot.store.storage
    out = np.empty((len(positions), run.stop - run.start), snapshot.recipe.dtype)
    starts: list[tuple[ArrayRef, int, int]] = []  # Each row's array, chunk and first byte there.
    for segment, places in snapshot.by_segment(positions):
        ref = segment.images
        assert ref is not None
        chunks, rows = np.divmod(positions[places] - segment.start, ref.chunk_rows)
        offsets = rows * ref.row_bytes + run.start * out.itemsize
        starts += zip([ref] * len(places), chunks.tolist(), offsets.tolist(), strict=True)
    (_read_remote if storage.remote else _read_disk)(storage, starts, out.view(np.uint8))
    return out


def _read_disk(storage: Storage, starts: list[tuple[ArrayRef, int, int]], out: Array) -> None:
    rows, n_bytes = iter(out), out.shape[1]
    for (ref, chunk), group in groupby(starts, lambda start: start[:2]):
        with opened(storage, ref.key(chunk)) as file:
            for _, _, offset in group:
                if preadv(file, [next(rows).data], offset) != n_bytes:
                    raise damaged(storage, ref.key(chunk), "is cut short")


def _read_remote(storage: Storage, starts: list[tuple[ArrayRef, int, int]], out: Array) -> None:
    spans = [Span(ref.key(chunk), offset, offset + out.shape[1]) for ref, chunk, offset in starts]
    for row, span, data in zip(out, spans, storage.read_many(spans), strict=True):
        if data is None or len(data) != len(row):
            raise damaged(storage, span.key, "is missing" if data is None else "is cut short")
        row[...] = np.frombuffer(data, np.uint8)
