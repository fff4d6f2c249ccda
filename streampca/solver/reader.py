"""One task's images in blocks, and the products of a block with a basis."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.datasets import Dataset, Pieces
from streampca.linalg import integers
from streampca.linalg.blocks import Frame, regrouped, row_squares
from streampca.linalg.coarse import Coarse
from streampca.linalg.estimate import N_PROBES, probes

_LONG_ROW = 1024  # From here, a few 8-bit products beat converting the row.


class Block(NamedTuple):
    weights: Array
    rows: Array  # The next block may overwrite them.
    frame: Frame | None  # What centres them, unless they are centred already.
    codes: Array  # Their products with the basis, then with any probes, then a column of ones.
    squares: Array  # Each centred row's sum of squares.

    def slabs(self) -> Iterable[tuple[slice, Array]]:
        return self.frame.slabs(self.rows) if self.frame else [(slice(None), self.rows)]

    def centred(self, which: Array) -> Array:
        return self.frame.centred(self.rows[which]) if self.frame else self.rows[which]


class Reader(NamedTuple):
    data: Dataset
    frame: Frame
    block_rows: int

    def blocks(self) -> Pieces:
        return regrouped(self.data.stream(), self.block_rows)

    def projected(self, basis: Array, coarse: Coarse | None, *, probe: bool) -> Iterator[Block]:
        """With a `coarse` basis and no probes, the blocks stay in the coarse space."""
        frame, n_codes, n_values = self.frame, len(basis), len(self.frame.origin)
        is_bytes = self.data.dtype == "uint8" and frame.scale == 1 and n_values >= _LONG_ROW
        exact = _byte_measures(frame) if probe and is_bytes else None
        # What is left for the general way: the rows to multiply, and their columns of the codes.
        others = basis if coarse is None else np.empty((0, n_values), frame.dtype)
        if probe and not exact:
            others = np.concatenate([others, probes(n_values)], dtype=frame.dtype)
        first = n_codes if coarse else 0
        for weights, rows in self.blocks():
            codes = np.zeros((len(rows), n_codes + N_PROBES * probe + 1), frame.dtype)
            codes[:, -1], squares = 1, np.zeros(len(rows))
            block = Block(weights, rows, frame, codes, squares)
            if exact:
                squares[:], codes[:, n_codes:-1] = exact(rows)
            if coarse is not None:
                small = shrunk(rows, frame, coarse)
                codes[:, :n_codes] = small @ basis.T
                if not probe:
                    block = Block(weights, small, None, codes, row_squares(small))
            for columns, slab in frame.slabs(rows) if len(others) else ():
                codes[:, first : first + len(others)] += slab @ others[:, columns].T
                if not exact:
                    squares += row_squares(slab)
                if slab.shape == rows.shape:  # It need not be converted again.
                    block = block._replace(rows=slab, frame=None)
            yield block


def shrunk(rows: Array, frame: Frame, coarse: Coarse) -> Array:
    return np.concatenate([coarse.shrink(strip) for strip in frame.strips(rows)])


def _byte_measures(frame: Frame) -> Callable[[Array], tuple[Array, Array]]:
    """Gives centred rows' squares and products with the probes, exactly and without converting."""
    origin = frame.origin.astype(np.uint8)[None]
    few = np.concatenate([origin, np.ones_like(origin), probes(origin.shape[1]) > 0])
    at_origin = integers.all_dots(origin, few)[0]

    def measure(rows: Array) -> tuple[Array, Array]:
        rows = np.ascontiguousarray(rows)
        dots = integers.all_dots(rows, few) - at_origin
        squares = integers.dots(rows, rows) - 2 * dots[:, 0] - at_origin[0]
        return squares, 2 * dots[:, 2:] - dots[:, 1:2]

    return measure
