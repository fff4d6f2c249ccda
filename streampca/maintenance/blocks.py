"""A store's images in the sources' arrangement, cut into blocks that are each one task."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.model import Model
from streampca.stacks.order import slab_shape, slabs
from streampca.store import Snapshot
from streampca.store.arrangement import Arrangement
from streampca.store.models import load_model

ModelSource = Callable[[], Model]


def model_source(snapshot: Snapshot) -> ModelSource:
    """It is small to send to a worker."""
    return functools.partial(load_model, snapshot.cut(0, 0))


class Part(NamedTuple):
    """Some images in any order, and just enough of the snapshot to read them."""

    snapshot: Snapshot
    positions: Array

    @classmethod
    def of(cls, snapshot: Snapshot, positions: Array) -> "Part":
        span = (positions.min(), positions.max() + 1) if len(positions) else (0, 0)
        return cls(snapshot.cut(*span), positions)


class Block(NamedTuple):
    """Slots that follow each other, and fill a box on the axes that count images."""

    part: Part
    places: Array  # Of its images in the box. The rest are holes.
    counts: tuple[int, ...]

    def values(self, read: Callable[[Part], Array], shape: Sequence[int], dtype: Any) -> Array:
        """(*counts, *shape), from the rows that `read` gives for its images. Holes are NaN."""
        n_slots = math.prod(self.counts)
        if len(self.places) == n_slots:
            rows = read(self.part).astype(dtype, copy=False)
        else:
            rows = np.full((n_slots, math.prod(shape)), np.nan, dtype)
            if len(self.places):
                rows[self.places] = read(self.part)
        return rows.reshape(*self.counts, *shape)


def blocks(snapshot: Snapshot, arrangement: Arrangement, most_slots: int) -> Iterator[Block]:
    start = 0
    for box in slabs(arrangement.counts, max(1, most_slots)):
        counts = tuple(run.stop - run.start for run in box)
        own = slice(*np.searchsorted(arrangement.slots, [start, start + math.prod(counts)]))
        part = Part.of(snapshot, arrangement.positions[own])
        yield Block(part, arrangement.slots[own] - start, counts)
        start += math.prod(counts)


def lazy_blocks(
    what: str,
    snapshot: Snapshot,
    arrangement: Arrangement,
    read: Callable[[Part], Array],
    shape: Sequence[int],
    dtype: Any,
    most_slots: int,
) -> Any:
    """`Block.values` for all the slots, as a Dask array with a chunk for each block."""
    counts, cut = arrangement.counts, blocks(snapshot, arrangement, most_slots)
    tasks = (functools.partial(block.values, read, shape, dtype) for block in cut)
    chunk = (*slab_shape(counts, max(1, most_slots)), *shape)
    return lazy_array(what, snapshot, tasks, (*counts, *shape), chunk, dtype)


def lazy_array(
    what: str,
    snapshot: Snapshot,
    tasks: Iterable[Callable[[], Array]],
    shape: tuple[int, ...],
    chunk: tuple[int, ...],
    dtype: Any,
) -> Any:
    """The `tasks` give the chunks in row-major order. `what` tells it from the commit's others."""
    import dask.array
    from dask.base import tokenize

    if not math.prod(shape):
        return dask.array.empty(shape, dtype=dtype)
    chunks = dask.array.core.normalize_chunks(chunk, shape)
    name = f"{what}-" + tokenize(snapshot.store.name, snapshot.commit.id, chunks, np.dtype(dtype))
    corners = np.ndindex(*map(len, chunks))
    graph = {(name, *corner): (task,) for corner, task in zip(corners, tasks, strict=True)}
    return dask.array.Array(graph, name, chunks, dtype=dtype)
