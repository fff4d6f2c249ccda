"""The scatter matrix of a changing set of images, as an operator.

Fit, update, merge and remove differ only in its terms: the states of earlier images (priors),
images to add, and images to take out.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array, Rows
from streampca.pca.datasets import Dataset
from streampca.pca.kernels.base import Operand
from streampca.pca.linalg import tall
from streampca.pca.linalg.blocks import Centering
from streampca.pca.linalg.estimate import N_PROBES, probes
from streampca.pca.solver.passes import Moments, Passes
from streampca.pca.state import PCAState

# Gives the result of a pass with these inputs: a saved one, or else that of the function.
Checkpoint = Callable[[Sequence[Array], Callable[[], Sequence[Any]]], Sequence[Any]]


class Totals(NamedTuple):
    """The exact sums of all the images, in working coordinates."""

    weight: float
    offset: Array  # The mean less the origin. Both are zero where no mean is taken out.
    trace: float  # The scatter matrix's.

    def mean(self, centering: Centering) -> Array:
        mean: Array = centering.origin + self.offset * centering.scale
        return mean


class Product(NamedTuple):
    """What else a pass finds, in working coordinates, about the exact mean."""

    sketch: Array  # The scatter matrix times each probe.
    totals: Totals
    worst_rows: Array
    new_explained: float | None  # Meant for rows that begin with the first prior's components.


@dataclass(frozen=True)
class ScatterOperator:
    priors: Sequence[PCAState] = ()
    added: Dataset | None = None
    removed: Dataset | None = None
    checkpoint: Checkpoint | None = None
    n_masked: int = 0  # Values that are 0 in every image, and so hold no noise.
    center: bool = True  # A solve sets it from its options.

    @property
    def n_added(self) -> int:
        return self.added.n_images if self.added else 0

    @property
    def n_removed(self) -> int:
        return self.removed.n_images if self.removed else 0

    @property
    def n_images(self) -> int:
        return sum(pca.n_images for pca in self.priors) + self.n_added - self.n_removed

    @property
    def n_free(self) -> int:
        return self.n_images - self.center

    @property
    def n_values(self) -> int:
        return math.prod(self.added.shape) if self.added else len(self.priors[0].mean)

    def offset(self, sums: Array, weight: float) -> Array:
        """The point that the scatter is about, less the origin, from sums about the origin."""
        return sums / (weight or 1) if self.center else np.zeros_like(sums)

    def centred(self, images: Array) -> Array:
        """A few images, about their own such point. They are overwritten."""
        images -= self.offset(images.sum(axis=0), len(images))
        return images

    def shifts(self, centering: Centering) -> list[Array]:
        """The priors' means, in working coordinates."""
        return [(pca.mean - centering.origin) / centering.scale for pca in self.priors]

    def totals(self, centering: Centering, weight: float, sums: Array, squares: float) -> Totals:
        """From the weighted sums, about the origin, of the images that were read."""
        for pca, shift in zip(self.priors, self.shifts(centering), strict=True):
            weight, sums = weight + pca.weight, sums + pca.weight * shift
            squares += pca.total / centering.scale**2 + pca.weight * (shift @ shift)
        offset = self.offset(sums, weight)
        return Totals(float(weight), offset, float(squares - weight * (offset @ offset)))

    def matmat(
        self, passes: Passes, title: str, rows: Array, operand: Operand
    ) -> tuple[Array, Product]:
        """`rows` times the scatter matrix less the priors' backgrounds. `operand` holds them."""
        centering, n_values = passes.centering, rows.shape[1]
        if self.added:
            total = self._read(passes, title, self.added, operand)
        else:
            products = np.zeros((len(rows) + N_PROBES, n_values), rows.dtype)
            total = Moments(0.0, np.zeros(n_values), 0.0, products, rows[:0], np.empty(0))
        weight, sums, squares, products, worst_rows, _ = total
        shifts, explained = self.shifts(centering), None
        if self.priors and self.added:
            explained = _explained(total, rows[: self.priors[0].k], shifts[0])
        if self.removed:
            gone = self._read(passes, "Removing", self.removed, operand)
            weight, sums, squares = weight - gone.weight, sums - gone.sums, squares - gone.squares
            products -= gone.products

        def add(directions: Rows, eigenvalues: Array) -> None:
            """Add the term `directions.T @ diag(eigenvalues) @ directions` to the matrix."""
            directions = np.asarray(directions, rows.dtype)
            # A first pass begins with a prior's eigenvectors, which its term only scales.
            n_own = len(directions) * np.array_equal(rows[: len(directions)], directions)
            for number in range(n_own):
                products[number] += float(eigenvalues[number]) * rows[number]
            overlaps = [tall.inner(these, directions) for these in (rows[n_own:], probes(n_values))]
            weights = np.concatenate(overlaps) * eigenvalues
            tall.add_combined_rows(products[n_own:], weights, directions)

        for pca in self.priors:
            add(pca.basis, (pca.eigenvalues - pca.background) / centering.scale**2)
        totals = self.totals(centering, weight, sums, squares)
        weights = [*(pca.weight for pca in self.priors), -totals.weight]
        add(np.array([*shifts, totals.offset]), np.array(weights))
        product = Product(products[len(rows) :].copy(), totals, worst_rows, explained)
        return products[: len(rows)], product

    def _read(self, passes: Passes, title: str, data: Dataset, operand: Operand) -> Moments:
        run = functools.partial(passes.multiply, title, data, operand, probe=True)
        if self.checkpoint is None:
            return run()
        origin, scale, _ = passes.centering
        inputs = [operand.rows, origin, np.array([scale, data is self.added])]
        return Moments(*self.checkpoint(inputs, run))


def _explained(moments: Moments, rows: Array, centre: Array) -> float | None:
    """The share of the squares about `centre` that lies along `rows`."""
    weight, sums, squares, products = moments[:4]
    along_centre, along_sums = tall.inner(np.array([centre, sums], rows.dtype), rows)
    along = np.vecdot(rows, products[: len(rows)]).sum(dtype=np.float64)
    along += along_centre @ (weight * along_centre - 2 * along_sums)
    squares += centre @ (weight * centre - 2 * sums)
    return float(np.clip(along / squares, 0, 1)) if squares > 0 else None
