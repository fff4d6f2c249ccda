"""Files written for the user. Each appears whole or not at all."""

import contextlib
import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from streampca import urls
from streampca.errors import InputError


def suffix_of(location: urls.Location, *allowed: str) -> str:
    suffix = os.path.splitext(urls.canonical(location))[1].lower()
    if suffix not in allowed:
        raise InputError(f"{urls.canonical(location)} must end with {' or '.join(allowed)}.")
    return suffix


@contextlib.contextmanager
def writing(location: urls.Location, options: urls.Options = None) -> Iterator[IO[bytes]]:
    """A binary file that takes its name once the block ends well."""
    path = urls.local_path(location)
    try:
        if path is None:
            fs, remote_path = urls.filesystem(location, options)
            with fs.open(remote_path, "wb", autocommit=False) as upload:
                yield upload
            upload.commit()
            return
        os.makedirs(os.path.dirname(path), exist_ok=True)
        staged = os.path.join(os.path.dirname(path), f".tmp-{os.urandom(8).hex()}")
        try:
            with open(staged, "xb") as file:
                yield file
            os.replace(staged, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(staged)
    except OSError as error:
        cause = error.strerror or urls.redact(str(error))
        raise InputError(f"Cannot write {urls.canonical(location)}: {cause}.") from error


def inert(cell: Any) -> Any:
    """A cell that a spreadsheet shows as text instead of running it as a formula."""
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{cell}" if risky and not re.fullmatch(r"-\d+(\.\d+)?", cell) else cell


def write_csv(file: IO[bytes], rows: Iterable[Sequence[Any]]) -> None:
    text = io.TextIOWrapper(file, "utf-8", errors="surrogateescape", newline="")
    csv.writer(text).writerows(map(inert, row) for row in rows)
    text.detach()
