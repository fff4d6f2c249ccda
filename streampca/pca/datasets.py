"""Images as the solver sees them: weighted rows that can be streamed, split and sampled."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg.blocks import Pieces


class Dataset(Protocol):
    @property
    def n_images(self) -> int: ...

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one image."""

    @property
    def dtype(self) -> str: ...

    @property
    def read_bytes(self) -> int:
        """About how much `stream` reads at a time."""

    def stream(self) -> Pieces:
        """Weights and rows."""

    def part(self, start: int, stop: int) -> Self:
        """The images of those ranks. It pickles small."""

    def sample(self, ranks: Array) -> "Dataset":
        """The images of those sorted ranks. They only guide the solver, so may go unchecked."""


D = TypeVar("D", bound=Dataset)


def split(data: D, n_parts: int) -> list[D]:
    edges = [data.n_images * number // n_parts for number in range(n_parts + 1)]
    return [data.part(start, stop) for start, stop in pairwise(edges) if stop > start]


@dataclass(frozen=True)
class ArrayData:
    """The first axis of a NumPy array, or of anything that slices like one, or `rows` of it."""

    array: Any
    rows: range | Array | None = None
    read_bytes: int = 4 << 20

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
            max(1, self.read_bytes // row_bytes),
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
