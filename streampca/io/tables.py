"""Tables and codes as files."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from types import SimpleNamespace
from typing import IO, Any, Protocol

import numpy as np

from streampca.arrays import Array
from streampca.io import urls
from streampca.io.outputs import suffix_of, writing
from streampca.io.parquet import writing_parquet

TABLE_SUFFIXES = (".csv", ".parquet")

# The format lets spaces pad a header to any multiple of 64 bytes. NumPy gives a matrix 128, so this
# length is the mark by which we know our own files.
_NPY_HEADER_BYTES = 448
NPY_START = b"\x93NUMPY\1\0" + (_NPY_HEADER_BYTES - 10).to_bytes(2, "little")
_FORMULA_STARTS = tuple("=+-@\t\r\n")
_QUOTED = '",\r\n'  # A cell that holds one of these is put in quotes.
_BLOCK_VALUES = 1 << 14  # Their text stays in the processor's cache.

Cells = Sequence[Sequence[Any]]  # A row of cells for each line.
# Each title with its type, which is str, int, float or bool. Titles alone are those of text.
Columns = Mapping[str, type] | Sequence[str]


def npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    """All that comes before a .npy file's values. Its length does not depend on the shape."""
    fields = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    return (NPY_START + repr(fields).encode()).ljust(_NPY_HEADER_BYTES - 1) + b"\n"


def inert(cell: Any) -> Any:
    """A cell that a spreadsheet shows as text instead of running it as a formula."""
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if risky and not re.fullmatch(r"-\d+(\.\d+)?", cell) else cell


def _is_plain(column: Sequence[Any]) -> bool:
    """Whether every cell is text that needs neither quotes nor `inert`."""
    try:
        text = "".join(column)
    except TypeError:
        return False
    starts = {cell[:1] for cell in column}
    return starts.isdisjoint((" ", *_FORMULA_STARTS)) and not any(c in text for c in _QUOTED)


def _lines(rows: Cells) -> list[bytes]:
    """Each row as a line of CSV, without its end.

    A row needs two cells or more: one empty cell would give a blank line, which readers skip.
    """
    columns = [["" if c is None else c for c in column] for column in zip(*rows, strict=True)]
    if all(map(_is_plain, columns)):
        lines: Iterable[str] = map(",".join, zip(*columns, strict=True))
    else:
        line_of = csv.writer(SimpleNamespace(write=str)).writerow  # It returns what `write` does.
        lines = (line_of(map(inert, row)).removesuffix("\r\n") for row in rows)
    return [line.encode("utf-8", "surrogateescape") for line in lines]


def _decimals(codes: Array) -> list[bytes]:
    """For each row, the shortest decimals that read back as its values, with commas between."""
    import orjson  # Many times faster than `repr`.

    if not np.isfinite(codes).all():  # JSON has only "null" for NaN and infinity.
        return [",".join(map(repr, code)).encode() for code in codes.tolist()]
    codes = np.ascontiguousarray(codes, np.float64)
    return [orjson.dumps(code, None, orjson.OPT_SERIALIZE_NUMPY)[1:-1] for code in codes]


def write_csv(file: IO[bytes], rows: Iterable[Sequence[Any]]) -> None:
    rows = iter(rows)
    while block := list(islice(rows, _BLOCK_VALUES)):
        file.write(b"\r\n".join([*_lines(block), b""]))


def _add_lines(file: IO[bytes], rows: Cells, codes: Array | None = None) -> None:
    if codes is None or not codes.shape[1]:
        write_csv(file, rows)
        return
    step = max(1, _BLOCK_VALUES // codes.shape[1])
    for start in range(0, len(codes), step):
        block = slice(start, start + step)
        # Four texts to a line: its cells, a comma, its code and its end. One join copies them all.
        texts = [b"", b",", b"", b"\r\n"] * len(codes[block])
        texts[::4], texts[2::4] = _lines(rows[block]), _decimals(codes[block])
        file.write(b"".join(texts))


class AddRows(Protocol):
    def __call__(self, rows: Cells, codes: Array | None = None, /) -> object:
        """Add rows of cells, and their (n, k) codes if the table has those."""


@contextmanager
def writing_table(
    location: urls.Location, options: urls.Options, columns: Columns, k: int = 0
) -> Iterator[AddRows]:
    """A function that adds rows to a CSV or Parquet file, which appears if the block ends well.

    Any cell may be None. After the `columns` come `k` of codes, from "pc1" on.
    """
    kinds: dict[str, type] = dict.fromkeys(columns, str)
    kinds |= columns if isinstance(columns, Mapping) else {}
    kinds |= {f"pc{number + 1}": float for number in range(k)}
    suffix = suffix_of(location, *TABLE_SUFFIXES)
    with writing(location, options) as file:
        if suffix == ".csv":
            write_csv(file, [list(kinds)])
            yield partial(_add_lines, file)
        else:
            with writing_parquet(file, kinds) as groups:
                yield groups.add


@contextmanager
def writing_codes(
    location: urls.Location,
    options: urls.Options,
    columns: Columns,
    k: int,
    inner: tuple[int, ...] = (),
) -> Iterator[Callable[[Cells, Array], object]]:
    """As `writing_table`, or to a .npy file, which takes only the codes, as (-1, *inner, k)."""
    if suffix_of(location, ".npy", *TABLE_SUFFIXES) != ".npy":
        with writing_table(location, options, columns, k) as add:
            yield add
        return
    with writing(location, options) as file:
        file.seek(_NPY_HEADER_BYTES)  # The header holds the count, which is known only at the end.
        yield lambda _, codes: file.write(codes.data)
        shape = ((file.tell() - _NPY_HEADER_BYTES) // (8 * k * math.prod(inner)), *inner, k)
        file.seek(0)
        file.write(npy_header("<f8", shape))
