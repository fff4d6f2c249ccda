"""The records that listing and reading hand out."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError, StreamPCAError
from streampca.grids import Grid
from streampca.io.urls import image_name
from streampca.recipe import Recipe, selection_of
from streampca.sources.changes import UNCHANGED, Change

BLOCK_BYTES = 8 * 2**20  # The most in one Rows, unless a single image is larger.
INPUT_BYTES = BLOCK_BYTES  # A network is given about so many at once: 32 photographs, for DINOv2.


class Piece(NamedTuple):
    """Consecutive members of a tar or zip file, or pages of a TIFF."""

    start: int  # In bytes of the file, or of what it inflates to. A TIFF's pages count as equal.
    stop: int | None  # None for the last piece.
    names: Sequence[str] | None = None  # Of the members or pages, if they are known.
    entries: Sequence[Any] = ()  # A zip's directory entries, or the numbers of the pages.


class Wanted(NamedTuple):
    """What the user and the store say about how arrays are to be read."""

    recipe: Recipe | None = None
    axes: str | None = None
    select: tuple[str, ...] | None = None
    has_patches: bool = False
    is_query: bool = False

    @classmethod
    def by(cls, recipe: Recipe, *, is_query: bool = False) -> "Wanted":
        return cls(recipe, recipe.axes, recipe.select, recipe.patches is not None, is_query)

    @property
    def selection(self) -> dict[str, int | slice]:
        return selection_of(self.select)

    @property
    def for_pictures(self) -> "Wanted | None":
        """None where picture files are to be read as they were saved."""
        return self if self.axes or self.select else None


class Layout(NamedTuple):
    """How an array is read as pictures."""

    shape: tuple[int, ...]
    letters: str  # One for each axis, as in `--axes`, or "-" where one place on it is taken.
    spans: tuple[range, ...]  # What is selected of each axis.
    is_guessed: bool = False  # Whether only the shape gave the letters.

    def _places(self, letter: str) -> list[int]:
        return [place for place, own in enumerate(self.letters) if own == letter]

    @property
    def picture(self) -> tuple[int, ...]:
        """(H, W), (H, W, C) or (D,)."""
        height, width, channels = ([len(self.spans[p]) for p in self._places(x)] for x in "yxc")
        return (*height, *width, *([math.prod(channels)] if channels or not height else []))

    @property
    def counts(self) -> tuple[int, ...]:
        """The whole lengths of the axes that count images. A lone picture has none."""
        return tuple(self.shape[place] for place in self._places("n"))

    @property
    def n_selected(self) -> int:
        return math.prod(len(self.spans[place]) for place in self._places("n"))

    def numbers(self, selected: Array) -> Array:
        """From places among the selected images to places among all of the array's."""
        spans = [self.spans[place] for place in self._places("n")]
        places = np.unravel_index(selected, [len(span) for span in spans])
        shifted = [place + span.start for place, span in zip(places, spans, strict=True)]
        return np.asarray(np.ravel_multi_index(shifted, self.counts))

    def on(self, shape: Sequence[int]) -> "Layout":
        """The layout for the array as it is now. Only its count of images may have changed."""
        first = self.letters.find("n")
        if tuple(shape) != tuple(shape[p] if p == first else n for p, n in enumerate(self.shape)):
            raise InputError("its shape changed while it was being read")
        return self._replace(shape=tuple(shape))


class Part(NamedTuple):
    """One file or array, a piece of a file, or a run of an array's rows.

    `n_rows` is set where rows can be read in any order, and counts those of the whole array.
    `start` and `stop` bound the rows that this part stands for. All three count only the rows that
    `--select` and `--every` leave, and `numbers` gives those by which they are named.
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
    every: int = 1  # The step between frames, pages or rows.
    pick: str | None = None  # What follows "#" in the name of the one image that a query wants.
    problem: str | None = None  # Why the part cannot be read, if listing found that out.
    array_start: int = 0  # The row at which `array` begins.
    row_bytes: int = 0  # Of one row as the array holds it.
    holds_lock: bool = False  # Whether the array's library unpacks it for one thread at a time.
    piece: Piece | None = None
    layout: Layout | None = None  # Of an array, once its header has been read.
    units: str = ""  # Of an array's values, if its file says.
    wanted: Wanted | None = None  # For a file of pictures, the `--axes` and `--select` if any.
    grid: Grid | None = None  # Of an object. A file's is read with its first pictures.
    changes: Change = UNCHANGED  # What making `array` of a PIL image did to it.

    def __repr__(self) -> str:
        rows = "" if self.n_rows is None else f", rows {self.start}:{self.stop}"
        return f"Part({self.name!r}, {self.kind}{rows})"

    @property
    def location(self) -> str:
        return self.url or self.name

    @property
    def is_first(self) -> bool:
        """Whether it is a whole file, or the first run or piece of one."""
        return not (self.start or (self.piece and self.piece.start))

    @property
    def is_thinned(self) -> bool:
        """Whether some of an array's rows are left out."""
        layout = self.layout
        return layout is not None and (
            self.every > 1 or layout.n_selected < math.prod(layout.counts)
        )

    def numbers(self, start: int, stop: int) -> Array:
        rows = np.arange(start, stop)
        return self.layout.numbers(rows * self.every) if self.layout and self.is_thinned else rows

    def number(self, row: int) -> int:
        return int(self.numbers(row, row + 1)[0])

    def with_every(self, every: int) -> "Part":
        """The part for every nth frame, page or row. Another step makes it be read again."""
        stop = -(-self.stop // every)
        n_rows = self.n_rows and stop
        return self._replace(every=every, stamp=self.stamp ^ (every - 1), stop=stop, n_rows=n_rows)

    def slice(self, start: int, stop: int) -> "Part":
        """The part for rows `start` to `stop`, counted from the first row of the whole array."""
        start, stop = max(start, self.start), min(stop, self.stop)
        size_bytes = self.size_bytes * (stop - start) // max(1, self.stop - self.start)
        part = self._replace(start=start, stop=stop, size_bytes=size_bytes)
        part = part if part.is_first else part._replace(grid=None)
        if self.kind not in ("numpy", "dask") or self.is_thinned:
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
    changes: Change
    grid: Callable[[], Grid] | None = None  # See `Pictures`, as for the next.
    inputs: Sequence[Array] = ()
    embeddings: Array | None = None  # Of queries that need no network, such as stored images.

    @property
    def converted(self) -> int:
        """How many changed colour or depth."""
        return len(self.pixels) if Change.CONVERTED in self.changes else 0

    @property
    def held_bytes(self) -> int:
        return self.pixels.nbytes + sum(one.nbytes for one in self.inputs)

    def named_grid(self) -> Grid | None:
        """Its file's grid, unless that is plain. Call it while the file is open."""
        grid = self.grid() if self.grid else None
        return None if grid and grid.is_plain else grid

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
