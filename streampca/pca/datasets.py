"""Images as the solver sees them: weighted rows that can be streamed, split and sampled."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from streampca.arrays import Array
from streampca.io.runs import chunk_rows, row_bytes, runs
from streampca.pca.linalg.blocks import Pieces


class Factors(NamedTuple):
    """What the vectors were multiplied by, as by a mask or weights. A kernel may gain by it."""

    values: Array  # (D,)
    scale_bytes: bool  # Whether the rows are `Deferred`, as uint8 pixels times these alone.


class Dataset(Protocol):
    @property
    def n_images(self) -> int: ...

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one image."""

    @property
    def dtype(self) -> str: ...

    @property
    def factors(self) -> Factors | None: ...

    @property
    def read_bytes(self) -> int:
        """About how much `stream` reads at a time."""

    @property
    def least_run(self) -> int:
        """The fewest of an image's values that are worth a read. D or more rules out `read_run`."""

    def stream(self) -> Pieces:
        """Weights and rows. These and those of `read_run` may be `Deferred`."""

    def read_run(self, start: int, stop: int, run: slice) -> Array:
        """A run of the values of the images of those ranks. Unlike `stream`, it may not check."""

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
    factors: Factors | None = None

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

    @property
    def least_run(self) -> int:
        array = self.array  # Only then is a flat view of it free.
        is_plain = isinstance(array, np.ndarray) and (array.ndim == 2 or array.flags.c_contiguous)
        return 1 if is_plain else math.prod(self.shape)

    def read_run(self, start: int, stop: int, run: slice) -> Array:
        rows = self._rows[start:stop]
        which = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        return np.asarray(self.array).reshape(len(self.array), -1)[which, run]

    def stream(self) -> Pieces:
        rows, chunk = self._rows, chunk_rows(self.array)
        if not len(rows):
            return
        n_chunks = math.ceil(max(1, self.read_bytes // row_bytes(self.array)) / chunk)
        for start, stop in runs(self.array, int(rows[0]), int(rows[-1]) + 1, n_chunks * chunk):
            if not len(run := rows[bisect_left(rows, start) : bisect_left(rows, stop)]):
                continue
            block = np.asarray(self.array[int(run[0]) : int(run[-1]) + 1])
            block = block if isinstance(run, range) else block[run - run[0]]
            yield np.ones(len(run)), block.reshape(len(run), -1)

    def part(self, start: int, stop: int) -> "ArrayData":
        return ArrayData(self.array, self._rows[start:stop])

    def sample(self, ranks: Array) -> "ArrayData":
        rows = self._rows
        return ArrayData(self.array, ranks + rows.start if isinstance(rows, range) else rows[ranks])
