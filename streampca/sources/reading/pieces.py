"""Cutting a file of many pictures into pieces that can be read side by side.

Read in order, the pieces give exactly what the whole file gives.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import IO, Any

from streampca.errors import InputError
from streampca.io import failures, urls
from streampca.io.urls import Options
from streampca.sources import files
from streampca.sources.formats.images import TIFF_MAGIC
from streampca.sources.formats.members import in_samples
from streampca.sources.kinds import PICTURE_KINDS
from streampca.sources.parts import Part, Piece

_MOST_NAMES = 2**14  # In a piece, which holds them on its way to a worker.
_GZIP_MAGIC = b"\x1f\x8b"
_MOST_GZIP_PIECES = 8  # More would spend most of their time on inflating what comes before them.
_MOST_GZIP_RATIO = 20  # Pictures shrink far less, so a greater ratio means a wrong length.

# A member or page: the offset at which it lies, its name, and what reading it takes.
_Unit = tuple[int, str, Any]


def into_pieces(
    part: Part, n_pieces: int, n_workers: int, options: Options = None
) -> Iterator[Part]:
    """About `n_pieces` parts for `n_workers` to read, or only `part` if it cannot be cut.

    Headers are read as the pieces are taken. A remote file is cut only where that does not
    mean fetching it twice.
    """
    pieces = _pieces(part, n_pieces, n_workers, options)
    first = next(pieces, None)
    if first is None or first.piece is None or first.piece.stop is None:  # It is the only one.
        yield part
        return
    yield first
    yield from pieces


def _pieces(part: Part, n_pieces: int, n_workers: int, options: Options) -> Iterator[Part]:
    can_cut = part.kind in ("zip", "parquet") or (
        part.kind in ("tar", *PICTURE_KINDS) and urls.is_local(part.location)
    )
    if part.problem or not can_cut:
        return
    start = 0
    try:
        with files.open_file(part.location, options, part.size_bytes) as file:
            for piece, size_bytes in _of_file(file, part, n_pieces, n_workers):
                yield part._replace(piece=piece, size_bytes=size_bytes)
                start = piece.stop or 0
    except Exception as error:
        problem = failures.reason(error, part.location)
        # Reading the rest of a tar gives its members up to the damage, and then the cause.
        rest = part._replace(piece=Piece(start, None))
        yield rest if part.kind == "tar" else rest._replace(problem=problem)


def _of_file(
    file: IO[bytes], part: Part, n_pieces: int, n_workers: int
) -> Iterable[tuple[Piece, int]]:
    if part.kind == "dicom":
        from streampca.sources.formats import dicom

        if part.wanted:  # Its images need not be its frames.
            return ()
        return _of_rows(range(dicom.outline(file)[2] + 1), part, n_pieces)
    if part.kind == "parquet":
        from streampca.sources.formats import parquet

        edges = parquet.group_edges(file)
        if len(edges) > n_workers or not urls.is_local(part.location):
            return _of_rows(edges, part, n_pieces)
        # There are too few row groups to go round. As in gzip, a piece then passes over the rows
        # that come before it in its group.
        return _of_rows(range(edges[-1] + 1), part, min(n_workers, _MOST_GZIP_PIECES))
    if part.kind == "image":
        if file.read(4) not in TIFF_MAGIC:
            raise InputError("it has no pages")
        from streampca.sources.formats import tiff

        file.seek(0)
        pages = (
            (int(at * part.size_bytes), str(n), n) for at, n in tiff.page_places(file, part.wanted)
        )
        return _grouped(((page, True) for page in pages), part.size_bytes, n_pieces)
    from streampca.sources.formats import containers, tars, zips

    container = containers.open_container(file, part)
    if isinstance(container, tars.Tar) and container.is_compressed:
        return _of_gzip(file, part.size_bytes, min(n_workers, _MOST_GZIP_PIECES))
    is_zip = part.kind == "zip"
    units = (
        ((member.offset, member.name, zips.entry_of(member) if is_zip else None), is_first)
        for member, is_first in in_samples(container.members())
    )
    return _grouped(units, part.size_bytes, n_pieces)


def _grouped(
    units: Iterable[tuple[_Unit, bool]], size_bytes: int, n_pieces: int
) -> Iterator[tuple[Piece, int]]:
    """Pieces of about equal size, each with its bytes. Each unit says if it may begin a piece."""
    start, names, entries = 0, list[str](), list[Any]()
    for (offset, name, entry), may_begin in units:
        is_due = offset * n_pieces // size_bytes > start * n_pieces // size_bytes
        if may_begin and names and offset > start and (is_due or len(names) >= _MOST_NAMES):
            yield Piece(start, offset, names, entries), offset - start
            start, names, entries = offset, [], []
        names.append(name)
        if entry is not None:
            entries.append(entry)
    yield Piece(start, None, names, entries), size_bytes - start


class _Numerals(Sequence[str]):
    """The names of some rows, which take no memory however many they are."""

    def __init__(self, numbers: range) -> None:
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, place: Any) -> Any:
        found = self._numbers[place]
        return _Numerals(found) if isinstance(found, range) else str(found)


def _of_rows(edges: Sequence[int], part: Part, n_pieces: int) -> Iterator[tuple[Piece, int]]:
    """About equal runs of rows or frames. `edges` are where one may begin, and then their count."""
    n_rows = edges[-1]
    starts = {edges[bisect_left(edges, n_rows * number // n_pieces)] for number in range(n_pieces)}
    for start, stop in pairwise(sorted({*starts, n_rows})):
        numbers = range(start + -start % part.every, stop, part.every)
        piece = Piece(start, stop if stop < n_rows else None, _Numerals(numbers), numbers)
        yield piece, part.size_bytes * (stop - start) // n_rows


def _of_gzip(file: IO[bytes], size_bytes: int, n_pieces: int) -> list[tuple[Piece, int]]:
    """Equal spans of the inflated bytes, each with its share of the file's size.

    A stream cannot be entered half way, so each piece inflates all that comes before it. That pays
    with gzip, which is faster than decoding pictures. bzip2 and xz are not.
    """
    file.seek(0)
    if file.read(2) != _GZIP_MAGIC or n_pieces < 2:
        return []
    # The file ends with its inflated length modulo 2^32. A wrong guess only makes uneven pieces.
    file.seek(-4, 2)
    least = size_bytes * 99 // 100  # gzip adds less than 1% to bytes that it cannot shrink.
    length = least + (int.from_bytes(file.read(4), "little") - least) % 2**32
    length = length if length <= _MOST_GZIP_RATIO * size_bytes else size_bytes
    edges = [*(length * number // n_pieces for number in range(n_pieces)), None]
    return [(Piece(start or 0, stop), size_bytes // n_pieces) for start, stop in pairwise(edges)]
