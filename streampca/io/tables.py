"""Tables and codes as files."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from streampca.arrays import Array
from streampca.io import urls
from streampca.io.outputs import suffix_of, writing

# The format lets spaces pad a header to any multiple of 64 bytes. NumPy gives a matrix 128, so this
# length is the mark by which we know our own files.
_NPY_HEADER_BYTES = 448
NPY_START = b"\x93NUMPY\1\0" + (_NPY_HEADER_BYTES - 10).to_bytes(2, "little")


def inert(cell: Any) -> Any:
    """A cell that a spreadsheet shows as text instead of running it as a formula."""
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{cell}" if risky and not re.fullmatch(r"-\d+(\.\d+)?", cell) else cell


@contextmanager
def csv_rows(file: IO[bytes]) -> Iterator[Callable[[Sequence[Any]], object]]:
    """A function that adds a row to a CSV file."""
    text = io.TextIOWrapper(file, "utf-8", errors="surrogateescape", newline="")
    writer = csv.writer(text)
    yield lambda row: writer.writerow(map(inert, row))
    text.detach()


@contextmanager
def writing_codes(
    location: urls.Location, options: urls.Options, titles: Sequence[str], k: int
) -> Iterator[Callable[[Sequence[Any], Array], object]]:
    """A function that adds a row of (cells, code): to a CSV under `titles`, or alone to a .npy."""
    suffix = suffix_of(location, ".npy", ".csv")
    with writing(location, options) as file:
        if suffix == ".csv":
            with csv_rows(file) as add:
                add([*titles, *(f"pc{number + 1}" for number in range(k))])
                yield lambda cells, code: add([*cells, *code.tolist()])
            return
        file.seek(_NPY_HEADER_BYTES)  # The header holds the count, which is known only at the end.
        yield lambda _, code: file.write(code.data)
        shape = ((file.tell() - _NPY_HEADER_BYTES) // (8 * k), k)
        header = repr({"descr": "<f8", "fortran_order": False, "shape": shape}).encode()
        file.seek(0)
        file.write((NPY_START + header).ljust(_NPY_HEADER_BYTES - 1) + b"\n")
