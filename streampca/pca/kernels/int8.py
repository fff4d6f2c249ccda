"""Integer products of uint8 images with quantized rows. See docs/method-fitting.md."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streampca.arrays import Array, Rows
from streampca.pca.datasets import Dataset
from streampca.pca.kernels.base import Block, Encode, Projected, Reader, Runs, Workload
from streampca.pca.kernels.floats import FloatKernel
from streampca.pca.linalg import integers, quantize
from streampca.pca.linalg.blocks import Centering, Centred, Coordinates, block_rows_for, regrouped
from streampca.pca.linalg.estimate import N_PROBES, probes
from streampca.pca.linalg.norms import byte_norms
from streampca.pca.linalg.quantize import Quantized

_LEAST_VALUES = 1024  # On shorter rows float32 is the faster.
_LEAST_IMAGES = 4096  # Over so many, the errors of their quantized codes average out.
_LEAST_TOL = 1e-4  # Quantizing adds well under this to the excess error.
_BLOCK_ROWS, _BLOCK_BYTES = 2048, 30 << 20  # The second product needs long sums to be fast.
# What quantizing may add to the standard error of a coordinate, and of a code, over |image - mean|.
_COORDINATE_ERROR, _CODE_ERROR = 1.5e-6, 2e-5


class Int8Kernel(FloatKernel):
    quantizes = True
    order = "F"

    def suits(self, workload: Workload) -> bool:
        is_plain = (workload.stored, workload.dtype, workload.scale) == ("uint8", "float32", 1)
        is_large = workload.n_values >= _LEAST_VALUES and workload.n_images >= _LEAST_IMAGES
        return is_plain and is_large and workload.tol >= _LEAST_TOL and integers.has_instructions()

    def block_rows(self, height: int, n_values: int) -> int:
        if height != block_rows_for(n_values):  # The plan is short of memory.
            return height
        return max(height, min(_BLOCK_ROWS, _BLOCK_BYTES // n_values))

    def block_bytes(self, data: Dataset, dtype: str, height: int, width: int, n_rows: int) -> int:
        # Each image and 4 arrays of its 8-byte codes; then Q as signed, unsigned and packed bytes.
        n_values = math.prod(data.shape)
        return self.block_rows(height, n_values) * (n_values + 32 * n_rows) + 3 * n_rows * n_values

    def representable(self, rows: Array) -> Array:
        return quantize.snap(rows)

    def operands(self, rows: Array) -> Sequence[Array]:
        return Quantized.of(rows)

    @classmethod
    def blocks(cls, reader: Reader, operands: Sequence[Array], *, probe: bool) -> Iterator[Block]:
        (planes, steps, fine), centering = operands, reader.centering
        if probe:
            planes = np.concatenate([planes, probes(len(centering.origin))])
            steps = np.pad(steps, (0, N_PROBES), constant_values=1)
        project = quantize.Projector(Quantized(planes, steps, fine), centering.origin)
        for weights, rows in regrouped(reader.data.stream(), reader.block_rows):
            yield Block(weights, Centred(rows, centering), *project(rows)[:2])

    @classmethod
    def combinations(cls, block: Block) -> Runs:
        rows, centering = block.images
        if centering and (block.weights == 1).all():
            return quantize.combinations(block.codes.T.copy(), rows, centering.origin)
        return super().combinations(block)

    def encoder(self, centering: Centering, basis: Rows) -> Encode:
        basis = np.asarray(basis)
        errors = quantize.fine_steps(basis) / np.sqrt(6)  # Dither and rounding each add step^2/12.
        if errors.max() > _COORDINATE_ERROR or np.linalg.norm(errors) > _CODE_ERROR:
            return super().encoder(centering, basis)
        # Integer products need a whole origin. The mean is `shift` from it.
        origin = np.round(centering.origin)
        shift = centering.origin - origin
        shifted = Coordinates(basis @ shift, np.square(shift, dtype=float).sum())
        return functools.partial(_encode, _dithered(basis, shift), origin, shifted)


def _encode(
    basis: Quantized, origin: Array, shift: Coordinates, pieces: Iterable[Array], height: int
) -> Projected:
    project = quantize.Projector(basis, origin)
    for _, rows in regrouped(((np.empty(len(rows)), rows) for rows in pieces), height):
        products, squares, raw_sums, raw_squares = project(rows)
        products = products.astype(np.float64)
        found, along = Coordinates(products[:, :-2], squares), products[:, -2:].sum(axis=1)
        yield found.shifted(shift, along), byte_norms(raw_sums, raw_squares, len(origin))


def _dithered(basis: Array, shift: Array) -> Quantized:
    """k + 2 rows of two planes each: the basis, then two rows that add up to `shift`."""
    # Dithered, equal entries round differently, so the errors line up with no image.
    rows = np.random.default_rng(0).random((len(basis) + 2, len(shift)), np.float32)
    rows[:-2] -= 0.5
    rows[:-2] *= quantize.fine_steps(basis)[:, None]
    rows[:-2] += basis
    rows[-2:] = shift
    rows[-1] -= quantize.snap(rows[-2:-1])[0]
    return Quantized.of(rows, is_fine=True)
