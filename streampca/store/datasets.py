"""A store's images as the solver's datasets."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.pca.datasets import Factors
from streampca.pca.linalg.blocks import Pieces
from streampca.pca.transforms.functions import NONE
from streampca.store import vectors
from streampca.store.snapshot import Snapshot
from streampca.store.transforms import load_unfilled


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
        return vectors.form(self.snapshot).shape

    @property
    def dtype(self) -> str:
        return vectors.form(self.snapshot).dtype

    @property
    def factors(self) -> Factors | None:
        transform = load_unfilled(self.snapshot)
        if transform.factors is None:
            return None
        is_linear = transform.function == NONE and self.snapshot.recipe.dtype == "uint8"
        return Factors(transform.factors[:], is_linear and self.dtype == "float32")

    @property
    def read_bytes(self) -> int:
        return self.snapshot.store.storage.batch_bytes

    @property
    def least_run(self) -> int:
        return vectors.least_run(self.snapshot, vectors.transform_of(self.snapshot))


@dataclass(frozen=True)
class StoredRange(_Stored):
    """The images from position `start` to `stop` that are not removed."""

    start: int
    stop: int
    weights: Array | None = None

    @property
    def n_images(self) -> int:
        return self.snapshot.n_live(self.start, self.stop)

    def stream(self) -> Pieces:
        for positions, rows in vectors.live_stream(self.snapshot, self.start, self.stop):
            yield weights_at(self.weights, positions), rows

    def _positions(self, ranks: Array) -> Array:
        earlier = self.snapshot.n_live(0, self.start)
        return self.snapshot.live_positions(ranks + earlier)

    def read_run(self, start: int, stop: int, run: slice) -> Any:
        return vectors.take_run(self.snapshot, self._positions(np.arange(start, stop)), run)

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
        for positions, rows in vectors.gathered(self.snapshot, self.positions, check=self.check):
            yield weights_at(self.weights, positions), rows

    def read_run(self, start: int, stop: int, run: slice) -> Any:
        return vectors.take_run(self.snapshot, self.positions[start:stop], run)

    def part(self, start: int, stop: int) -> "StoredPositions":
        positions = self.positions[start:stop]
        snapshot = self.snapshot.cut(int(positions[0]), int(positions[-1]) + 1)
        return replace(self, snapshot=snapshot, positions=positions)

    def sample(self, ranks: Array) -> "StoredPositions":
        return replace(self, positions=self.positions[ranks], check=False)
