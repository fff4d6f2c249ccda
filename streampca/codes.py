"""The index: each image's code in an orthonormal basis, and the norms that bound its distances."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numkong
import numpy as np

from streampca.arrays import Array
from streampca.linalg.blocks import Frame, centred_blocks, row_squares
from streampca.store import pixels
from streampca.store.commit import Segment, StoredIndex
from streampca.store.snapshot import Snapshot

# The columns that follow an image's k coordinates, all in units of the index's scale.
RESIDUAL = -3  # The norm of what the basis leaves of (image - mean).
NORM = -2  # The norm of the image.
SPREAD = -1  # The norm of (image - its own average value).
N_NORMS = 3
# NumKong sums 8-bit products in 32 bits, which holds this many of them.
MAX_EXACT_VALUES = 2**31 // 255**2
BLOCK_BYTES = 12 << 20


@dataclass(frozen=True)
class Encoder:
    """Codes are float32 rows of k + N_NORMS values.

    The coordinates and RESIDUAL squared carry float32's rounding, relative to |image - mean|
    and its square. NORM and SPREAD are right to float32's last place, and zero only when truly so.
    """

    mean: Array  # (D,), float32 where the stored type fits that.
    basis: Array  # (k, D) float32
    scale: float

    @classmethod
    def load(cls, snapshot: Snapshot, index: StoredIndex) -> "Encoder":
        mean, basis = snapshot.load(index.mean, index.basis)
        return cls(mean, basis, index.scale)

    def encode(self, pieces: Iterable[Array], n_rows: int) -> Iterator[Array]:
        """The codes of `n_rows` rows, in order, in blocks."""
        block_rows = min(n_rows, max(16, min(2048, BLOCK_BYTES // (4 * len(self.mean)))))
        frame = Frame(self.mean, self.scale, "float32")
        measured = ((_norms(rows, self.scale), rows) for rows in pieces)
        for norms, block in centred_blocks(measured, frame, block_rows):
            codes = np.empty((len(block), len(self.basis) + N_NORMS), np.float32)
            codes[:, :RESIDUAL] = coordinates = block @ self.basis.T
            left = row_squares(block) - np.square(coordinates, dtype=np.float64).sum(axis=1)
            codes[:, RESIDUAL] = np.sqrt(np.maximum(left, 0))
            codes[:, NORM:] = norms
            yield codes

    def encode_stored(self, snapshot: Snapshot, start: int, stop: int) -> Iterator[Array]:
        """The codes of positions `start` to `stop`, removed images included."""
        return self.encode((rows for _, rows in pixels.stream(snapshot, start, stop)), stop - start)


def _norms(rows: Array, scale: float) -> Array:
    """(n, 2): NORM and SPREAD."""
    n_values = rows.shape[1]
    if rows.dtype == np.uint8:
        squares, sums = np.zeros((2, len(rows)), np.int64)
        for start in range(0, n_values, MAX_EXACT_VALUES):
            slab = rows[:, start : start + MAX_EXACT_VALUES]
            squares += np.asarray(numkong.dot(slab, slab)).astype(np.int64)
            sums += np.asarray(numkong.cdist(slab, np.ones_like(slab[:1]), "dot"), np.int64)[:, 0]
        # Subtract the whole part of the average exactly, so that little is left to cancel.
        whole, rest = np.divmod(sums, n_values)
        spread = squares - whole * (sums + rest) - rest.astype(np.float64) ** 2 / n_values
        return np.sqrt(np.stack([squares, spread], axis=1)) / scale
    norms = np.empty((len(rows), 2))
    step = max(1, (1 << 15) // n_values)
    for start in range(0, len(rows), step):
        values = np.divide(rows[start : start + step], scale, dtype=np.float64)
        norms[start : start + step, 0] = np.vecdot(values, values)
        values -= values[:, :1].copy()  # A flat image becomes exactly zero.
        values -= values.mean(axis=1, keepdims=True)
        norms[start : start + step, 1] = np.vecdot(values, values)
    return np.sqrt(norms)


def segment_codes(snapshot: Snapshot, segment: Segment, index: StoredIndex) -> Array:
    """A segment's codes, computed now if it was ingested after the last fit or update."""
    if segment.codes is not None:
        return snapshot.load(segment.codes)[0]
    encoder = Encoder.load(snapshot, index)
    return snapshot.store.cache.fetch(
        ("codes", segment.rows.path, index.basis.path),
        lambda: np.concatenate(list(encoder.encode_stored(snapshot, segment.start, segment.stop))),
        segment.n_rows * 4 * (len(encoder.basis) + N_NORMS),
    )
