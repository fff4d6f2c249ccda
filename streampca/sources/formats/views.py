"""An array seen as a stack of pictures: images first, channels last, in its real units."""

import math
import mmap
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from streampca.arrays import Array, copy_into
from streampca.io.runs import chunk_rows, row_bytes
from streampca.sources.formats import spread
from streampca.sources.formats.packing import float_for, packing_of
from streampca.sources.formats.variables import Variable
from streampca.sources.parts import BLOCK_BYTES, Layout

_MOST_RUN_BYTES = 8 * BLOCK_BYTES


def is_a(source: object, module: str, name: str) -> bool:
    """`isinstance`, without importing a library that the caller has not.

    Another thread may be half way through importing it.
    """
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def is_dask(array: object) -> bool:
    return is_a(array, "dask.array", "Array")


def is_masked(array: Any) -> bool:
    """Whether an array has, or as a Dask array may have, masked values."""
    if is_dask(array):
        return is_a(getattr(array, "_meta", None), "numpy.ma", "MaskedArray")
    return is_a(array, "numpy.ma", "MaskedArray") and bool(np.ma.is_masked(array))


def stack_of(variable: Variable, layout: Layout) -> Any:
    """The array's images, as something that has a shape and a dtype, and takes a slice of rows."""
    values, view = variable.values, _View(variable, layout)
    is_lazy = isinstance(values, np.ndarray) or is_dask(values)
    if view.packing is None and not is_masked(values) and not view.is_spread:
        if layout.letters in ("nc", "nyx", "nyxc") and view.shape == layout.shape:
            return values
        if is_lazy and sorted(layout.letters) in (list("cn"), list("nxy"), list("cnxy")):
            return values[*view.key].transpose(view.order)  # Its slices travel light.
    return view


