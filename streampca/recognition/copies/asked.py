"""Queries in batches, each with what leads back to its original."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from streampca.arrays import Array
from streampca.recognition.copies.pair_tasks import Origin, Query
from streampca.runtime.budget import MB
from streampca.sources import Queries, Rows
from streampca.sources.changes import Change
from streampca.sources.formats.views import take
from streampca.sources.kinds import OBJECT_KINDS, PICTURE_KINDS

_BATCH_BYTES, _MOST_QUERIES = 16 * MB, 4096


def query_batches(queries: Queries, row_bytes: int) -> Iterator[tuple[Array, list[Query]]]:
    """(n, D) rows, and the query of each."""
    origins: deque[tuple[Any, bool]] = deque()

    def see(rows: Rows) -> None:
        is_stored = Change.RESIZED not in rows.changes and rows.part.kind not in PICTURE_KINDS
        origins.extend((_source(rows, row), is_stored) for row in range(len(rows.pixels)))

    for names, _, pixels, _ in queries.batches(
        min(_BATCH_BYTES // row_bytes + 1, _MOST_QUERIES), see
    ):
        # An array that is already in the store's form is not read, and is its own original.
        own = (Origin(name, *(origins.popleft() if origins else (None, True))) for name in names)
        yield pixels, list(map(Query, own, pixels))


def _source(rows: Rows, row: int) -> Any:
    """What to read for one of the rows, or None where its name will do."""
    part = rows.part
    if part.kind in OBJECT_KINDS and Change.RESIZED in rows.changes:
        first = max(rows.index, 0) + row - part.array_start
        return take(part.array, first, first + 1)
    if part.kind in ("bytes", "picture") and Change.RESIZED in rows.changes:
        return part.array
    return part.url if rows.member is None and rows.index < 0 else None
