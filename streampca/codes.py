"""The index: each image's code in an orthonormal basis, and the norms that bound its distances."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from streampca.arrays import Array
from streampca.linalg import integers
from streampca.linalg.blocks import Frame, block_rows_for, regrouped, row_squares
from streampca.store import pixels
from streampca.store.commit import Segment, StoredIndex
from streampca.store.snapshot import Snapshot

# The columns that follow an image's k coordinates, all in units of the index's scale.
RESIDUAL = -3  # The norm of what the basis leaves of (image - mean).
LEVEL = -2  # The image's average value times sqrt(D). With SPREAD, it gives the image's norm.
SPREAD = -1  # The norm of (image - its own average value).
N_NORMS = 3
_BLOCK_VALUES = 24 << 20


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

    @classmethod
    def load(cls, snapshot: Snapshot, index: StoredIndex) -> "Encoder":
        mean, basis = snapshot.load(index.mean, index.basis)
        return cls(mean, basis, index.scale)

    def encode(self, pieces: Iterable[Array], n_rows: int) -> Iterator[Array]:
        """The codes of `n_rows` rows, in order, in blocks."""
        frame = Frame(self.mean, self.scale, "float32")
        measured = ((_norms(rows, self.scale), rows) for rows in pieces)
        for norms, rows in regrouped(measured, min(n_rows, block_rows(len(self.mean)))):
            coordinates, squares = np.zeros((len(rows), len(self.basis))), np.zeros(len(rows))
            for columns, slab in frame.slabs(rows):
                coordinates += slab @ self.basis[:, columns].T
                squares += row_squares(slab)
            codes = np.empty((len(rows), len(self.basis) + N_NORMS), np.float32)
            codes[:, :RESIDUAL] = coordinates
            codes[:, RESIDUAL] = np.sqrt(
                np.maximum(squares - np.vecdot(coordinates, coordinates), 0)
            )
            codes[:, LEVEL:] = norms
            yield codes

    def encode_stored(self, snapshot: Snapshot, start: int, stop: int) -> Iterator[Array]:
        """The codes of positions `start` to `stop`, removed images included."""
        return self.encode((rows for _, rows in pixels.stream(snapshot, start, stop)), stop - start)


def _norms(rows: Array, scale: float) -> Array:
    """(n, 2): LEVEL and SPREAD."""
    n_values = rows.shape[1]
    norms = np.empty((len(rows), 2))
    if rows.dtype == np.uint8:
        sums = integers.sums(rows)
        # Subtract the whole part of the average exactly, so that little is left to cancel.
        whole, rest = np.divmod(sums, n_values)
        spread = integers.dots(rows, rows) - whole * (sums + rest) - rest**2 / n_values
        norms[:, 0], norms[:, 1] = sums / np.sqrt(n_values), np.sqrt(spread)
        return norms / scale
    step = max(1, (1 << 15) // n_values)
    for start in range(0, len(rows), step):
        values = np.divide(rows[start : start + step], scale, dtype=np.float64)
        norms[start : start + step, 0] = centre_rows(values) * np.sqrt(n_values)
        norms[start : start + step, 1] = np.sqrt(np.vecdot(values, values))
    # Only a flat image may round to zero.
    return np.where(norms == 0, 0, np.copysign(np.maximum(np.abs(norms), 1e-37), norms))


def centre_rows(values: Array) -> Array:
    """Subtract each row's average in place, and return it. A flat row becomes exactly zero."""
    first = values[:, 0].copy()
    values -= first[:, None]
    rest: Array = values.mean(axis=1)
    values -= rest[:, None]
    rest += first
    return rest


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
