"""The index: each image's code in an orthonormal basis, and the norms that bound its distances."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap

import numpy as np

from streampca.arrays import Array, Rows
from streampca.pca.kernels.base import Encode, Kernel
from streampca.pca.kernels.floats import FLOATS
from streampca.pca.linalg.blocks import Centering, Coordinates, block_rows_for

# The columns that follow an image's k coordinates, all in units of the index's scale.
RESIDUAL = -3  # The norm of what the basis leaves of (image - mean).
LEVEL = -2  # The image's average value times sqrt(D). With SPREAD, it gives the image's norm.
SPREAD = -1  # The norm of (image - its own average value).
N_NORMS = 3
_LEAST_NORM = 1e-37  # Derived: it is just above float32's least normal number.
_BLOCK_VALUES = 24 << 20
_MANY_VALUES = 1 << 23  # They repay preparing the basis for a kernel.


def block_rows(n_values: int) -> int:
    return max(16, min(block_rows_for(n_values), _BLOCK_VALUES // n_values))


@dataclass(frozen=True)
class Encoder:
    """Codes are float32 rows of k + N_NORMS values.

    The coordinates and RESIDUAL squared are right to about 1e-5 of |image - mean| and of its
    square, and usually to 1e-6. LEVEL and SPREAD are right to about float32's last place.
    """

    mean: Array  # (D,), float32 where the stored type fits that.
    basis: Rows  # (k, D) float32
    scale: float
    kernel: Kernel = FLOATS  # Another may hold a copy of the basis, in its own form.

    def encode(self, pieces: Iterable[Array], n_rows: int) -> Iterator[Array]:
        """The codes of `n_rows` rows, in order, in blocks."""
        is_many = n_rows * len(self.mean) >= _MANY_VALUES
        is_whole = isinstance(self.basis, np.ndarray)  # Only FLOATS reads a basis in runs.
        encode = self._prepared if is_many and is_whole else self._prepare(FLOATS)
        return starmap(as_codes, encode(pieces, min(n_rows, block_rows(len(self.mean)))))

    def _prepare(self, kernel: Kernel) -> Encode:
        return kernel.encoder(Centering(self.mean, self.scale, "float32"), self.basis)

    @cached_property
    def _prepared(self) -> Encode:
        return self._prepare(self.kernel)


def as_codes(coordinates: Coordinates, norms: Array) -> Array:
    codes = np.empty((len(norms), coordinates.codes.shape[1] + N_NORMS), np.float32)
    codes[:, :RESIDUAL] = coordinates.codes
    codes[:, RESIDUAL] = np.sqrt(coordinates.residuals)
    # Only a flat image may round to zero.
    codes[:, LEVEL:] = np.sign(norms) * np.maximum(np.abs(norms), _LEAST_NORM)
    return codes
