"""One task's images in blocks, and the products of a block with a basis."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.datasets import Dataset, Pieces
from streampca.linalg import integers
from streampca.linalg.blocks import Frame, regrouped, row_squares
from streampca.linalg.coarse import Coarse
from streampca.linalg.estimate import N_PROBES, probes


class Block(NamedTuple):
    weights: Array
    rows: Array  # As stored. The next block may overwrite them.
    frame: Frame  # What centres them.
    codes: Array  # Their products with the basis, then with any probes, then a column of ones.
    squares: Array  # Each centred row's sum of squares.


class Reader(NamedTuple):
    data: Dataset
    frame: Frame
    block_rows: int

    def blocks(self) -> Pieces:
        return regrouped(self.data.stream(), self.block_rows)

    def projected(self, basis: Array, coarse: Coarse | None, *, probe: bool) -> Iterator[Block]:
        """With a `coarse` basis and no probes, the blocks stay in the coarse space."""
        frame, n_codes = self.frame, len(basis)
        is_bytes = self.data.dtype == "uint8" and frame.scale == 1
        exact = _byte_measures(frame) if probe and is_bytes else None
        signs = probes(len(frame.origin)).astype(frame.dtype) if probe and not exact else None
        for weights, rows in self.blocks():
            codes = np.zeros((len(rows), n_codes + N_PROBES * probe + 1), frame.dtype)
            codes[:, -1], squares = 1, np.zeros(len(rows))
            if coarse is not None:
                small = shrunk(rows, frame, coarse)
                codes[:, :n_codes] = small @ basis.T
                if not probe:
                    plain = Frame(np.zeros_like(small[0]), 1.0, frame.dtype)
                    yield Block(weights, small, plain, codes, row_squares(small))
                    continue
            if exact:
                squares, codes[:, n_codes:-1] = exact(rows)
            for columns, slab in () if coarse and exact else frame.slabs(rows):
                if coarse is None:
                    codes[:, :n_codes] += slab @ basis[:, columns].T
                if signs is not None:
                    codes[:, n_codes:-1] += slab @ signs[:, columns].T
                if not exact:
                    squares += row_squares(slab)
            yield Block(weights, rows, frame, codes, squares)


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
