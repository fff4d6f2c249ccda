"""`--transform light`: what is left of a picture once its lighting is taken out.

Light multiplies a picture by a smooth function. The logarithm makes that a smooth addition, which
has no fine detail. The edges of shadows remain, so strong contrast is then limited.
"""

import math

import numpy as np

from streampca.arrays import Array, has_gaps
from streampca.contrast import equalised, gaussian, resizing
from streampca.pca.linalg import slabs

# Widths of Gaussians, as shares of each side: the finest and the coarsest detail that is kept, and
# how widely its contrast is made equal. So the size at which a picture is stored hardly matters.
# Calibrated on relit ORL faces, over random splits.
_FINE, _COARSE, _LOCAL = 0.02, 0.14, 0.4
_LEAST_WIDTH = 1.0  # Of the last two, in pixels. A narrower blur would leave no detail.
_WORKING_SIDE = 128  # So many samples hold the finest detail, and longer sides are averaged down.
_DARK = 1 / 16  # Of a picture's average. Below it, values are too noisy for their logarithm.
_NOISE = 0.03  # A relative contrast below this is not amplified.
_LIMIT = 2.0  # Of the contrast.
_CACHED_VALUES = 1 << 16
_TINY = float(np.finfo(np.float32).tiny)


def without_lighting(pixels: Array, shape: tuple[int, ...], is_masked: Array | None) -> Array:
    """The local contrast of the logarithm of (n, D) pixels, in float32.

    Masked and missing pixels have no part in their neighbours. The missing ones stay NaN.
    """
    out = np.empty(pixels.shape, np.float32)
    kept = None if is_masked is None or not is_masked.any() else _planes(~is_masked[None], shape)
    for run in slabs.runs(len(pixels), max(1, _CACHED_VALUES // pixels.shape[1])):
        planes, own = _planes(pixels[run], shape), _planes(out[run], shape)
        if has_gaps(planes):
            is_missing = np.isnan(planes)
            own[...] = _contrast(planes, ~is_missing if kept is None else kept & ~is_missing)
            own[is_missing] = np.nan
        else:
            own[...] = _contrast(planes, kept)
    return out


def _planes(rows: Array, shape: tuple[int, ...]) -> Array:
    return np.moveaxis(rows.reshape(len(rows), *shape[:2], -1), -1, 1)


def _contrast(planes: Array, is_seen: Array | None) -> Array:
    sides = planes.shape[-2:]
    working = tuple(min(side, _WORKING_SIDE) for side in sides)
    logs = _resampled(_logarithms(planes, is_seen), working)
    shares = None if is_seen is None else _resampled(is_seen.astype(np.float32, "C"), working)

    def average(sums: Array, share: float, least_width: float = _LEAST_WIDTH) -> Array:
        """Over the pixels that are seen. The others must have added nothing to the sums."""
        tall, wide = (gaussian(side, max(share * side, least_width)) for side in working)
        found = _filtered(sums, tall, wide)
        return found if shares is None else found / (_filtered(shares, tall, wide) + _TINY)

    detail = average(logs, _FINE, 0) - average(logs, _COARSE)
    detail = detail if shares is None else np.where(shares > 0, detail, 0)
    contrast = equalised(
        detail,
        lambda squares: average(squares if shares is None else squares * shares, _LOCAL),
        _NOISE,
    )
    return _resampled(_LIMIT * np.tanh(contrast / _LIMIT), sides)


def _logarithms(planes: Array, is_seen: Array | None) -> Array:
    """They do not depend on the gain, and are 0 for what is not seen or not above 0."""
    values = planes.astype(np.result_type(planes, np.float32), "C")
    if planes.dtype.kind != "u":
        np.fmax(values, 0, out=values)
    counts = math.prod(planes.shape[1:])
    if is_seen is not None:
        values *= is_seen
        counts = np.maximum(is_seen.sum(axis=(1, 2, 3), keepdims=True), 1)
    dark = _DARK * values.sum(axis=(1, 2, 3), keepdims=True) / counts
    values /= np.where(dark > 0, dark, 1).astype(values.dtype)
    values += 1
    return np.asarray(np.log(values, out=values), np.float32)


def _filtered(planes: Array, tall: Array, wide: Array) -> Array:
    """Each plane has products of its own, so its rounding does not depend on the other images."""
    filtered: Array = tall @ planes @ wide.T
    return filtered


def _resampled(planes: Array, sides: tuple[int, ...]) -> Array:
    if planes.shape[-2:] == sides:
        return planes
    return _filtered(planes, *map(resizing, planes.shape[-2:], sides))
