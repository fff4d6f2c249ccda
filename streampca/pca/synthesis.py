"""Float32 stacks of images from their codes, and of what those leave of the images."""

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import slabs
from streampca.pca.model import Model

_PIECE_VALUES = 1 << 16  # With an inverse's temporaries, they stay in the processor's cache.


def reconstructions(model: Model, codes: Array, out: Array) -> Array:
    """Fill (n, D) `out` from (n, k) codes. The products are taken in its type."""
    (n_rows, k), dtype = codes.shape, out.dtype
    with_ones = np.ones((n_rows, k + 1), dtype)  # The product then adds the mean too.
    with_ones[:, :k] = codes
    for columns in slabs.runs(out.shape[1]):
        basis = np.vstack([model.basis[:k, columns], model.mean[columns]], dtype=dtype)
        for rows in slabs.runs(n_rows, _PIECE_VALUES // basis.shape[1]):
            piece = np.matmul(with_ones[rows], basis, out=out[rows, columns])
            if (images := model.transform.inverse(piece, columns)) is not piece:
                piece[...] = images
    return out


def stack_rows(model: Model, codes: Array, pixels: Array | None = None) -> Array:
    """(n, D) float32: the reconstructions, or the residuals if the `pixels` are given."""
    shape = len(codes), len(model.mean)
    if pixels is None:
        return reconstructions(model, codes, np.empty(shape, np.float32))
    # A residual may be smaller than float32's last place in wider pixels.
    rebuilt = reconstructions(model, codes, np.empty(shape, np.result_type(pixels, np.float32)))
    left: Array = np.subtract(model.transform.in_image_units(pixels), rebuilt, out=rebuilt)
    return left.astype(np.float32, copy=False)
