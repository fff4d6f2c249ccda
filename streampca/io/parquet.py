"""Writing a table as Parquet, a row group at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from streampca.arrays import Array
from streampca.errors import require

PARQUET_MARK = "streampca table"  # In the footer. We know our own files by it.
_GROUP_BYTES = 8 << 20
_CELL_BYTES = 100  # About what Python holds for a name.
_TYPES = {str: "string", int: "int64", float: "float64", bool: "bool"}


def require_parquet() -> Any:
    return require("pyarrow.parquet", "parquet", "Writing Parquet")


class RowGroups:
    """Gathers rows, so that a caller who adds them one by one still gets large groups."""

    def __init__(self, writer: Any) -> None:
        self._writer = writer
        self._rows: list[Sequence[Any]] = []
        self._codes: list[Array] = []
        self._n_bytes = 0

    def add(self, rows: Sequence[Sequence[Any]], codes: Array | None = None) -> None:
        self._rows += rows
        self._n_bytes += _CELL_BYTES * sum(map(len, rows))
        if codes is not None:
            self._codes.append(codes)
            self._n_bytes += codes.nbytes
        if self._n_bytes >= _GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        import pyarrow

        if not self._rows:
            return
        schema = self._writer.schema
        columns: list[Any] = [
            list(map(_text, cells)) if kind == "string" else cells
            for cells, kind in zip(zip(*self._rows, strict=True), schema.types, strict=False)
        ]
        if self._codes:
            columns += list(np.ascontiguousarray(np.concatenate(self._codes).T))
        self._writer.write_table(pyarrow.table(columns, schema=schema))
        self._rows, self._codes, self._n_bytes = [], [], 0


def _text(cell: Any) -> str | None:
    """Parquet's text is UTF-8, so the bytes of a file's name that are not UTF-8 are escaped."""
    if cell is None:
        return None
    return str(cell).encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


@contextmanager
def writing_parquet(file: IO[bytes], columns: Mapping[str, type]) -> Iterator[RowGroups]:
    parquet = require_parquet()
    import pyarrow

    schema = pyarrow.schema([(title, _TYPES[kind]) for title, kind in columns.items()])
    texts = [title for title, kind in columns.items() if kind is str]
    # Arrow's own copy of the schema would push the mark away from the file's end.
    with parquet.ParquetWriter(file, schema, use_dictionary=texts, store_schema=False) as writer:
        yield (groups := RowGroups(writer))
        groups.flush()
        writer.add_key_value_metadata({"software": PARQUET_MARK})
