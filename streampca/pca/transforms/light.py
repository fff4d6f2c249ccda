"""`--transform light`: what is left of a picture once its lighting is taken out."""

import numpy as np

from streampca.arrays import Array, has_gaps
from streampca.contrast import blur, equalised

# Widths of Gaussians, as shares of the picture's mean side: the finest and the coarsest detail
# that is kept, and how widely its contrast is made equal.
_FINE, _COARSE, _LOCAL = 0.02, 0.08, 0.12
_DARK = 1 / 16  # Of a picture's average. Below it, values are too noisy for their logarithm.
_NOISE = 0.03  # A relative contrast below this is not amplified.


def without_lighting(pixels: Array, shape: tuple[int, ...]) -> Array:
    """The local contrast of the logarithm, in float32. Missing pixels have no part, and stay NaN.

    Light multiplies a picture by a smooth function. The logarithm makes that a smooth addition,
    which has no fine detail.
    """
    planes = np.moveaxis(pixels.reshape(len(pixels), *shape[:2], -1), -1, 1).astype(np.float32)
    is_missing = np.isnan(planes) if has_gaps(planes) else None
    planes = np.fmax(planes, 0)
    dark = _DARK * planes.mean(axis=(1, 2, 3), keepdims=True)
    logs = np.log1p(planes / np.maximum(dark, np.finfo(np.float32).tiny))
    side = float(np.sqrt(shape[0] * shape[1]))
    fine, coarse = (_blur_seen(logs, is_missing, side * share) for share in (_FINE, _COARSE))
    detail = fine - coarse if is_missing is None else np.where(is_missing, 0, fine - coarse)
    contrast = equalised(detail, side * _LOCAL, _NOISE)
    if is_missing is not None:
        contrast[is_missing] = np.nan
    return np.moveaxis(contrast, 1, -1).reshape(pixels.shape)


def _blur_seen(planes: Array, is_missing: Array | None, width: float) -> Array:
    """The local average of the pixels that are there. The others must be 0."""
    if is_missing is None:
        return blur(planes, width)
    shares = blur((~is_missing).astype(np.float32), width)
    average: Array = blur(planes, width) / np.maximum(shares, np.finfo(np.float32).tiny)
    return average
