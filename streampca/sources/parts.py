"""The records that listing and reading hand out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from streampca.arrays import Array
from streampca.errors import InputError, StreamPCAError
from streampca.io.urls import image_name

BLOCK_BYTES = 8 * 2**20  # The most in one Rows, unless a single image is larger.


class Piece(NamedTuple):
    """Consecutive members of a tar or zip file, or pages of a TIFF."""

    start: int  # In bytes of the file, or of what it inflates to. A TIFF's pages count as equal.
    stop: int | None  # None for the last piece.
    names: Sequence[str] | None = None  # Of the members or pages, if they are known.
    entries: Sequence[Any] = ()  # A zip's directory entries, or the numbers of the pages.


class Part(NamedTuple):
    """One file or array, a piece of a file, or a run of an array's rows.

    `n_rows` is set where rows can be read in any order, and counts those of the whole array.
    `start` and `stop` bound the rows that this part stands for.
    """

    name: str
    stamp: int  # Changes when the content may have.
    kind: str  # See `kinds`.
    size_bytes: int
    n_rows: int | None = None
    start: int = 0
    stop: int = 0
    array: Any = None  # The object, for a source that is not a file.
    chunk_rows: int = 1
    url: str | None = None  # Where to read, if that is not `name`. It may hold secrets.
    key: str | None = None  # The array's path inside an HDF5 or .npz file.
    every: int = 1  # The step between video frames.
    pick: str | None = None  # What follows "#" in the name of the one image that a query wants.
    problem: str | None = None  # Why the part cannot be read, if listing found that out.
    array_start: int = 0  # The row at which `array` begins.
    row_bytes: int = 0  # Of one row as the array holds it.
    holds_lock: bool = False  # Whether the array's library unpacks it for one thread at a time.
    piece: Piece | None = None

    def __repr__(self) -> str:
        rows = "" if self.n_rows is None else f", rows {self.start}:{self.stop}"
        return f"Part({self.name!r}, {self.kind}{rows})"

    @property
    def location(self) -> str:
        return self.url or self.name

    def slice(self, start: int, stop: int) -> "Part":
        """The part for rows `start` to `stop`, counted from the first row of the whole array."""
        start, stop = max(start, self.start), min(stop, self.stop)
        size_bytes = self.size_bytes * (stop - start) // max(1, self.stop - self.start)
        part = self._replace(start=start, stop=stop, size_bytes=size_bytes)
        if self.kind not in ("numpy", "dask"):
            return part
        array = self.array[start - self.array_start : stop - self.array_start]
        if self.kind == "dask":
            from dask.base import optimize

            (array,) = optimize(array)  # Drops the other rows' tasks.
        return part._replace(array=array, array_start=start)


class Rows(NamedTuple):
    """Consecutive images of one part, in the recipe's form."""

    part: Part
    member: str | None
    index: int  # type: ignore[assignment]  # Of the first row; -1 for a lone image.
    pixels: Array  # (n, *recipe.shape)
    label: str | None
    converted: int  # How many changed colour or depth.

    def names(self) -> list[str]:
        indexes = range(self.index, self.index + len(self.pixels))
        return [image_name(self.part.name, self.member, index) for index in indexes]


class Skipped(NamedTuple):
    """An image, or the rest of a file, that could not be read."""

    part: Part
    name: str
    reason: str
    error: type[StreamPCAError] = InputError  # What to raise, for a caller that skips nothing.


class Ignored(NamedTuple):
    """Members of a container that are not images."""

    part: Part
    count: int  # type: ignore[assignment]
