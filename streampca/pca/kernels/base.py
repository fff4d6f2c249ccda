"""What a pass and the encoder ask of a kernel, for centred images A, (n, D), and rows Q, (m, D)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from streampca.arrays import Array, Rows
from streampca.pca.datasets import Dataset, Factors
from streampca.pca.linalg.blocks import Centering, Centred, Coordinates, regrouped

# For each run of columns: its slice, those columns of `codes.T @ W @ A`, and of `weights @ A`.
Runs = Iterator[tuple[slice, Array, Array]]
Projected = Iterator[tuple[Coordinates, Array]]  # Each block's coordinates, and its `linalg.norms`.
Encode = Callable[[Iterable[Array], int], Projected]  # Takes stored rows and a block's height.


class Workload(NamedTuple):
    """What a kernel is chosen by. The defaults rule out no kernel."""

    stored: str  # The images' dtype.
    n_values: int
    n_images: float = math.inf
    tol: float = math.inf  # The excess error allowed. 0 rules out any kernel that quantizes.
    dtype: str = "float32"  # This and the scale are the `Centering`'s.
    scale: float = 1.0
    factors: Factors | None = None


class Reader(NamedTuple):
    """One task's images."""

    data: Dataset
    centering: Centering
    most_rows: int

    @property
    def block_rows(self) -> int:
        """So that the last block is as large as the others."""
        return -(-self.data.n_images // -(-self.data.n_images // self.most_rows))


class Block(NamedTuple):
    weights: Array  # (n,), the diagonal of W.
    images: Centred  # A.
    codes: Array  # `A @ Q.T`, then a column for each probe if there are probes.
    squares: Array  # (n,): |a|^2 for each image.


class Kernel(ABC):
    """A pass's tasks get only the class, and `operands` through `Compute.broadcast`."""

    quantizes = False  # Whether its products are rougher than the working precision.
    is_reduced = False  # Whether Q is in coordinates of its own, fewer than D.
    order: Literal["C", "F"] = "C"  # How `combinations` lie in memory. Their sum should lie alike.

    @abstractmethod
    def suits(self, workload: Workload) -> bool:
        """Whether it is accurate enough for that, and worth using."""

    @abstractmethod
    def block_bytes(self, data: Dataset, dtype: str, height: int, width: int, n_rows: int) -> int:
        """A task's memory, for a plan's `height` and `width`, and `n_rows` with the probes."""

    @classmethod
    @abstractmethod
    def blocks(cls, reader: Reader, operands: Sequence[Array], *, probe: bool) -> Iterator[Block]:
        """The first product. Blocks are in Q's coordinates, or with `probe` in the pixels'."""

    @classmethod
    @abstractmethod
    def combinations(cls, block: Block) -> Runs:
        """The second product."""

    @abstractmethod
    def encoder(self, centering: Centering, basis: Rows) -> Encode:
        """Projection onto `basis`, (k, D), as accurate as `Encoder` promises. It must pickle."""

    def chosen_for(self, workload: Workload) -> "Kernel":
        """The kernel, with whatever it needs of a workload that it suits."""
        return self

    def operands(self, rows: Array) -> Sequence[Array]:
        """The arrays that `blocks` needs for Q = `rows`. The first has Q's shape."""
        return [rows]

    def block_rows(self, height: int, n_values: int) -> int:
        """The images in a block, where the plan has `height`."""
        return height

    def representable(self, rows: Array) -> Array:
        """Q as it would be multiplied, (m, D) in the pixels' coordinates. May overwrite `rows`."""
        return rows

    def images(self, data: Dataset, centering: Centering) -> Array:
        """All of a few images, centred, in Q's coordinates."""
        return np.asarray(next(regrouped(data.stream(), data.n_images, centering))[1])


class Operand(NamedTuple):
    """Q, and the kernel whose coordinates it is in."""

    kernel: Kernel
    rows: Array
