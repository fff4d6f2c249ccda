"""Codes as points whose squared distances bound the images' distances from below.

For an orthonormal basis, with coordinates a and b and residual norms r and s,
|a - b|^2 + (r - s)^2 <= the squared distance of the two vectors. Those vectors are the images
under SSD, and their directions under cosine and correlation.

A point is a float32 row of (coordinates, REST, BASE). BASE is its squared length less a slack
that covers all rounding, so the bound is  BASE + BASE' - 2 (coordinates, REST) . (the same)'.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.encoding import LEVEL, RESIDUAL, SPREAD, Encoder
from streampca.pca.linalg import slabs, tall
from streampca.search.metrics import centre_rows, directions, squared_differences

REST, BASE = -2, -1
# Covers float32's rounding in the codes and in the bound, as a share of a squared length.
SLACK = 2.0**-14
# Codes of one image, computed twice, differ by less than this share of their squared length.
_SAME = 2.0**-30
_NORM_ROUNDING = 2.0**-19  # Covers that of the square of LEVEL and of SPREAD together.
_TINY, _HUGE = 1e-30, 1e36


class QueryPoints(NamedTuple):
    """`shared` is the part of each REST that comes from the mean, and so is common to all images.

    The other part is nearly orthogonal between two images, not parallel as the bound must assume.
    """

    points: Array
    shared: Array


@dataclass(frozen=True, eq=False)
class PointMap:
    """From codes to points, for one metric and space. SSD and the subspace use `k` components."""

    encoder: Encoder
    metric: str
    space: str
    k: int
    compared: Array | None = None  # Which values a correlation is over, if others are masked.

    @property
    def n_columns(self) -> int:
        return self.k + (3 if self.space == "subspace" and self.metric != "ssd" else 2)

    @property
    def unit(self) -> float:
        """The distance that a squared difference of 1 between points stands for."""
        return self.encoder.scale**2 if self.metric == "ssd" else 1.0

    def of_queries(self, rows: Array) -> QueryPoints:
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            codes = np.concatenate(list(self.encoder.encode([rows], len(rows))))
            points = self.of_codes(codes)
            shared = points[:, REST] ** 2
            if self.space == "full" and self.metric == "ssd":
                shared[:] = 0
            elif self.space == "full":
                shared -= np.nan_to_num((codes[:, RESIDUAL] / self._lengths(codes)) ** 2 / 2)
        return QueryPoints(points, np.sqrt(np.maximum(shared, 0)))

    def of_codes(self, codes: Array, out: Array | None = None) -> Array:
        points = np.empty((len(codes), self.n_columns), np.float32) if out is None else out
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            if self.metric == "ssd":
                points[:, :REST] = codes[:, : self.k]
                left = codes[:, self.k : LEVEL]
                _finish(points, np.vecdot(left, left) if self.space == "full" else None)
            elif self.space == "full":
                self._image_directions(codes, points)
            else:
                self._reconstruction_directions(codes, points)
        return points

    def distances(self, left: Array, right: Array) -> Array:
        """The subspace distance between each point and its counterpart."""
        squares = squared_differences(left[:, :BASE], right[:, :BASE])
        squares[squares <= _SAME * left[:, BASE]] = 0
        if self.metric != "ssd":
            squares[left[:, REST] != right[:, REST]] = 1
        return squares * self.unit

    @cached_property
    def _landmarks(self) -> tuple[Array, float]:
        """The coordinates of the mean and of a flat image of length 1, and the mean's length."""
        mean = self.encoder.mean.astype(np.float64) / self.encoder.scale
        coordinates = tall.inner(np.stack([mean, self._flat]), self.encoder.basis)
        return coordinates.astype(np.float32), float(np.linalg.norm(mean))

    @property
    def _flat(self) -> Array:
        """The flat image of length 1."""
        ones = np.ones(len(self.encoder.mean)) if self.compared is None else self.compared
        flat: Array = ones / np.sqrt(ones.sum())
        return flat

    @cached_property
    def _compared_share(self) -> float:
        return 1.0 if self.compared is None else float(self.compared.mean())

    def _lengths(self, codes: Array) -> Array:
        levels, spreads = codes[:, LEVEL], codes[:, SPREAD]
        if self.metric != "correlation":
            return np.asarray(np.hypot(levels, spreads))
        if self.compared is None:
            return spreads
        # The codes' spread is about the average of all values, the masked ones' zeros included.
        outline = np.square(levels, dtype=float) * (1 / self._compared_share - 1)
        squares = np.square(spreads, dtype=float) - outline
        return np.sqrt(np.maximum(squares, 0)).astype(np.float32)

    def _image_directions(self, codes: Array, points: Array) -> None:
        (mean, flat), mean_length = self._landmarks
        coordinates, length = points[:, :REST], self._lengths(codes)
        np.add(codes[:, :RESIDUAL], mean, out=coordinates)
        if self.metric == "correlation":
            coordinates -= codes[:, LEVEL, None] * (flat / self._compared_share**0.5)
        coordinates *= (np.float32(0.5**0.5) / length)[:, None]
        # A code's rounding follows |image - mean|, which may dwarf what is left of the image.
        offset = np.sqrt(np.vecdot(codes[:, :LEVEL], codes[:, :LEVEL]))
        slack = SLACK / 2 * (0.25 + (offset + mean_length / 32) / length)
        is_aimless = length == 0
        if self.compared is not None:  # The length was a difference, and may be all rounding.
            slack += _NORM_ROUNDING * np.square(codes[:, SPREAD] / length)
            is_aimless = codes[:, SPREAD] == 0
        coordinates[is_aimless], slack[is_aimless] = 0, SLACK
        points[:, REST] = np.sqrt(np.maximum(0.5 - np.vecdot(coordinates, coordinates), 0) + slack)
        points[:, BASE] = 0.5 - slack
        is_too_faint = (length > 0) & (length < _TINY)
        _never_exclude(points, ~((slack < 0.25) & (length < _HUGE)) | is_too_faint)

    @cached_property
    def _span(self) -> Array:
        """(k + 1, k + 1): the mean and the components, in an orthonormal basis of their span."""
        mean, basis = self.encoder.mean / np.float64(self.encoder.scale), self.encoder.basis
        levels, flat = np.zeros((self.k + 1, 1)), self._flat
        if self.metric == "correlation":
            centred = mean[None, flat > 0].copy()
            centre_rows(centred)
            mean[flat > 0] = centred[0]
            levels[1:] = tall.inner(basis[: self.k], flat[None])
        triangle, span = np.empty((0, self.k + 1)), np.zeros((self.k + 1, self.k + 1))
        for run in slabs.runs(len(mean)):
            vectors = np.vstack([mean[run], basis[: self.k, run]]) - levels * flat[run]
            triangle = tall.triangle(np.concatenate([triangle, vectors.T[flat[run] > 0]]))
        span[:, : len(triangle)] = triangle.T
        return span

    def _reconstruction_directions(self, codes: Array, points: Array) -> None:
        mean, components = self._span[:1], self._span[1:]
        # Measured from the mean's direction, close directions keep their digits in float32.
        origin = directions(mean, "cosine")
        origin[:, -1] = 0
        points[:, :BASE] = directions(mean + codes[:, : self.k] @ components, "cosine") - origin
        points[:, BASE] = np.vecdot(points[:, :BASE], points[:, :BASE]) * (1 - SLACK) - _TINY


def _finish(points: Array, left: Array | None) -> None:
    """Fill in REST and BASE under SSD, given the squared lengths that the coordinates leave."""
    total = np.vecdot(points[:, :REST], points[:, :REST])
    if left is None:
        points[:, REST] = 0
    else:
        total += left
        points[:, REST] = np.sqrt(left + SLACK * total)
    points[:, BASE] = total * (1 - SLACK) - _TINY
    _never_exclude(points, ~(total < _HUGE))


def _never_exclude(points: Array, unplaced: Array) -> None:
    """Where float32 cannot place an image, give it a bound that excludes nothing."""
    points[unplaced] = 0
    points[unplaced, BASE] = -_HUGE


def weights(points: Array) -> Array:
    """Rows w such that `others @ w` is the bound between the two points, less `points`' BASE."""
    out = points * np.float32(-2)
    out[:, BASE] = 1
    return out
