"""Tables and codes as files."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from streampca import urls
from streampca.arrays import Array
from streampca.outputs.files import suffix_of, writing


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
        # NumPy pads a header so that its count of rows can grow in place.
        header = {"descr": "<f8", "fortran_order": False, "shape": (0, k)}
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()
        yield lambda _, code: file.write(code.data)
        n_rows = (file.tell() - start) // (8 * k)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (n_rows, k)})
