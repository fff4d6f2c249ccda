"""Scoring every window of a scene, a tile at a time, without copying any window out.

A window's codes are k correlations with the basis, by FFT. Its norm comes from an integral image
(Lewis, "Fast Normalized Cross-Correlation", 1995). Its score is its best correlation, within the
subspace, with any exemplar.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.recipe import Size
from streampca.recognition.locate.boxes import Box
from streampca.recognition.locate.features import Axis, Look, norms
from streampca.recognition.locate.filters import REACH, features_of

_WINDOWS_AT_ONCE = 512  # Their products with the exemplars stay in the cache.


class Tile(NamedTuple):
    """Some of the windows of one size. Rows and columns count them in the reduced scene."""

    window: Size
    across: Axis
    down: Axis
    columns: range
    rows: range


def fft_size(look: Look) -> Size:
    """The reduced pixels of a tile. One size for all lets them share the basis's spectra."""
    width, height = (max(128, 1 << math.ceil(math.log2(2 * side))) for side in look.size)
    return width, height


def axes(scene: Size, window: Size, look: Look) -> tuple[Axis, Axis]:
    """The scene, reduced so that a window has the size of the features."""
    across, down = (
        Axis(0, whole, round(whole * reduced / part))
        for whole, part, reduced in zip(scene, window, look.size, strict=True)
    )
    return across, down


def tiles(scene: Size, window: Size, look: Look) -> Iterator[Tile]:
    across, down = axes(scene, window, look)
    runs = []
    for axis, side, whole in zip((across, down), look.size, fft_size(look), strict=True):
        places, step = range(axis.n_samples - side + 1), whole - side + 1
        runs.append([places[first : first + step] for first in places[::step]])
    for columns, rows in itertools.product(*runs):
        yield Tile(window, across, down, columns, rows)


class Sweeper:
    """Scores tiles against exemplars (m, d), within an orthonormal basis (k, d). Thread-safe."""

    def __init__(self, look: Look, basis: Array, exemplars: Array) -> None:
        from scipy import fft

        self.look = look
        self._shape = fft_size(look)[::-1]
        kernels = basis.reshape(len(basis), -1, *look.size[::-1]).swapaxes(0, 1)
        self._spectra = fft.rfft2(kernels, self._shape)  # (C, k, ., .)
        np.conjugate(self._spectra, out=self._spectra)
        codes = exemplars @ basis.T
        self._codes = codes / np.maximum(np.linalg.norm(codes, axis=1, keepdims=True), 1e-6)

    def scores(self, scene: Array, tile: Tile) -> Array:
        """(rows, columns) scores of a tile's windows in a scene of (H, W, C)."""
        features = self._features(scene, tile)
        codes = self._correlate(features, len(tile.rows), len(tile.columns))
        best = np.empty(codes.shape[1], np.float32)
        for first in range(0, len(best), _WINDOWS_AT_ONCE):
            some = slice(first, first + _WINDOWS_AT_ONCE)
            (self._codes @ codes[:, some]).max(axis=0, out=best[some])
        squares = _window_sums(np.square(features).sum(axis=0), self.look.size)
        n_values = len(features) * math.prod(self.look.size)
        scores: Array = best.reshape(squares.shape) / norms(squares, n_values)
        return scores

    def _features(self, scene: Array, tile: Tile) -> Array:
        """The features under a tile's windows, equal to those of the whole scene there."""
        look, wanted, inner = self.look, [], []
        sides = zip((tile.across, tile.down), (tile.columns, tile.rows), look.size, strict=True)
        for axis, run, side in sides:
            start, stop = max(run.start - REACH, 0), run.stop + side - 1
            wanted.append(range(start, min(stop + REACH, axis.n_samples)))
            inner.append(slice(run.start - start, stop - start))
        planes = look.reduce(scene, tile.across, tile.down, *wanted)
        return features_of(planes)[:, inner[1], inner[0]]

    def _correlate(self, features: Array, n_rows: int, n_columns: int) -> Array:
        """(k, windows) codes."""
        from scipy import fft

        channels = fft.rfft2(features, self._shape)
        products = self._spectra[0] * channels[0]
        for spectra, channel in zip(self._spectra[1:], channels[1:], strict=True):
            products += spectra * channel
        # One axis at a time, so that rows that wrapped round are dropped before the second.
        halfway = fft.ifft(products, axis=1, overwrite_x=True)[:, :n_rows]
        codes: Array = fft.irfft(halfway, self._shape[1], axis=2)[:, :, :n_columns]
        return codes.reshape(len(codes), -1)


def _window_sums(plane: Array, size: Size) -> Array:
    width, height = size
    sums = np.zeros((plane.shape[0] + 1, plane.shape[1] + 1))
    sums[1:, 1:] = plane.cumsum(axis=0, dtype=np.float64).cumsum(axis=1)
    bands = sums[height:] - sums[:-height]
    windows: Array = bands[:, width:] - bands[:, :-width]
    return windows


def peaks(scores: Array, tile: Tile, least_score: float) -> list[Box]:
    """The windows that score above `least_score` and no lower than their eight neighbours."""
    padded = np.pad(scores, 1)
    highest = np.maximum(np.maximum(padded[:-2], padded[2:]), padded[1:-1])
    highest = np.maximum(np.maximum(highest[:, :-2], highest[:, 2:]), highest[:, 1:-1])
    rows, columns = np.nonzero((scores >= highest) & (scores > least_score))
    width, height = tile.window
    return [
        Box(
            float(scores[row, column]),
            min(round(tile.columns[column] * tile.across.step), tile.across.length - width),
            min(round(tile.rows[row] * tile.down.step), tile.down.length - height),
            width,
            height,
        )
        for row, column in zip(rows.tolist(), columns.tolist(), strict=True)
    ]
