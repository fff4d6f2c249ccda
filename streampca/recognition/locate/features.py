"""Reducing stored images and windows of any size to rows of features that can be compared."""

import math
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.contrast import matmul_planes
from streampca.recipe import Recipe, Size
from streampca.recognition.locate.filters import N_EDGE_PLANES, features_of

_SIDE = 24  # Windows are reduced to about this many pixels squared.
_LONGEST = 128
# Features have a root mean square near 1. Fainter windows score less in proportion, or the
# rounding in a blank sky would match something; and a stored image that is flat matches nothing.
_FAINT, _FLAT = 0.3, 0.03
_STRIP = 48  # Output rows resampled at once; the weights of more would be mostly zeros.
_STRIP_VALUES = 1 << 20


class Look(NamedTuple):
    """How pixels become features: the reduced size, and the archive's brightness and contrast."""

    size: Size
    origin: float
    contrast: float

    @classmethod
    def of(cls, recipe: Recipe, origin: float = 0.0, contrast: float = 1.0) -> "Look":
        height, width = recipe.shape[:2]
        factor = max(1.0, math.sqrt(width * height) / _SIDE)
        across, down = (
            min(max(round(side / factor), min(side, 4)), _LONGEST) for side in (width, height)
        )
        return cls((across, down), origin, contrast)

    def planes(self, pixels: Array) -> Array:
        """(..., H, W, C) of any type as (..., C, H, W), in units of the archive's contrast."""
        moved = np.moveaxis(pixels, -1, -3)
        if pixels.dtype.itemsize > 2:  # float32 may hold neither their offset nor their scale.
            exact = (moved.astype(np.float64) - self.origin) / self.contrast
            return np.ascontiguousarray(np.clip(exact, -1e12, 1e12), np.float32)
        values = moved.astype(np.float32, order="C")
        values -= np.float32(self.origin)
        values *= np.float32(1 / self.contrast)
        return values

    def describe(self, planes: Array) -> Array:
        """Reduced windows (n, C, h, w) as unit rows, or shorter ones where they are faint."""
        rows = features_of(planes).reshape(len(planes), -1)
        units: Array = rows / norms(np.vecdot(rows, rows), rows.shape[1])[:, None]
        return units

    def describe_stored(self, rows: Array, recipe: Recipe) -> Array:
        """Stored rows (n, D) as unit rows, or zeros where they are flat."""
        height, width = recipe.shape[:2]
        images = rows.reshape(len(rows), height, width, -1)
        across, down = Axis(0, width, self.size[0]), Axis(0, height, self.size[1])
        step = max(1, _STRIP_VALUES // recipe.n_values)
        parts = (images[first : first + step] for first in range(0, len(rows), step))
        units = np.concatenate([self.describe(self.reduce(part, across, down)) for part in parts])
        lengths = np.linalg.norm(units, axis=1, keepdims=True)
        units /= np.where(lengths > _FLAT / _FAINT, lengths, np.inf)
        return units

    def reduce(
        self,
        pixels: Array,
        across: "Axis",
        down: "Axis",
        columns: range | None = None,
        rows: range | None = None,
    ) -> Array:
        """(..., H, W, C) resampled to planes: all, or some columns and rows, of the two axes."""
        left, weights = across.weights(columns or range(across.n_samples))
        rows = rows or range(down.n_samples)
        strips = []
        for first in range(0, len(rows), _STRIP):
            top, tall = down.weights(rows[first : first + _STRIP])
            strips.append(self.resample(pixels, left, top, weights, tall))
        return np.concatenate(strips, axis=-2)

    def resample(self, pixels: Array, left: int, top: int, wide: Array, tall: Array) -> Array:
        """`tall @ pixels @ wide.T` from the corner (left, top), converting a little at a time."""
        part = pixels[..., top : top + tall.shape[1], left : left + wide.shape[1], :]
        step = max(1, _STRIP_VALUES * tall.shape[1] // part.size)
        total = sum(
            tall[:, first : first + step] @ self.planes(part[..., first : first + step, :, :])
            for first in range(0, tall.shape[1], step)
        )
        return matmul_planes(np.asarray(total), wide.T)


def n_features(recipe: Recipe) -> int:
    """The length of a row of features."""
    return math.prod(Look.of(recipe).size) * (recipe.n_channels + N_EDGE_PLANES)


class Axis(NamedTuple):
    """`length` pixels from `start`, seen as `n_samples`. Nothing outside them is read."""

    start: int
    length: int
    n_samples: int

    @property
    def step(self) -> float:
        return self.length / self.n_samples

    def weights(self, samples: range) -> tuple[int, Array]:
        """The first pixel that `samples` draw on, and their tent weights on those from there."""
        support = max(self.step, 1.0)
        centres = (np.array(samples) + 0.5) * self.step - 0.5
        first = max(0, math.ceil(centres[0] - support))
        stop = min(self.length, math.floor(centres[-1] + support) + 1)
        offsets = (centres - first).astype(np.float32)[:, None]
        weights = support - np.abs(np.arange(stop - first, dtype=np.float32) - offsets)
        np.maximum(weights, 0, out=weights)
        return self.start + first, weights / weights.sum(axis=1, keepdims=True)


def norms(squares: Array, n_values: int) -> Array:
    """The norms of windows from their sums of squares, or that of a faint window if greater."""
    lengths: Array = np.sqrt(np.maximum(squares, n_values * _FAINT**2))
    return lengths
