"""Local contrast and the direction of edges, which lighting hardly changes.

Pictures here are float32 planes, (..., C, H, W), in units of the archive's contrast. Widths are
those of Gaussians, in pixels.
"""

import functools
import math

import numpy as np

from streampca.arrays import Array
from streampca.contrast import across_channels, blur, equalised, matmul_planes

N_EDGE_PLANES = 2
_NOISE = 0.04  # Contrast below this is not amplified.
_COARSE, _LOCAL = 1.2, 1.44  # The coarsest detail kept, and how widely its contrast is made equal.
# How widely edges' strength is made equal, how far an edge may be out of place, and the width
# beyond which a common direction is texture or lighting rather than shape.
_EDGE_LOCAL, _EDGE_SLACK, _EDGE_TEXTURE = 0.8, 0.6, 3.3
_EDGE_WEIGHT = 2.0  # Makes the edges count about as much as one plane of contrast.
# How far a pixel affects the features.
REACH = 1 + math.ceil(3 * _EDGE_LOCAL) + math.ceil(3 * _EDGE_TEXTURE)


def features_of(planes: Array) -> Array:
    """(..., C + N_EDGE_PLANES, H, W), with a root mean square near 1 where there is contrast."""
    return np.concatenate([_contrast(planes), _edges(planes)], axis=-3)


def _contrast(planes: Array) -> Array:
    # Linear at the border, or a smooth slope of light would gain an outline like an object's.
    detail = planes - blur(planes, _COARSE, linear=True)
    return equalised(detail, functools.partial(blur, width=_LOCAL), _NOISE)


def _edges(planes: Array) -> Array:
    """The gradient with its angle doubled, so that dark on light equals light on dark."""
    height, width = planes.shape[-2:]
    down, across = _slope(height) @ planes, matmul_planes(planes, _slope(width).T)
    xx, yy, xy = map(across_channels, (across * across, down * down, across * down))
    energy = xx + yy
    gain = np.sqrt(energy + 1e-12) * np.sqrt(blur(energy, _EDGE_LOCAL) + _NOISE**2)
    doubled = np.concatenate([xx - yy, 2 * xy], axis=-3) * (_EDGE_WEIGHT / gain)
    edges: Array = blur(doubled, _EDGE_SLACK) - blur(doubled, _EDGE_TEXTURE)
    return edges


@functools.lru_cache(64)
def _slope(length: int) -> Array:
    """Central differences as a matrix."""
    if length == 1:
        return np.zeros((1, 1), np.float32)
    return np.asarray(np.gradient(np.eye(length), axis=0), np.float32)
