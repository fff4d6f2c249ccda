"""One task's images in blocks, and the two products of a block with a basis."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.datasets import Dataset
from streampca.linalg import digits
from streampca.linalg.blocks import Centred, Frame, regrouped, row_squares
from streampca.linalg.coarse import Coarse
from streampca.linalg.estimate import N_PROBES, probes


class Block(NamedTuple):
    weights: Array
    images: Centred
    codes: Array  # Their products with the basis, then with any probes.
    squares: Array  # Each one's sum of squares.
    rounded: bool = False

    def combinations(self) -> Iterator[tuple[slice, Array, Array]]:
        """By runs of columns: the weighted sums of the images times each code, and alone."""
        rows, frame = self.images
        if self.rounded and frame and (self.weights == 1).all():
            yield from digits.combinations(self.codes.T.copy(), rows, frame.origin)
            return
        shares = np.empty((len(self.codes), self.codes.shape[1] + 1), self.codes.dtype)
        shares[:, -1] = self.weights
        np.multiply(self.codes, shares[:, -1:], out=shares[:, :-1])
        for columns, slab in self.images.slabs():
            products = (slab.T @ shares).T
            yield columns, products[:-1], products[-1]


class Reader(NamedTuple):
    data: Dataset
    frame: Frame
    most_rows: int

    @property
    def block_rows(self) -> int:
        """So that the last block is as large as the others."""
        return -(-self.data.n_images // -(-self.data.n_images // self.most_rows))

    def projected(self, basis: Array, coarse: Coarse | None, *, probe: bool) -> Iterator[Block]:
        """The blocks, in floating-point products. `basis` is in the `coarse` space, if given."""
        dtype, n_values = self.frame.dtype, len(self.frame.origin)
        direct = basis if coarse is None else np.empty((0, n_values), dtype)
        if probe:
            direct = np.concatenate([direct, probes(n_values)], dtype=dtype)
        for weights, images in self.frame.blocks(self.data.stream(), self.block_rows):
            codes, squares = images.project(direct, dtype)
            if coarse is not None:
                codes = np.hstack([shrunk(images.strips(), coarse) @ basis.T, codes])
            yield Block(weights, images, codes, squares)

    def shrunk(self, basis: Array, coarse: Coarse) -> Iterator[Block]:
        """The blocks in the coarse space, where `basis` is."""
        pieces = ((w, shrunk(self.frame.strips(rows), coarse)) for w, rows in self.data.stream())
        for weights, rows in regrouped(pieces, self.block_rows):
            yield Block(weights, Centred(rows, None), rows @ basis.T, row_squares(rows))

    def rounded(self, basis: digits.Digits, *, probe: bool) -> Iterator[Block]:
        """The blocks, in 8-bit products."""
        if probe:
            basis = basis._replace(
                planes=np.concatenate([basis.planes, probes(len(self.frame.origin))]),
                steps=np.pad(basis.steps, (0, N_PROBES), constant_values=1),
            )
        project = digits.Projector(basis, self.frame.origin)
        for weights, rows in regrouped(self.data.stream(), self.block_rows):
            yield Block(weights, Centred(rows, self.frame), *project(rows)[:2], rounded=True)


def shrunk(strips: Iterable[Array], coarse: Coarse) -> Array:
    return np.concatenate([coarse.shrink(strip) for strip in strips])
