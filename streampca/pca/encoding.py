"""The index: each image's code in an orthonormal basis, and the norms that bound its distances."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.arrays import Array, aligned
from streampca.pca.linalg import integers, quantize
from streampca.pca.linalg.blocks import Centering, block_rows_for, regrouped, row_squares

# The columns that follow an image's k coordinates, all in units of the index's scale.
RESIDUAL = -3  # The norm of what the basis leaves of (image - mean).
LEVEL = -2  # The image's average value times sqrt(D). With SPREAD, it gives the image's norm.
SPREAD = -1  # The norm of (image - its own average value).
N_NORMS = 3
_BLOCK_VALUES = 24 << 20
_CACHED_VALUES = 3 << 16  # In smaller calls NumPy keeps the GIL.
_MANY_VALUES = 1 << 23  # They repay rounding the basis to digits.
# What that may add to a coordinate's standard error and to a code's, as shares of |image - mean|.
_DIGIT_ERROR, _DIGITS_ERROR = 1.5e-6, 2e-5


def block_rows(n_values: int) -> int:
    return max(16, min(block_rows_for(n_values), _BLOCK_VALUES // n_values))


@dataclass(frozen=True)
class Encoder:
    """Codes are float32 rows of k + N_NORMS values.

    The coordinates and RESIDUAL squared are right to about 1e-5 of |image - mean| and of its
    square, and usually to 1e-6. LEVEL and SPREAD are right to float32's last place.
    """

    mean: Array  # (D,), float32 where the stored type fits that.
    basis: Array  # (k, D) float32
    scale: float

    may_quantize: bool = False  # For uint8 images, where there is memory for the basis's digits.

    def encode(self, pieces: Iterable[Array], n_rows: int) -> Iterator[Array]:
        """The codes of `n_rows` rows, in order, in blocks."""
        size = min(n_rows, block_rows(len(self.mean)))
        if self.may_quantize and n_rows * len(self.mean) >= _MANY_VALUES and self._digits:
            return self._by_digits(pieces, size, self._digits)
        return self._by_floats(pieces, size)

    def _by_floats(self, pieces: Iterable[Array], size: int) -> Iterator[Array]:
        centering = Centering(self.mean, self.scale, "float32")
        measured = ((_norms(rows, self.scale), rows) for rows in pieces)
        for norms, images in centering.blocks(measured, size):
            yield _codes(*images.project(self.basis, "float64"), norms)

    @cached_property
    def _digits(self) -> quantize.Quantized | None:
        """The basis, then the mean's fractions in two parts. None where float32 is better."""
        if self.scale != 1 or not quantize.are_faster(len(self.mean)):
            return None
        steps = quantize.fine_steps(self.basis)
        errors = steps / np.sqrt(6)
        if errors.max() > _DIGIT_ERROR or np.linalg.norm(errors) > _DIGITS_ERROR:
            return None
        # Dithered, equal entries round differently, so the errors line up with no image.
        rows = np.random.default_rng(0).random((len(steps) + 2, len(self.mean)), np.float32)
        rows[:-2] -= 0.5
        rows[:-2] *= steps[:, None]
        rows[:-2] += self.basis
        rows[-2:] = self.mean - np.round(self.mean)
        quantize.round_rows(rows[-2:-1])
        rows[-1] -= rows[-2]
        return quantize.Quantized.of(rows, is_fine=True)

    def _by_digits(
        self, pieces: Iterable[Array], size: int, rounded: quantize.Quantized
    ) -> Iterator[Array]:
        origin = np.round(self.mean)
        project, fractions = quantize.Projector(rounded, origin), self.mean - origin
        offsets, offset_square = self.basis @ fractions, np.square(fractions, dtype=float).sum()
        for _, rows in regrouped(((rows[:, 0], rows) for rows in pieces), size):
            found = project(rows)
            products = found.products.astype(np.float64)
            squares = found.squares - 2 * products[:, -2:].sum(axis=1) + offset_square
            norms = _byte_norms(found.raw_sums, found.raw_squares, len(origin))
            yield _codes(products[:, :-2] - offsets, squares, norms)


def _codes(coordinates: Array, squares: Array, norms: Array) -> Array:
    codes = np.empty((len(squares), coordinates.shape[1] + N_NORMS), np.float32)
    codes[:, :RESIDUAL] = coordinates
    codes[:, RESIDUAL] = np.sqrt(np.maximum(squares - np.vecdot(coordinates, coordinates), 0))
    codes[:, LEVEL:] = norms
    return codes


def _byte_norms(sums: Array, squares: Array, n_values: int) -> Array:
    # Subtract the whole part of the average exactly, so that little is left to cancel.
    whole, rest = np.divmod(sums, n_values)
    spreads = np.sqrt(squares - whole * (sums + rest) - rest**2 / n_values)
    return np.column_stack([sums / np.sqrt(n_values), spreads])


def _norms(rows: Array, scale: float) -> Array:
    """(n, 2): LEVEL and SPREAD."""
    n_values = rows.shape[1]
    if rows.dtype == np.uint8:
        return _byte_norms(integers.sums(rows), integers.dots(rows, rows), n_values) / scale
    sums, squares, ones = np.empty(len(rows)), np.empty(len(rows)), np.ones(n_values)
    firsts = np.divide(rows[:, 0], scale, dtype=np.float64)
    buffer = aligned((max(1, min(len(rows), _CACHED_VALUES // n_values)), n_values), np.float64)
    for start in range(0, len(rows), len(buffer)):
        run, values = slice(start, start + len(buffer)), buffer[: len(rows) - start]
        values[...] = rows[run]
        if scale != 1:
            values /= scale
        # About one of its own values, a row's squares cancel by no more than its length.
        values -= firsts[run, None]
        sums[run], squares[run] = np.dot(values, ones), row_squares(values)
    spreads = np.sqrt(np.maximum(squares - sums * (sums / n_values), 0))
    norms = np.column_stack([(firsts + sums / n_values) * np.sqrt(n_values), spreads])
    # Only a flat image may round to zero.
    return np.where(norms == 0, 0, np.copysign(np.maximum(np.abs(norms), 1e-37), norms))
