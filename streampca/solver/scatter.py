"""The scatter matrix of a changing set of images, as an operator.

Fit, update, merge and remove differ only in its terms: summaries of earlier images, images to
add, and images to take out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.datasets import Dataset
from streampca.linalg import tall
from streampca.linalg.coarse import Coarse
from streampca.linalg.estimate import N_PROBES, probes
from streampca.scratch import Checkpoints
from streampca.solver.passes import Moments, Passes
from streampca.summary import Summary


class Product(NamedTuple):
    """What else a pass finds, in the frame's units, about the exact mean."""

    sketch: Array  # The scatter matrix times each probe.
    weight: float
    offset: Array  # The mean less the origin.
    total: float
    suspects: Array
    new_explained: float | None  # Meant for rows that begin with the first summary's components.


@dataclass(frozen=True)
class Scatter:
    summaries: Sequence[Summary] = ()
    added: Dataset | None = None
    removed: Dataset | None = None
    checkpoints: Checkpoints | None = None

    @property
    def n_added(self) -> int:
        return self.added.n_images if self.added else 0

    @property
    def n_removed(self) -> int:
        return self.removed.n_images if self.removed else 0

    @property
    def n_images(self) -> int:
        return sum(summary.n_images for summary in self.summaries) + self.n_added - self.n_removed

    @property
    def n_values(self) -> int:
        return math.prod(self.added.shape) if self.added else len(self.summaries[0].mean)

    def times(
        self, passes: Passes, title: str, rows: Array, coarse: tuple[Array, Coarse] | None = None
    ) -> tuple[Array, Product]:
        """The scatter matrix, less the summaries' floors, times each row, by one pass.

        `coarse` gives the same rows in that space.
        """
        frame, n_values = passes.frame, rows.shape[1]
        if self.added:
            total = self._read(passes, title, self.added, *(coarse or (rows, None)))
        else:
            products = np.zeros((len(rows) + N_PROBES, n_values), rows.dtype)
            total = Moments(0.0, np.zeros(n_values), 0.0, products, rows[:0], np.empty(0))
        weight, sums, squares, products, suspects, _ = total
        shifts = [(summary.mean - frame.origin) / frame.scale for summary in self.summaries]
        explained = None
        if self.summaries and self.added:
            explained = _explained(total, rows[: self.summaries[0].k], shifts[0])
        if self.removed:
            gone = self._read(passes, "Removing", self.removed, rows, None)
            weight, sums, squares = weight - gone.weight, sums - gone.sums, squares - gone.squares
            products -= gone.products

        def add(directions: Array, scatters: Array) -> None:
            directions = directions.astype(rows.dtype, copy=False)
            overlaps = [tall.inner(these, directions) for these in (rows, probes(n_values))]
            tall.add_mix(products, np.concatenate(overlaps) * scatters, directions)

        for summary, shift in zip(self.summaries, shifts, strict=True):
            add(summary.basis, (summary.scatters - summary.floor) / frame.scale**2)
            weight, sums = weight + summary.weight, sums + summary.weight * shift
            squares += summary.total / frame.scale**2 + summary.weight * (shift @ shift)
        offset = sums / weight
        add(np.array([*shifts, offset]), np.array([*(s.weight for s in self.summaries), -weight]))
        return products[: len(rows)], Product(
            products[len(rows) :].copy(),
            float(weight),
            offset,
            float(squares - weight * (offset @ offset)),
            suspects,
            explained,
        )

    def _read(
        self, passes: Passes, title: str, data: Dataset, rows: Array, coarse: Coarse | None
    ) -> Moments:
        def run() -> Moments:
            return passes.multiply(title, data, rows, coarse, probe=True)

        if self.checkpoints is None:
            return run()
        inputs = [rows, passes.frame.origin, np.array([passes.frame.scale, data is self.added])]
        return Moments(*self.checkpoints.recall(inputs, run))


def _explained(moments: Moments, rows: Array, centre: Array) -> float | None:
    """The share of the squares about `centre` that lies along `rows`."""
    weight, sums, squares, products = moments[:4]
    along_centre, along_sums = tall.inner(np.array([centre, sums]), rows)
    along = np.vecdot(rows, products[: len(rows)]).sum(dtype=np.float64)
    along += along_centre @ (weight * along_centre - 2 * along_sums)
    squares += centre @ (weight * centre - 2 * sums)
    return float(np.clip(along / squares, 0, 1)) if squares > 0 else None
