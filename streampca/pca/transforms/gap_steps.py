"""Longer steps for a gap model at the pixels that are mostly missing.

A fit of filled images hears the last fill again wherever there was a gap. So at a pixel that a
share s of the images have, it goes only about s of the way from the last model to the right one.
"""

import numpy as np

from streampca.arrays import Array
from streampca.pca.transforms.gap_model import GapModel


def step_lengths(seen_shares: Array, rank: int, n_images: int) -> Array:
    """1 / s, less a margin: along some code, a few images hold more than their share."""
    lengths: Array = np.maximum((np.sqrt(seen_shares) + np.sqrt(rank / n_images)) ** -2, 1)
    return lengths


def stepped(mean: Array, basis: Array, last: GapModel, lengths: Array) -> tuple[Array, Array]:
    """A mean and a basis that are `lengths` times as far from the `last` model as these."""
    rows, old = np.vstack([mean - last.mean[:], basis]), np.asarray(last.basis)
    rows += (rows - rows @ old.T @ old) * (lengths - 1)
    return rows[0] + last.mean[:], np.linalg.qr(rows[1:].T)[0].T.astype(basis.dtype, "C")
