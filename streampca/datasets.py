"""Images as the solver sees them: weighted rows that can be streamed, split and sampled."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from streampca.arrays import Array
from streampca.linalg.blocks import Pieces
from streampca.store import pixels
from streampca.store.chunks import CHUNK_BYTES
from streampca.store.log import Store
from streampca.store.snapshot import Snapshot


class Dataset(Protocol):
    @property
    def n_images(self) -> int: ...

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one image."""

    @property
    def dtype(self) -> str: ...

    @property
    def store(self) -> Store | None:
        """Where tasks on a cluster can find what they share."""

    def stream(self) -> Pieces:
        """Weights and rows."""

    def part(self, start: int, stop: int) -> "Dataset":
        """The images of those ranks. It pickles small."""

    def sample(self, ranks: Array) -> "Dataset":
        """The images of those sorted ranks. They only guide the solver, so may go unchecked."""


def split(data: Dataset, n_parts: int) -> list[Dataset]:
    edges = [data.n_images * number // n_parts for number in range(n_parts + 1)]
    return [data.part(start, stop) for start, stop in pairwise(edges) if stop > start]


def weights_at(steps: Array | None, positions: Array) -> Array:
    """Each position's weight, from rows of (first position, weight). None weighs all as 1."""
    if steps is None:
        return np.ones(len(positions))
    weights: Array = steps[np.searchsorted(steps[:, 0], positions, side="right") - 1, 1]
    return weights


@dataclass(frozen=True)
class _Stored:
    snapshot: Snapshot

    @property
    def shape(self) -> tuple[int, ...]:
        return self.snapshot.recipe.shape

    @property
    def dtype(self) -> str:
        return self.snapshot.recipe.dtype

    @property
    def store(self) -> Store:
        return self.snapshot.store


@dataclass(frozen=True)
class StoredRange(_Stored):
    """The images from position `start` to `stop` that are not removed."""

    start: int
    stop: int
    weights: Array | None = None

    @property
    def n_images(self) -> int:
        return self.stop - self.start - len(self.snapshot.removed_in(self.start, self.stop))

    def stream(self) -> Pieces:
        for positions, rows in pixels.live_stream(self.snapshot, self.start, self.stop):
            yield weights_at(self.weights, positions), rows

    def _positions(self, ranks: Array) -> Array:
        earlier = self.start - len(self.snapshot.removed_in(0, self.start))
        return self.snapshot.live_positions(ranks + earlier)

    def part(self, start: int, stop: int) -> "StoredRange":
        first, last = self._positions(np.array([start, stop - 1])).tolist()
        return StoredRange(self.snapshot.cut(first, last + 1), first, last + 1, self.weights)

    def sample(self, ranks: Array) -> "StoredPositions":
        return StoredPositions(self.snapshot, self._positions(ranks), self.weights, check=False)


@dataclass(frozen=True)
class StoredPositions(_Stored):
    """The images at sorted positions, removed or not."""

    positions: Array
    weights: Array | None = None
    check: bool = True

    @property
    def n_images(self) -> int:
        return len(self.positions)

    def stream(self) -> Pieces:
        remote = self.store.storage.remote
        step = (
            pixels.REMOTE_BATCH_BYTES if remote else CHUNK_BYTES
        ) // self.snapshot.recipe.row_bytes
        for start in range(0, self.n_images, max(step, 1)):
            positions = self.positions[start : start + max(step, 1)]
            rows = pixels.take(self.snapshot, positions, check=self.check)
            yield weights_at(self.weights, positions), rows

    def part(self, start: int, stop: int) -> "StoredPositions":
        positions = self.positions[start:stop]
        snapshot = self.snapshot.cut(int(positions[0]), int(positions[-1]) + 1)
        return replace(self, snapshot=snapshot, positions=positions)

    def sample(self, ranks: Array) -> "StoredPositions":
        return replace(self, positions=self.positions[ranks], check=False)


@dataclass(frozen=True)
class ArrayData:
    """The first axis of a NumPy array, or of anything that slices like one, or `rows` of it."""

    array: Any
    rows: range | Array | None = None
    store: Store | None = None

    @property
    def _rows(self) -> range | Array:
        return range(self.array.shape[0]) if self.rows is None else self.rows

    @property
    def n_images(self) -> int:
        return len(self._rows)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape[1:])

    @property
    def dtype(self) -> str:
        return str(np.dtype(self.array.dtype).name)

    def _edges(self) -> Array:
        """Where reads begin: a few megabytes apart, and only where the array's own chunks do."""
        n_rows, row_bytes = (
            self.array.shape[0],
            math.prod(self.shape) * np.dtype(self.dtype).itemsize,
        )
        step, chunks = (
            max(1, CHUNK_BYTES // row_bytes),
            (getattr(self.array, "chunks", None) or [1])[0],
        )
        if isinstance(chunks, int):
            return np.arange(0, n_rows, -(-step // chunks) * chunks)
        edges = np.cumsum([0, *chunks[:-1]])
        starts: Array = edges[np.unique(edges // step, return_index=True)[1]]
        return starts

    def stream(self) -> Pieces:
        rows, edges = self._rows, self._edges()
        cuts = edges - rows.start if isinstance(rows, range) else np.searchsorted(rows, edges)
        for start, stop in pairwise(np.unique([*np.clip(cuts, 0, len(rows)), len(rows)])):
            run = rows[start:stop]
            block = np.asarray(self.array[int(run[0]) : int(run[-1]) + 1])
            block = block if isinstance(run, range) else block[run - run[0]]
            yield np.ones(len(run)), block.reshape(len(run), -1)

    def part(self, start: int, stop: int) -> "ArrayData":
        return ArrayData(self.array, self._rows[start:stop])

    def sample(self, ranks: Array) -> "ArrayData":
        rows = self._rows
        return ArrayData(self.array, ranks + rows.start if isinstance(rows, range) else rows[ranks])


@dataclass(frozen=True)
class Mapped:
    """`function` of each (n, D) block of `data`, which gives (n, `n_values`) of `dtype`."""

    data: Dataset
    function: Callable[[Array], Array]
    n_values: int
    dtype: str

    @property
    def n_images(self) -> int:
        return self.data.n_images

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_values,)

    @property
    def store(self) -> Store | None:
        return self.data.store

    def stream(self) -> Pieces:
        return ((weights, self.function(rows)) for weights, rows in self.data.stream())

    def part(self, start: int, stop: int) -> "Mapped":
        return replace(self, data=self.data.part(start, stop))

    def sample(self, ranks: Array) -> "Mapped":
        return replace(self, data=self.data.sample(ranks))
