"""The matrix M whose Gram matrix is the scatter matrix, and the terms that make up its rows."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array, Rows
from streampca.pca.datasets import Dataset
from streampca.pca.linalg.blocks import Centering, Centred, regrouped
from streampca.pca.solver.start import padded


class Images(NamedTuple):
    data: Dataset

    def tiles(self, run: slice, height: int) -> Iterator[Array]:
        data = self.data
        if data.least_run >= math.prod(data.shape):
            pieces = ((weights, rows[:, run]) for weights, rows in data.stream())
            return (rows for _, rows in regrouped(pieces, height))
        firsts = range(0, data.n_images, height)
        return (data.read_run(at, min(at + height, data.n_images), run) for at in firsts)

    def centering(self, of_images: Centering) -> Centering:
        return of_images


class Earlier(NamedTuple):
    """Rows of an earlier state. Its mean counts as one heavy image. Its basis is not centred."""

    rows: Rows
    is_mean: bool = False

    def tiles(self, run: slice, height: int) -> Iterator[Array]:
        yield self.rows[:, run]

    def centering(self, of_images: Centering) -> Centering:
        origin, _, dtype = of_images
        return of_images if self.is_mean else Centering(np.zeros(len(origin), dtype), 1.0, dtype)


Term = Images | Earlier


def tiles(
    terms: Sequence[Term], centering: Centering, run: slice, height: int
) -> Iterator[tuple[slice, Centred]]:
    """A run of the terms' columns in working coordinates, by blocks of rows, with their places."""
    first, centering = 0, centering._replace(origin=centering.origin[run])
    for term in terms:
        for rows in term.tiles(run, height):
            yield slice(first, first + len(rows)), Centred(rows, term.centering(centering))
            first += len(rows)


class Weighting(NamedTuple):
    """What turns the terms' rows X, which lie about any origin, into M = (I - u u') diag(roots) X.

    Taking out the mean is a projection on the short side, so no task has to know the mean.
    """

    roots: Array  # Of each image's weight, and of each earlier direction's eigenvalue.
    # u as a row: the roots of the images and means alone, at length 1. No row takes no mean out.
    units: Array

    def coefficients(self, rows: Array) -> Array:
        """S such that `S @ X` is `rows @ M`, for rows at right angles to u."""
        scaled: Array = rows * self.roots
        return scaled

    def centred(self, codes: Array) -> Array:
        """`V @ M.T`, from `codes` = `X @ V.T`."""
        rows: Array = codes.T * self.roots
        rows -= rows @ self.units.T @ self.units
        return rows

    def widened(self, rows: Array, width: int, rng: np.random.Generator) -> Array:
        """Orthonormal `rows` at right angles to u, with random ones up to `width`."""
        n_units = len(self.units)
        return padded(np.concatenate([self.units, rows]), width + n_units, rng)[n_units:]
