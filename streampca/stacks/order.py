"""From rows of images to the row-major order of a file whose axes stand in any order."""

import itertools
import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np

from streampca.arrays import Array, copy_into
from streampca.grids import Grid

Box = tuple[slice, ...]

SLAB_VALUES = 1 << 21
WRITING_BYTES = 32 * SLAB_VALUES  # Beside the blocks: a few slabs, and a library's copies.


def row_order(grid: Grid) -> list[int]:
    """The grid's axes as a store has them: those that count images, then y, x and the channels."""
    letters = [axis.letter for axis in grid.dimensions]
    return sorted(range(len(letters)), key=lambda place: "nyxc".index(letters[place]))


def slab_shape(shape: Sequence[int], most_values: int | None = None) -> tuple[int, ...]:
    """The largest box of at most so many values that follow each other."""
    afters = (math.prod(shape[place + 1 :]) for place in range(len(shape)))
    return tuple(
        max(1, min(side, (most_values or SLAB_VALUES) // max(after, 1)))
        for side, after in zip(shape, afters, strict=True)
    )


def slabs(shape: Sequence[int], most_values: int | None = None) -> Iterator[Box]:
    cuts = (
        [slice(start, min(start + step, side)) for start in range(0, side, step)]
        for side, step in zip(shape, slab_shape(shape, most_values), strict=True)
    )
    return itertools.product(*cuts)


def in_slabs(pieces: Iterable[Array], shape: Sequence[int]) -> Iterator[tuple[Box, Array]]:
    """Each slab with its values, from pieces of any sizes in row-major order."""
    pieces, rest = iter(pieces), np.empty(0)
    for box in slabs(shape):
        parts, n_wanted = [], math.prod(_sides(box))
        while n_wanted:
            rest = rest if len(rest) else next(pieces).reshape(-1)
            parts.append(rest[:n_wanted])
            rest, n_wanted = rest[n_wanted:], n_wanted - len(parts[-1])
        yield box, (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(_sides(box))
    for _ in pieces:  # Their source gets to finish.
        pass


def in_file_order(
    blocks: Iterable[Array], grid: Grid, order: Sequence[int], scratch_folder: str
) -> Iterator[Array]:
    """Contiguous pieces of the array whose axes are the grid's in that `order`."""
    held = row_order(grid)
    shape, axes = [grid.shape[place] for place in held], [held.index(place) for place in order]
    n_counting = len(grid.counting)
    if all(axes[place] == place for place in range(n_counting)):
        inner = [0, *(axis - n_counting + 1 for axis in axes[n_counting:])]
        for block in blocks:
            yield _transposed(block.reshape(-1, *shape[n_counting:]), inner)
        return
    with tempfile.TemporaryFile(dir=scratch_folder) as scratch:
        yield from _through_scratch(in_slabs(blocks, shape), shape, axes, scratch)


def _through_scratch(
    given: Iterable[tuple[Box, Array]], shape: list[int], axes: list[int], scratch: IO[bytes]
) -> Iterator[Array]:
    """A transposition out of core, in two passes.

    Each given slab is transposed by itself. What a slab of the result needs of it is then one run
    of its values.
    """
    boxes, offsets, dtype = [], [], np.dtype(np.float32)
    for box, values in given:
        boxes.append([(box[axis].start, box[axis].stop) for axis in axes])
        offsets.append(scratch.tell())
        scratch.write(_transposed(values, axes).data)
        dtype = values.dtype
    starts, stops = np.moveaxis(np.array(boxes), -1, 0)
    for box in slabs([shape[axis] for axis in axes]):
        out, corner = np.empty(_sides(box), dtype), [run.start for run in box]
        lows, highs = np.maximum(starts, corner), np.minimum(stops, [run.stop for run in box])
        for n in np.flatnonzero((lows < highs).all(axis=1)):
            part = np.empty(highs[n] - lows[n], dtype)
            first = np.ravel_multi_index(tuple(lows[n] - starts[n]), stops[n] - starts[n])
            scratch.seek(offsets[n] + int(first) * dtype.itemsize)
            scratch.readinto(part.data)  # type: ignore[attr-defined]
            out[tuple(map(slice, lows[n] - corner, highs[n] - corner))] = part
        yield out


def _transposed(values: Array, axes: Sequence[int]) -> Array:
    view = values.transpose(axes)
    return view if view.flags.c_contiguous else copy_into(np.empty(view.shape, view.dtype), view)


def _sides(box: Box) -> tuple[int, ...]:
    return tuple(run.stop - run.start for run in box)
