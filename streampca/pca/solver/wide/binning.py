"""Summing neighbouring pixels. The strongest components are mostly smooth, and so survive it."""

import math
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array

_GROUP = 8  # Bins that one row of a matrix product sums. With fewer, BLAS is much slower.
_MOST_CHANNELS = 4


class Binning(NamedTuple):
    """Bins of `down` lines by a few pixels. Those at the right and bottom edges may be smaller."""

    line: int  # The values in one line of an image.
    down: int
    across: Array  # (values, bins): what sums a group of bins along a line.

    @classmethod
    def of(cls, shape: tuple[int, ...], n_bins: int, dtype: str) -> "Binning":
        """With about `n_bins` or fewer."""
        size, n_channels = math.prod(shape) / n_bins, math.prod(shape[2:])
        down = math.ceil(math.sqrt(size))
        if len(shape) > 1 and n_channels <= _MOST_CHANNELS and min(shape[:2]) >= _GROUP * down:
            line, side = math.prod(shape[1:]), math.ceil(size / down)
        else:  # Not a picture, or too narrow for square bins: runs of values are summed.
            down, side, n_channels = 1, math.ceil(size), 1
            line = side * _GROUP
        one_bin = np.tile(np.eye(n_channels, dtype=dtype), (side, 1))
        return cls(line, down, np.kron(np.eye(_GROUP, dtype=dtype), one_bin))

    @property
    def strip(self) -> int:
        """The values that make one line of bins."""
        return self.down * self.line

    def n_bins(self, n_values: int) -> int:
        """For so many of an image's first values."""
        n_strips, n_groups = -(-n_values // self.strip), -(-self.line // len(self.across))
        return n_strips * n_groups * len(self.across.T)

    def sums(self, slab: Array) -> Array:
        """(n, bins), for a run of columns that begins a strip."""
        if n_lacking := -slab.shape[1] % self.strip:
            slab = np.pad(slab, [(0, 0), (0, n_lacking)])
        strips, group = slab.reshape(-1, self.down, self.line), len(self.across)
        lines = np.zeros((len(strips), -(-self.line // group) * group), slab.dtype)
        np.add.reduce(strips, axis=1, out=lines[:, : self.line])
        sums: Array = lines.reshape(-1, group) @ self.across
        return sums.reshape(len(slab), -1)
