"""The overall score: how odd an image would look to a model that had not seen it.

A reference sample's codes have a scatter matrix S. With a ridge d, which is a typical residual, a
code z has the leverage h = 1/n + z' (S + d I)^-1 z. Had z been left out of S, that would have been
t = h / (1 - h), by Sherman and Morrison's formula. An image that won a component of its own has h
near 1, and d t gives back what that component absorbed. So the unseen residual is about r + d t,
where r is the residual, and the unseen distance is the root of t.

A smooth picture of another kind is easy to reconstruct, and high in neither. It is far from the
mean all the same, with too small a residual for that, and it correlates little with the mean. It
also lacks the mean's pattern in the directions where the others hardly vary: once whitened, its
code points away from that pattern, as the adaptive cosine detector of target detection measures.
These hints add to the score, up to a limit, so that they cannot bury an image that fits badly.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.encoding import LEVEL, RESIDUAL, SPREAD, Encoder
from streampca.pca.linalg import slabs
from streampca.pca.linalg.norms import norms
from streampca.recognition.outliers.coding import residuals, squared_lengths

_LEAST_SAMPLE, _SAMPLE_PER_COMPONENT = 2048, 3
# Shares of a typical code's squared length.
_LEAST_RIDGE = 1e-4  # Ten times the rounding of a residual in float32 codes.
_LEAST_VARIATION = 1e-10  # What varies less than this is rounding, and sets no scale.
_WILD = 1e6  # Beyond this, one code would swamp the digits of the others in S.
# Copies lie within these shares of their own squared length.
_NEAR, _SAME = 0.05, 1e-8
_LEAST_DISTINCT = 16
_LEAST_KEPT = 0.75  # What is commoner than the rest of this is not an oddity.
_TRIMMED_ABOVE, _N_TRIMS = 3.0, 2
_QUARTILE = 0.6745  # Of the standard normal distribution.
_MOST_HINT = 5.0
_PATTERN_WEIGHT = 2.0  # Ordinary images seldom lack the pattern, while many are far from the mean.
# Smaller changes of the hints mean nothing: a share of a distance, a logarithm and a correlation.
_LEAST_HINT_DEVIATIONS = (0.02, 0.05, 0.02)
_IMAGES_PER_AXIS = 4  # With fewer, the sample cannot tell how little an axis varies.
_BLOCK_ROWS = 256


def sample_size(n_images: int, k: int) -> int:
    return min(n_images, max(_LEAST_SAMPLE, _SAMPLE_PER_COMPONENT * k))


def reference_bytes(n_images: int, k: int) -> int:
    """Copies of the sample, LAPACK's work on S, and a block of distances."""
    return 8 * (sample_size(n_images, k) * (7 * k + 3 * _BLOCK_ROWS) + 5 * k * k)


