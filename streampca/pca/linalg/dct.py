"""The low spatial frequencies of images, where their strongest components nearly lie.

A basis inside that space multiplies an image at a fraction of the usual cost. It is still an
ordinary basis, so the product is exact, and the solver's error estimate judges the result.
"""

import math
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array


class DCT(NamedTuple):
    """An orthonormal, separable cosine transform, cut off at a frequency."""

    down: Array  # (h, H)
    across: Array  # (W * C, w * C)

    @property
    def n_values(self) -> int:
        return len(self.down) * int(self.across.shape[1])

    def shrink(self, rows: Array) -> Array:
        """(n, D) to (n, n_values)."""
        short = self.down @ rows.reshape(len(rows), -1, len(self.across))
        small: Array = short.reshape(-1, len(self.across)) @ self.across
        return small.reshape(len(rows), -1)

    def expand(self, rows: Array) -> Array:
        """The transpose of `shrink`."""
        short = rows.reshape(-1, self.across.shape[1]) @ self.across.T
        large: Array = self.down.T @ short.reshape(len(rows), len(self.down), -1)
        return large.reshape(len(rows), -1)


def truncated_dct(shape: tuple[int, ...], width: int, dtype: str) -> DCT | None:
    """A space with room for `width` directions, or None where it would save little."""
    if len(shape) < 2:
        return None
    (height, breadth), n_channels = shape[:2], math.prod(shape[2:])
    share = math.sqrt(min(max(6 * width / math.prod(shape), 1 / 24), 1 / 4))  # Of each side.
    h, w = (min(side, math.ceil(side * share)) for side in (height, breadth))
    cost = h * (math.prod(shape) + breadth * w * n_channels**2 + w * n_channels * width)
    if cost > 0.7 * math.prod(shape) * width or h * w * n_channels < 4 * width:
        return None
    across = np.kron(_cosines(w, breadth).T, np.eye(n_channels))
    return DCT(_cosines(h, height).astype(dtype), across.astype(dtype))


def _cosines(n_waves: int, length: int) -> Array:
    waves = np.cos(np.outer(np.arange(n_waves), np.arange(length) + 0.5) * np.pi / length)
    unit: Array = waves / np.linalg.norm(waves, axis=1, keepdims=True)
    return unit
