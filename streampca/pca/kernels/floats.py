"""Products in float32 or float64, by BLAS. They suit any images."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streampca.arrays import Array, Rows
from streampca.pca.datasets import Dataset
from streampca.pca.kernels.base import Block, Encode, Kernel, Projected, Reader, Runs, Workload
from streampca.pca.linalg.blocks import Centering, is_converted_whole
from streampca.pca.linalg.estimate import probes
from streampca.pca.linalg.norms import norms


class FloatKernel(Kernel):
    def suits(self, workload: Workload) -> bool:
        return True

    def block_bytes(self, data: Dataset, dtype: str, height: int, width: int, n_rows: int) -> int:
        n_values = math.prod(data.shape)
        row_bytes = n_values * np.dtype(dtype).itemsize
        held = dtype if is_converted_whole(height, n_values, data.dtype) else data.dtype
        # An image, its DCT coefficients twice (any fit may start with them), and 3 float64 codes.
        dct_bytes = min(row_bytes // 2, max(48 * width, row_bytes // 10))
        return height * (n_values * np.dtype(held).itemsize + dct_bytes + 24 * n_rows)

    @classmethod
    def blocks(cls, reader: Reader, operands: Sequence[Array], *, probe: bool) -> Iterator[Block]:
        (rows,), centering = operands, reader.centering
        if probe:
            rows = np.concatenate([rows, probes(len(centering.origin))], dtype=centering.dtype)
        for weights, images in centering.blocks(reader.data.stream(), reader.block_rows):
            yield Block(weights, images, *images.project(rows, centering.dtype))

    @classmethod
    def combinations(cls, block: Block) -> Runs:
        shares = np.empty((len(block.codes), block.codes.shape[1] + 1), block.codes.dtype)
        shares[:, -1] = block.weights
        np.multiply(block.codes, shares[:, -1:], out=shares[:, :-1])
        for columns, slab in block.images.slabs():
            products = shares.T @ slab
            yield columns, products[:-1], products[-1]

    def encoder(self, centering: Centering, basis: Rows) -> Encode:
        return functools.partial(_encode, centering, basis)


def _encode(centering: Centering, basis: Rows, pieces: Iterable[Array], height: int) -> Projected:
    measured = ((norms(rows, centering.scale), rows) for rows in pieces)
    for block_norms, images in centering.blocks(measured, height):
        yield images.project(basis, "float64"), block_norms


FLOATS = FloatKernel()
