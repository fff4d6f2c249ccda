"""One task's images in blocks, and the two products of a block with a basis."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.datasets import Dataset
from streampca.pca.linalg import quantize
from streampca.pca.linalg.blocks import Centering, Centred, regrouped, row_squares
from streampca.pca.linalg.dct import DCT
from streampca.pca.linalg.estimate import N_PROBES, probes


class Block(NamedTuple):
    weights: Array
    images: Centred
    codes: Array  # Their products with the basis, then with any probes.
    squares: Array  # Each one's sum of squares.
    rounded: bool = False

    def combinations(self) -> Iterator[tuple[slice, Array, Array]]:
        """By runs of columns: the weighted sums of the images times each code, and alone."""
        rows, centering = self.images
        if self.rounded and centering and (self.weights == 1).all():
            yield from quantize.combinations(self.codes.T.copy(), rows, centering.origin)
            return
        shares = np.empty((len(self.codes), self.codes.shape[1] + 1), self.codes.dtype)
        shares[:, -1] = self.weights
        np.multiply(self.codes, shares[:, -1:], out=shares[:, :-1])
        for columns, slab in self.images.slabs():
            products = (slab.T @ shares).T
            yield columns, products[:-1], products[-1]


class Reader(NamedTuple):
    data: Dataset
    centering: Centering
    most_rows: int

    @property
    def block_rows(self) -> int:
        """So that the last block is as large as the others."""
        return -(-self.data.n_images // -(-self.data.n_images // self.most_rows))

    def projected(self, basis: Array, dct: DCT | None, *, probe: bool) -> Iterator[Block]:
        """The blocks, in floating-point products. `basis` is in the `dct` space, if given."""
        dtype, n_values = self.centering.dtype, len(self.centering.origin)
        direct = basis if dct is None else np.empty((0, n_values), dtype)
        if probe:
            direct = np.concatenate([direct, probes(n_values)], dtype=dtype)
        for weights, images in self.centering.blocks(self.data.stream(), self.block_rows):
            codes, squares = images.project(direct, dtype)
            if dct is not None:
                codes = np.hstack([shrunk(images.strips(), dct) @ basis.T, codes])
            yield Block(weights, images, codes, squares)

    def shrunk(self, basis: Array, dct: DCT) -> Iterator[Block]:
        """The blocks in the coarse space, where `basis` is."""
        pieces = ((w, shrunk(self.centering.strips(rows), dct)) for w, rows in self.data.stream())
        for weights, rows in regrouped(pieces, self.block_rows):
            yield Block(weights, Centred(rows, None), rows @ basis.T, row_squares(rows))

    def rounded(self, basis: quantize.Quantized, *, probe: bool) -> Iterator[Block]:
        """The blocks, in 8-bit products."""
        if probe:
            basis = basis._replace(
                planes=np.concatenate([basis.planes, probes(len(self.centering.origin))]),
                steps=np.pad(basis.steps, (0, N_PROBES), constant_values=1),
            )
        project = quantize.Projector(basis, self.centering.origin)
        for weights, rows in regrouped(self.data.stream(), self.block_rows):
            yield Block(weights, Centred(rows, self.centering), *project(rows)[:2], rounded=True)


def shrunk(strips: Iterable[Array], dct: DCT) -> Array:
    return np.concatenate([dct.shrink(strip) for strip in strips])