class _View:
    """Rows are numbered in row-major order over the whole of every axis that counts images."""

    def __init__(self, variable: Variable, layout: Layout) -> None:
        self._values = values = variable.values
        letters = layout.letters
        self._counting = [place for place, letter in enumerate(letters) if letter == "n"]
        self._sides = layout.counts
        self.order = sorted(range(len(letters)), key=lambda place: "-nyxc".index(letters[place]))
        self.key = [slice(span.start, span.stop) for span in layout.spans]
        for place in self._counting:
            self.key[place] = slice(0, layout.shape[place])
        self.shape = (math.prod(self._sides), *layout.picture)
        self.packing = packing_of(variable.attributes, values.dtype)
        self.dtype = self.packing.dtype if self.packing else values.dtype
        if is_masked(values):
            self.dtype = float_for(self.dtype)
        self.chunks = self._chunks()
        in_file = range(len(letters))[:: -1 if getattr(values, "is_fortran", False) else 1]
        self._inner = [place for place in in_file if letters[place] != "n"]  # Slowest first.
        self._inner_sides = tuple(len(layout.spans[place]) for place in self._inner)
        self.is_spread = (
            "".join(letters[place] for place in in_file).rstrip("-").endswith("n")
            and not isinstance(values, np.ndarray)
            and not isinstance(getattr(values, "chunks", None), tuple)
            and math.prod(layout.picture) >= spread.LEAST_VALUES
        )

    def _chunks(self) -> tuple[int, int]:
        """The rows that are best read together, and a width that gives a real chunk's size."""
        chunks = getattr(self._values, "chunks", None)
        if not isinstance(chunks, tuple):
            return 1, 1
        sides = [int(np.max(side)) for side in chunks]
        n_rows = 1
        for number, place in enumerate(self._counting):
            if sides[place] > 1:
                n_rows = sides[place] * math.prod(self._sides[number + 1 :])
                break
        return n_rows, max(1, math.prod(sides) // max(1, n_rows))

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        blocks = [self._read(box) for box in _boxes(self._sides, start, stop)]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def _read(self, box: tuple[slice, ...]) -> Array:
        return self._images(self._stored(self.key, box).transpose(self.order))

    def _stored(self, key: list[slice], box: tuple[slice, ...]) -> Array:
        """The values at `key`, of the images in `box`."""
        key = list(key)
        for place, span in zip(self._counting, box, strict=True):
            key[place] = span
        is_rows = key[1:] == [slice(0, side) for side in self._values.shape[1:]]
        return _loaded(self._values[key[0] if is_rows else tuple(key)])

    def _images(self, block: Array) -> Array:
        """From stored values, whose axes are in the order of the images' own."""
        if not block.flags.c_contiguous:
            block = copy_into(np.empty(block.shape, block.dtype), block)
        block = block.reshape(-1, *self.shape[1:])
        return self.packing.unpack(block) if self.packing else block.astype(self.dtype, copy=False)

    def tile(self, rows: range, columns: range) -> Array:
        """See `spread.Spread`."""
        out = np.empty((len(rows), len(columns)), self._values.dtype)
        left, key = 0, list(self.key)
        for inner_box in _boxes(self._inner_sides, columns.start, columns.stop):
            for place, span in zip(self._inner, inner_box, strict=True):
                first = self.key[place].start
                key[place] = slice(first + span.start, first + span.stop)
            top, width = 0, math.prod(span.stop - span.start for span in inner_box)
            for box in _boxes(self._sides, rows.start, rows.stop):
                block = self._stored(key, box).transpose(self._counting + self._inner)
                block = block.reshape(-1, width)
                copy_into(out[top : top + len(block), left : left + width], block)
                top += len(block)
            left += width
        return out

    def images_of(self, matrix: Array) -> Array:
        """See `spread.Spread`."""
        order = [1 + self._inner.index(place) for place in self.order if place in self._inner]
        return self._images(matrix.reshape(-1, *self._inner_sides).transpose(0, *order))


def _boxes(sides: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[slice, ...]]:
    """The fewest boxes that hold the places `start` to `stop` of a grid, in row-major order."""
    if not sides:
        yield ()
        return
    inner = math.prod(sides[1:])
    while start < stop:
        first, offset = divmod(start, inner)
        if not offset and (n_whole := (stop - start) // inner):
            yield (slice(first, first + n_whole), *(slice(0, side) for side in sides[1:]))
            start += n_whole * inner
        else:
            end = min(inner, offset + stop - start)
            yield from ((slice(first, first + 1), *box) for box in _boxes(sides[1:], offset, end))
            start += end - offset


def shared_rows(array: Any) -> int:
    """How many rows are best left to one reader."""
    return spread.window_rows(array) if _is_spread(array) else chunk_rows(array)


def in_order(array: Any, start: int, stop: int) -> Any:
    """The array, or a stand-in that is faster for reading these rows from first to last."""
    is_long = (stop - start) * row_bytes(array) > spread.LEAST_BYTES
    return spread.Windowed(array, stop) if is_long and _is_spread(array) else array


def _is_spread(array: Any) -> bool:
    return isinstance(array, _View) and array.is_spread


def run_rows(array: Any) -> int:
    """How many rows to read at a time: whole chunks, or part of them where that is too much."""
    chunk, most = chunk_rows(array), max(1, BLOCK_BYTES // row_bytes(array))
    if chunk <= most:
        return most // chunk * chunk
    if is_dask(array):
        return chunk
    # One chunk is decoded whole in any case.
    most_bytes = max(_MOST_RUN_BYTES, math.prod(array.chunks) * int(array.dtype.itemsize))
    return min(chunk, max(1, most_bytes // row_bytes(array)))


def take(array: Any, start: int, stop: int) -> Array:
    """Rows of any array as a NumPy array."""
    return _loaded(array[start:stop])


def _loaded(rows: Any) -> Array:
    if is_dask(rows):
        rows = _computed(rows)
    if is_masked(rows):
        return np.asarray(rows.astype(float_for(rows.dtype)).filled(np.nan))
    if isinstance(rows, np.memmap) and rows.mode != "c":
        return _copied_and_released(rows)
    return np.asarray(rows)


def _computed(rows: Any) -> Any:
    """This already runs inside a task, so only blocks persisted on a cluster need a scheduler."""
    distributed = sys.modules.get("distributed")
    if distributed is None or not distributed.futures_of(rows):
        return rows.compute(scheduler="synchronous")
    try:
        distributed.get_worker()
    except ValueError:
        return rows.compute()
    with distributed.worker_client() as client:
        return client.compute(rows).result()


def _copied_and_released(rows: Array) -> Array:
    """Pages of a shared mapping count as resident until they are handed back."""
    copy = np.array(rows, subok=False)
    base: Any = rows
    while isinstance(base, np.ndarray):
        base = base.base
    if sys.platform != "win32" and isinstance(base, mmap.mmap):
        base.madvise(mmap.MADV_DONTNEED)
    return copy
