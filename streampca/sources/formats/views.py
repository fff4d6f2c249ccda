"""An array seen as a stack of pictures: images first, channels last, in its real units."""

import math
import mmap
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.io.runs import chunk_rows, row_bytes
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
    if view.packing is None and not is_masked(values):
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
        self.chunks = self._chunks(layout)

    def _chunks(self, layout: Layout) -> tuple[int, int]:
        """The rows that are best read together, and a width that gives a real chunk's size."""
        chunks = getattr(self._values, "chunks", None)
        if not isinstance(chunks, tuple):
            # Where the images come last, any run of them is spread over the whole array.
            is_spread = layout.letters.rstrip("-").endswith("n")
            return (max(1, _MOST_RUN_BYTES // row_bytes(self)) if is_spread else 1), 1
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
        key = list(self.key)
        for place, span in zip(self._counting, box, strict=True):
            key[place] = span
        is_rows = key[1:] == [slice(0, side) for side in self._values.shape[1:]]
        block = _loaded(self._values[key[0] if is_rows else tuple(key)])
        block = self.packing.unpack(block) if self.packing else block
        block = block.transpose(self.order).reshape(-1, *self.shape[1:])
        return block if self.packing else block.astype(self.dtype, copy=False)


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
