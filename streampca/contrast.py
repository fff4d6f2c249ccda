"""Gaussian blurs, resizing, and local contrast, which lighting hardly changes.

Pictures here are float32 planes, (..., C, H, W). They are small, so filters are matrix products.
Widths are those of Gaussians, in pixels.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from streampca.arrays import Array


def equalised(detail: Array, average: Callable[[Array], Array], noise: float) -> Array:
    """Each channel's detail, over the strength of all channels' detail by that local `average`.

    Detail that is weaker than `noise` is not amplified.
    """
    contrast: Array = detail / np.sqrt(average(across_channels(detail * detail)) + noise**2)
    return contrast


def across_channels(planes: Array) -> Array:
    return planes if planes.shape[-3] == 1 else planes.mean(axis=-3, keepdims=True)


def blur(planes: Array, width: float, *, linear: bool = False) -> Array:
    """At a border it averages the pixels that exist, or with `linear` fits a line to them."""
    tall, wide = (gaussian(length, width, linear) for length in planes.shape[-2:])
    return matmul_planes(tall @ planes, wide.T)


@functools.lru_cache(128)
def gaussian(length: int, width: float, linear: bool = False) -> Array:
    """The matrix of a blur along one axis."""
    offsets = np.arange(length) - np.arange(length)[:, None]
    weights = np.exp(-0.5 * (offsets / width) ** 2) * (np.abs(offsets) <= math.ceil(3 * width))
    if linear and length > 1:
        first, second = ((weights * offsets**power).sum(axis=1, keepdims=True) for power in (1, 2))
        weights *= second - offsets * first
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


@functools.lru_cache(16)
def resizing(length: int, side: int) -> Array:
    """The (side, length) matrix of linear interpolation, which averages where it shrinks."""
    matrix: Array = resampling(np.zeros(1), np.full(1, length), length, side)[0]
    return matrix


def resampling(starts: Array, stops: Array, length: int, side: int) -> Array:
    """(n, side, length): matrices that resize runs of a line of pixels, by a triangle filter."""
    starts, stops = (ends.astype(np.float32)[:, None, None] for ends in (starts, stops))
    steps, pixels = (stops - starts) / side, np.arange(length, dtype=np.float32) + 0.5
    centres = starts + steps * (np.arange(side, dtype=np.float32)[:, None] + 0.5)
    weights: Array = np.maximum(np.maximum(steps, 1) - np.abs(pixels - centres), 0)
    weights *= (starts <= pixels) & (pixels <= stops)
    weights /= weights.sum(axis=2, keepdims=True)
    return weights


def matmul_planes(planes: Array, matrix: Array) -> Array:
    """`planes @ matrix` as one product rather than one for each plane."""
    product: Array = planes.reshape(-1, planes.shape[-1]) @ matrix
    return product.reshape(*planes.shape[:-1], -1)
