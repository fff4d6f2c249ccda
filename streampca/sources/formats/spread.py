"""Reading an array whose images come last, so that each is spread over the whole file.

Every read of a few images costs a pass over such a file. So one pass takes a window of many,
too many for memory, and puts them in a temporary file from which a few are cheap to read.
"""

import errno
import math
from typing import Protocol

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io.runs import row_bytes
from streampca.io.scratch import scratch_file, scratch_folder
from streampca.sources.formats.raw import Header, RawArray
from streampca.sources.parts import BLOCK_BYTES

LEAST_VALUES = 2048  # In an image. With fewer, a block is made of pieces of a page or more anyway.
LEAST_BYTES = 4 * BLOCK_BYTES  # Less takes so few passes that it is read directly.
_MOST_WINDOW_BYTES = 2**30
_N_SHARES = 4  # A smaller array has this many windows, for workers to share.


class Spread(Protocol):
    """Images as a matrix, with a row for each and its values in the order of the file."""

    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]

    def tile(self, rows: range, columns: range) -> Array:
        """Part of the matrix, as stored."""

    def images_of(self, matrix: Array) -> Array:
        """From whole rows of the matrix."""


def window_rows(images: Spread) -> int:
    """A whole number of blocks."""
    n_bytes = row_bytes(images)
    window_bytes = min(max(images.shape[0] * n_bytes / _N_SHARES, LEAST_BYTES), _MOST_WINDOW_BYTES)
    block_rows = max(1, BLOCK_BYTES // n_bytes)
    return math.ceil(window_bytes / (block_rows * n_bytes)) * block_rows


class Windowed:
    """The same images, for a reader who goes through them in order as far as row `stop`."""

    def __init__(self, images: Spread, stop: int) -> None:
        self._images, self._stop = images, stop
        self.shape, self.dtype = images.shape, images.dtype
        self._n_columns = math.prod(images.shape[1:])
        self._window = range(0)
        self._file = scratch_file(self)

    def __getitem__(self, rows: slice) -> Array:
        if rows.start < self._window.start or rows.stop > self._window.stop:
            window = range(rows.start, min(rows.start + window_rows(self._images), self._stop))
            self._window = range(0)  # In case the copying fails half way.
            self._tiles, self._window = self._copied(window), window
        tiles = self._tiles[:, rows.start - self._window.start : rows.stop - self._window.start]
        matrix = tiles.swapaxes(0, 1).reshape(rows.stop - rows.start, -1)
        return self._images.images_of(matrix[:, : self._n_columns])

    def _copied(self, window: range) -> RawArray:
        """The window in the temporary file, as (tiles, rows, columns in a tile)."""
        step = min(max(1, BLOCK_BYTES // (len(window) * self.dtype.itemsize)), self._n_columns)
        starts = range(0, self._n_columns, step)
        self._file.seek(0)
        for start in starts:
            tile = self._images.tile(window, range(self._n_columns)[start : start + step])
            if n_short := step - tile.shape[1]:
                tile = np.pad(tile, ((0, 0), (0, n_short)))
            self._write(tile)
        return RawArray(self._file, Header((len(starts), *tile.shape), tile.dtype, False, 0))

    def _write(self, tile: Array) -> None:
        try:
            self._file.write(tile.view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise InputError(
                f"its images come last, and {scratch_folder()} has no room to reorder them; "
                "set TMPDIR to a folder with 1 GB free for each worker"
            ) from None