class _Scale(NamedTuple):
    median: float
    deviation: float

    @classmethod
    def of(cls, values: Array, least: float) -> "_Scale":
        """From the upper quartile, as only the upper tail is of interest."""
        ordered = np.sort(values)
        median, upper = ordered[len(ordered) // 2], ordered[3 * len(ordered) // 4]
        return cls(median, max((upper - median) / _QUARTILE, 1e-3 * abs(median), least))

    def __call__(self, values: Array) -> Array:
        scores: Array = (values - self.median) / self.deviation
        return scores


class _Scatter(NamedTuple):
    mean: Array
    whitening: Array  # (k, k): W W' = (S + d I)^-1. The axes of most variance come last.
    n_images: int

    @classmethod
    def of(cls, coordinates: Array, ridge: float) -> "_Scatter":
        centred = coordinates - (mean := coordinates.mean(axis=0))
        values, axes = np.linalg.eigh(centred.T @ centred)
        return cls(mean, axes / np.sqrt(np.maximum(values, 0) + ridge), len(coordinates))

    def whitened(self, coordinates: Array) -> Array:
        mean, whitening = (a.astype(coordinates.dtype, copy=False) for a in self[:2])
        whitened: Array = (coordinates - mean) @ whitening
        return whitened

    def leverages(self, whitened: Array) -> Array:
        return 1 / self.n_images + squared_lengths(whitened)


class _Unseen(NamedTuple):
    """The norms of the residuals that images would have had if the model had not seen them."""

    ridge: float
    fitted_stop: int  # The model has seen the positions before this.
    sampled_share: float  # Of those. It turns a leverage in the sample into one in the fit.

    def __call__(self, positions: Array, leverages: Array, left: Array) -> Array:
        # A fit also leans a little towards each of its images, which shrinks the image's residual
        # by 1 - h, as in any regression.
        pull = np.minimum(leverages * self.sampled_share, 1) * (positions < self.fitted_stop)
        unseen: Array = np.sqrt(left * (1 + pull) ** 2 + self.ridge * leverages)
        return unseen


class _Hints(NamedTuple):
    """They are measured from the sample's mean, as the model may have none."""

    scatter: _Scatter
    level: float
    spread: float
    pattern: Array  # The whitened direction of the mean less its level, on the last axes.

    @classmethod
    def of(cls, scatter: _Scatter, encoder: Encoder) -> "_Hints":
        image = encoder.mean / np.float64(encoder.scale)
        for run in slabs.runs(len(image)):
            image[run] += scatter.mean @ encoder.basis[:, run]
        level, spread = norms(image[None], 1.0)[0].tolist()
        image -= image.mean()
        coordinates = sum(encoder.basis[:, run] @ image[run] for run in slabs.runs(len(image)))
        n_axes = max(1, scatter.n_images // _IMAGES_PER_AXIS)
        pattern = coordinates @ scatter.whitening[:, -n_axes:]
        return cls(scatter, level, spread, pattern / (np.linalg.norm(pattern) or 1))

    def __call__(self, codes: Array, whitened: Array, left: Array, unseen: Array) -> list[Array]:
        mean, leading = self.scatter.mean.astype(codes.dtype), whitened[:, -len(self.pattern) :]
        along = leading @ self.pattern.astype(leading.dtype)
        cosines = along / np.sqrt(self.scatter.leverages(leading))
        squares = squared_lengths(codes[:, :RESIDUAL] - mean) + left
        levels, spreads = (codes[:, column].astype(np.float64) for column in (LEVEL, SPREAD))
        # By the law of cosines, for the image and the mean, each less its own average value.
        products = spreads**2 + self.spread**2 + (levels - self.level) ** 2 - squares
        lengths = 2 * spreads * self.spread + _LEAST_RIDGE * squares + np.finfo(float).tiny
        distances = np.sqrt(squares)
        correlations = np.clip(products / lengths, -1, 1)
        return [distances, np.log1p(distances / unseen), -correlations, -cosines]


@dataclass(frozen=True)
class Reference:
    """A measure for `ranking`, in robust standard deviations above the typical image."""

    scatter: _Scatter
    positions: Array  # The sample's, sorted.
    leverages: Array  # The sample's, each as if neither it nor its copies were in the scatter.
    unseen: _Unseen
    scales: tuple[_Scale, _Scale]  # Of the unseen residual and the unseen distance.
    hints: _Hints
    hint_scales: list[_Scale]

    @classmethod
    def of(
        cls, positions: Array, codes: Array, encoder: Encoder, fitted_stop: int, n_fitted: int
    ) -> "Reference":
        """Only one of several copies counts, and what scores high is then left out."""
        coordinates, left = codes[:, :RESIDUAL], residuals(codes)
        lengths = squared_lengths(coordinates - _median(coordinates)) + left
        typical = float(_median(lengths)) or float(lengths.mean()) or 1.0
        ridge = float(_median(left)) + _LEAST_RIDGE * typical
        least = (_LEAST_VARIATION * typical) ** 0.5
        tame = np.flatnonzero(lengths <= _WILD * typical)
        originals = np.arange(len(codes))
        originals[tame] = tame[_originals(coordinates[tame], ridge)]
        kept = distinct = tame[originals[tame] == tame]
        for _ in range(1 + _N_TRIMS):
            scatter = _Scatter.of(coordinates[kept], ridge)
            leverages = scatter.leverages(whitened := scatter.whitened(coordinates))
            leverages[kept] /= np.maximum(1 - leverages[kept], 1e-12)
            leverages = np.maximum(leverages, leverages[originals])
            unseen = _Unseen(ridge, fitted_stop, len(kept) / n_fitted)
            outside = unseen(positions, leverages, left)[distinct]
            inside = np.sqrt(leverages[distinct])
            scales = _Scale.of(outside, least), _Scale.of(inside, 0)
            scores = np.maximum(scales[0](outside), scales[1](inside))
            limit = max(_TRIMMED_ABOVE, np.sort(scores)[int(_LEAST_KEPT * len(scores))])
            kept = distinct[scores <= limit]
        hints = _Hints.of(scatter, encoder)
        by_chance = len(hints.pattern) ** -0.5  # The deviation of a random direction's cosine.
        floors = [*np.multiply(_LEAST_HINT_DEVIATIONS, (typical**0.5, 1, 1)), by_chance]
        usual = hints(codes[distinct], whitened[distinct], left[distinct], outside)
        hint_scales = list(map(_Scale.of, usual, floors))
        return cls(scatter, positions, leverages, unseen, scales, hints, hint_scales)

    def __call__(self, positions: Array, codes: Array, left: Array) -> Array:
        leverages = self.scatter.leverages(whitened := self.scatter.whitened(codes[:, :RESIDUAL]))
        places = np.searchsorted(self.positions[:-1], positions)
        is_sampled = self.positions[places] == positions
        leverages[is_sampled] = self.leverages[places[is_sampled]]
        outside = self.unseen(positions, leverages, left)
        misfits = np.maximum(self.scales[0](outside), self.scales[1](np.sqrt(leverages)))
        hints = self.hints(codes, whitened, left, outside)
        far, smooth, unlike, lacking = (
            np.clip(scale(hint), 0, _MOST_HINT)
            for scale, hint in zip(self.hint_scales, hints, strict=True)
        )
        # The first three all grow with the distance. Their sum would count that thrice, and put the
        # strongest of the ordinary images above a damaged one.
        remote = np.maximum(np.maximum(far, smooth), unlike)
        squares = np.maximum(misfits, 0) ** 2 + remote**2 + _PATTERN_WEIGHT * lacking**2
        scores: Array = np.sqrt(squares)
        return scores


def _median(values: Array) -> Array:
    """Along the first axis. `np.median` imports `numpy.ma`."""
    middle: Array = np.partition(values, len(values) // 2, axis=0)[len(values) // 2]
    return middle


def _originals(coordinates: Array, ridge: float) -> Array:
    """For each row, the first of the copies with which it shares a direction, or else itself.

    Copies vouch for each other, so they have to be left out together. Where near copies are the
    rule, as in a store of a few tight clusters, only equal ones count.
    """
    n_rows, scatter = len(coordinates), _Scatter.of(coordinates, ridge)
    centred, whitened = coordinates - scatter.mean, scatter.whitened(coordinates)
    lengths = squared_lengths(centred)
    for share, least in ((_NEAR, _LEAST_KEPT * n_rows), (_SAME, _LEAST_DISTINCT)):
        originals = np.arange(n_rows)
        for run in slabs.runs(n_rows, _BLOCK_ROWS):
            is_near = 2 * centred[run] @ centred.T - lengths >= (1 - share) * lengths[run, None]
            rows = np.flatnonzero(is_near.sum(axis=1) > 1)
            # The group's summed leverage, which is 1 if no other image has its direction.
            owned = np.vecdot(is_near[rows].astype(float) @ whitened, whitened[run][rows])
            for row in rows[owned > 0.5].tolist():
                if originals[first := run.start + row] == first:
                    originals[first:][is_near[row, first:]] = first
        if np.count_nonzero(originals == np.arange(n_rows)) >= least:
            return originals
    return np.arange(n_rows)
