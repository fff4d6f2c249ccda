"""Parquet files with an encoded image in each row, read by pyarrow a few rows at a time."""

import posixpath
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import IO, Any

import pyarrow as pa
from pyarrow import parquet

from streampca.errors import InputError
from streampca.io.urls import Options
from streampca.sources import files
from streampca.sources.decoding import Fault, Item, Request, fault
from streampca.sources.formats import encoded, parquet_columns
from streampca.sources.formats.layouts import NotImagesError
from streampca.sources.parts import Layout, Part

_BATCH_BYTES = 2**20
_MOST_BATCH_ROWS = 64  # Repeats of an image take no room in the file, so its size may mislead.
# What pyarrow adds to a process, calibrated on pages of 9 and 93 MB. A page is held as read and as
# unpacked, beside the dictionary's page and its decoded values.
_LIBRARY_BYTES, _PAGE_COPIES = 55 * 10**6, 5
_MOST_SAMPLED_GROUPS = 4
_AHEAD_BYTES = 2**16  # pyarrow does its own buffering.
_NO_BYTES = "it has no bytes, and a path in a Parquet file is not followed"


def _open(file: IO[bytes]) -> Any:
    """With a buffer and no reading ahead, pyarrow holds a page at a time, and not a row group."""
    try:
        return parquet.ParquetFile(
            file, buffer_size=_BATCH_BYTES, pre_buffer=False, page_checksum_verification=True
        )
    except pa.ArrowInvalid:
        raise InputError("it is not a Parquet file, or it is truncated") from None


def _open_file(part: Part, options: Options) -> IO[bytes]:
    # The size of a piece or of one row is not the file's. 0 has that looked up.
    return files.open_file(
        part.location, options, 0 if part.stop else part.size_bytes, _AHEAD_BYTES
    )


def _group_edges(table: Any) -> list[int]:
    """The first row of each row group, and then the number of rows."""
    sizes = (table.metadata.row_group(group).num_rows for group in range(table.num_row_groups))
    return list(accumulate(sizes, initial=0))


def group_edges(file: IO[bytes]) -> list[int]:
    return _group_edges(_open(file))


def describe(part: Part, options: Options) -> Part:
    """The part with its column and its rows. The column is in its name only if it has to be."""
    with _open_file(part, options) as file:
        table = _open(file)
        if not (n_rows := table.metadata.num_rows):
            raise NotImagesError("it has no rows")
        file_name = posixpath.basename(part.name)
        column, is_only = parquet_columns.image_column(table, part.key, file_name)
    del table
    pa.default_memory_pool().release_unused()  # The process that lists may never read a page again.
    return part._replace(
        name=part.name if is_only else f"{part.name}#{column}",
        url=part.location,
        key=column,
        stop=n_rows,
        layout=Layout((n_rows,), "n", (range(n_rows),)),
        holds_lock=True,
    )


def pictures(part: Part, request: Request, options: Options) -> Iterator[Item]:
    """The pictures in the part's rows. A bad cell, or a damaged row group, stops no other."""
    assert part.key is not None
    every = part.every
    rows = part.piece.entries if part.piece else range(part.start * every, part.stop * every, every)
    # The name of a page in a cell goes on after the row's number.
    request = request._replace(pick=(request.pick or "").partition("#")[2] or None)
    with _open_file(part, options) as file:
        table = _open(file)
        edges = _group_edges(table)
        shares = [rows[bisect_left(rows, a) : bisect_left(rows, b)] for a, b in pairwise(edges)]
        groups = [group for group, share in enumerate(shares) if share]
        n_each = None
        if request.n_samples:  # A row group can only be read from its start.
            groups = groups[:: -(-len(groups) // min(_MOST_SAMPLED_GROUPS, request.n_samples))]
            n_each = request.n_samples // len(groups)
        columns = _Columns(table, part.key)
        for group in groups:
            yield from columns.pictures(group, edges[group], shares[group][:n_each], request)


class _Columns:
    """The images and labels of an open file."""

    def __init__(self, table: Any, column: str) -> None:
        self._table, self._column, schema = table, column, table.schema_arrow
        self._path = parquet_columns.bytes_path(schema, column) or column
        self._labels = parquet_columns.label_column(schema)
        self._paths = [self._path, *([self._labels.name] if self._labels else [])]

    def pictures(
        self, group: int, first_row: int, rows: Sequence[int], request: Request
    ) -> Iterator[Item]:
        """Those of some rising `rows` of one row group."""
        n_batch_rows, held_bytes = self._costs(group)
        if request.admit:
            request.admit(held_bytes)
        request = request._replace(held_bytes=held_bytes)
        found = enumerate(self._cells(group, n_batch_rows), first_row)
        for place, row in enumerate(rows):
            try:
                cell, label = next(pair for number, pair in found if number == row)
            except Exception as error:
                cause = fault(error)
                cause = cause._replace(reason=f"its row group is damaged: {cause.reason}")
                yield from (cause._replace(number=lost) for lost in rows[place:])
                return
            yield from _decoded(cell, row, label, request)

    def _costs(self, group: int) -> tuple[int, int]:
        """The rows in a batch, and about what pyarrow holds while it reads the group."""
        row_bytes, page_bytes = parquet_columns.sizes(self._table, self._path, group)
        n_rows = min(max(1, _BATCH_BYTES // row_bytes), _MOST_BATCH_ROWS)
        return n_rows, _LIBRARY_BYTES + _PAGE_COPIES * page_bytes + 3 * _BATCH_BYTES

    def _cells(self, group: int, n_batch_rows: int) -> Iterator[tuple[bytes | None, str | None]]:
        """Each row's bytes and label. The label is None if the file has no such column."""
        for batch in self._table.iter_batches(
            n_batch_rows, [group], self._paths, use_threads=False
        ):
            labels: list[str | None] = [None] * len(batch)
            if self._labels:
                labels = list(map(self._labels.text, batch[self._labels.name].to_pylist()))
            yield from zip(parquet_columns.cells(batch[self._column]), labels, strict=True)


def _decoded(cell: bytes | None, row: int, label: str | None, request: Request) -> Iterator[Item]:
    """A cell's picture under the row's number. Several pages are numbered within the row."""
    if cell is None:
        yield Fault(_NO_BYTES, row)
        return
    try:
        for item in encoded.decode_bytes(cell, request):
            if isinstance(item, int):
                yield item
                continue
            number, member = (row, None) if item.number < 0 else (item.number, str(row))
            if isinstance(item, Fault):
                yield item._replace(number=number, member=member)
            else:
                yield item._replace(number=number, member=member, label=label, grid=None)
    except Exception as error:
        yield fault(error, row)
