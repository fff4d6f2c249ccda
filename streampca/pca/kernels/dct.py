"""The low spatial frequencies of images, where their strongest components nearly lie.

A basis inside that space multiplies an image at a fraction of the usual cost. It is still an
ordinary basis, so the product is exact, and the solver's error estimate judges the result.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streampca.arrays import Array
from streampca.pca.datasets import Dataset
from streampca.pca.kernels.base import Block, Reader
from streampca.pca.kernels.floats import FloatKernel
from streampca.pca.linalg.blocks import Centering, Centred, regrouped, row_squares


@dataclass(frozen=True, eq=False)
class DCTKernel(FloatKernel):
    """Q holds the coefficients of an orthonormal, separable cosine transform, cut off at (h, w)."""

    down: Array  # (h, H)
    across: Array  # (W * C, w * C)
    is_reduced = True

    def shrink(self, rows: Array) -> Array:
        """(n, D) pixels to (n, h * w * C) coefficients."""
        short = self.down @ rows.reshape(len(rows), -1, len(self.across))
        small: Array = short.reshape(-1, len(self.across)) @ self.across
        return small.reshape(len(rows), -1)

    def representable(self, rows: Array) -> Array:
        """The transpose of `shrink`."""
        short = rows.reshape(-1, self.across.shape[1]) @ self.across.T
        large: Array = self.down.T @ short.reshape(len(rows), len(self.down), -1)
        return large.reshape(len(rows), -1)

    def _shrunk(self, strips: Iterable[Array]) -> Array:
        return np.concatenate([self.shrink(strip) for strip in strips])

    def images(self, data: Dataset, centering: Centering) -> Array:
        return np.concatenate([self._shrunk(centering.strips(rows)) for _, rows in data.stream()])

    def operands(self, rows: Array) -> Sequence[Array]:
        return [rows, self.down, self.across]

    @classmethod
    def blocks(cls, reader: Reader, operands: Sequence[Array], *, probe: bool) -> Iterator[Block]:
        (data, centering, _), basis, dct = reader, operands[0], cls(*operands[1:])
        if probe:  # Only the probes multiply the pixels.
            no_rows = np.empty((0, len(centering.origin)), centering.dtype)
            for block in super().blocks(reader, [no_rows], probe=True):
                codes = np.hstack([dct._shrunk(block.images.strips()) @ basis.T, block.codes])
                yield block._replace(codes=codes)
        else:
            pieces = ((w, dct._shrunk(centering.strips(rows))) for w, rows in data.stream())
            for weights, rows in regrouped(pieces, reader.block_rows):
                yield Block(weights, Centred(rows, None), rows @ basis.T, row_squares(rows))


def truncated_dct(shape: tuple[int, ...], width: int, dtype: str) -> DCTKernel | None:
    """About 6 coefficients for each of `width` rows, or None if that would save little."""
    if len(shape) < 2:
        return None
    (height, breadth), n_channels = shape[:2], math.prod(shape[2:])
    share = math.sqrt(min(max(6 * width / math.prod(shape), 1 / 24), 1 / 4))  # Of each side.
    h, w = (min(side, math.ceil(side * share)) for side in (height, breadth))
    cost = h * (math.prod(shape) + breadth * w * n_channels**2 + w * n_channels * width)
    if cost > 0.7 * math.prod(shape) * width or h * w * n_channels < 4 * width:
        return None
    across = np.kron(_cosines(w, breadth).T, np.eye(n_channels))
    return DCTKernel(_cosines(h, height).astype(dtype), across.astype(dtype))


def _cosines(n_waves: int, length: int) -> Array:
    waves = np.cos(np.outer(np.arange(n_waves), np.arange(length) + 0.5) * np.pi / length)
    unit: Array = waves / np.linalg.norm(waves, axis=1, keepdims=True)
    return unit
