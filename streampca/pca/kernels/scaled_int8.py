"""Integer products of vectors that are uint8 pixels times a factor for each pixel.

The factors go into the few rows and into the results, so the pixels are still never converted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.pca.kernels.base import Block, Kernel, Reader, Runs, Workload
from streampca.pca.kernels.floats import FloatKernel
from streampca.pca.kernels.int8 import Int8Kernel
from streampca.pca.linalg import quantize
from streampca.pca.linalg.blocks import Centred, regrouped, row_squares
from streampca.pca.linalg.estimate import probes
from streampca.pca.linalg.quantize import Quantized

# Of the factors, over their median. The largest sets a row's step, which the others must exceed.
_MOST_SPREAD = 2


@dataclass(frozen=True, eq=False)
class ScaledInt8Kernel(Int8Kernel):
    """It is not chosen to encode: codes need more digits than it keeps where a factor is small."""

    factors: Any = None  # (D,) float32, once it has been chosen.

    def suits(self, workload: Workload) -> bool:
        factors = workload.factors
        if not (
            factors and factors.scale_bytes and super().suits(workload._replace(stored="uint8"))
        ):
            return False
        values = factors.values
        return bool(values.max() <= _MOST_SPREAD * np.median(values[values > 0]))

    def chosen_for(self, workload: Workload) -> Kernel:
        assert workload.factors is not None
        return ScaledInt8Kernel(workload.factors.values.astype(np.float32))

    def representable(self, rows: Array) -> Array:
        snapped = quantize.snap(rows * self.factors)
        return np.asarray(np.divide(snapped, self.factors, out=rows, where=self.factors > 0))

    def operands(self, rows: Array) -> Sequence[Array]:
        return [*Quantized.of(rows * self.factors), self.factors]

    @classmethod
    def blocks(cls, reader: Reader, operands: Sequence[Array], *, probe: bool) -> Iterator[Block]:
        (planes, steps, fine, factors), centering = operands, reader.centering
        if probe:  # The sketch lasts, so the probes get two planes.
            own = Quantized.of(probes(len(factors)) * factors, is_fine=True)
            planes, fine = np.concatenate([planes, own.planes]), own.fine + len(planes)
            steps = np.concatenate([steps, own.steps])
        quantized, (origin, rest) = (
            Quantized(planes, steps, fine),
            _split(centering.origin, factors),
        )
        project = quantize.Projector(quantized, origin)
        of_rest = quantized.joined(np.array([[plane @ rest for plane in planes]]))
        for weights, rows in regrouped(reader.data.stream(), reader.block_rows):
            squares = np.concatenate(list(map(row_squares, centering.strips(rows))))
            codes = project(rows.pixels).products - of_rest
            yield Block(weights, Centred(rows, centering), codes, squares)

    @classmethod
    def combinations(cls, block: Block) -> Runs:
        rows: Any = block.images.rows
        if not (block.images.centering and (block.weights == 1).all()):
            yield from FloatKernel.combinations(block)
            return
        factors, totals = rows.converter.scales, block.codes.sum(axis=0)
        origin, rest = _split(block.images.centering.origin, factors)
        for run, products, sums in quantize.combinations(block.codes.T.copy(), rows.pixels, origin):
            products -= np.outer(rest[run].astype(totals.dtype), totals).T
            products *= factors[run]
            yield run, products, (sums - len(rows) * rest[run]) * factors[run]


def _split(origin: Array, factors: Array) -> tuple[Array, Array]:
    """The vectors' origin in the pixels' units: whole numbers, and the rest."""
    exact = np.divide(origin, factors, np.zeros(len(origin)), where=factors > 0, dtype=np.float64)
    whole = exact.round().clip(0, 255)
    return whole, exact - whole
