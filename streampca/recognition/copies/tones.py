"""The change of brightness between two aligned pictures."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from streampca.arrays import Array
from streampca.sources.preprocess.color import LUMA

_N_SAMPLES = 2500
_NOISE = 6.0  # In grey levels. Samples that are much further off, as in a caption, count less.
_POWERS = np.vander(np.linspace(-1, 1, 256), 3, increasing=True).astype(np.float32)
_RIDGE = np.diag([1e-6, 1e-6, 1e-4])  # The curve bends only on evidence.
_MOST_GAIN = 2.5

_Pair = tuple[Image.Image, Image.Image]


class Matched(NamedTuple):
    pictures: _Pair
    gain: float  # Of the change, on average.
    shift: float  # How many grey levels it moves a pixel, on average.


class _Curve(NamedTuple):
    misfit: float
    gain: float
    levels: Array  # (256,), which may lie beyond black and white.


def matched(pictures: _Pair, *, may_clip: bool) -> Matched | None:
    """Two L or RGB pictures of one size, one of them changed to the other's brightness.

    The change is one rising parabola for all channels, clipped at black and white. Clipping cannot
    be undone, so both directions are tried. None if no such change comes near. Without `may_clip`,
    faint marks stay visible, as on a page they may be all that tells it from another.
    """
    stride = max(1, round((pictures[0].width * pictures[0].height / _N_SAMPLES) ** 0.5))
    size = tuple(max(1, side // stride) for side in pictures[0].size)
    thinned = [one.resize((size[0], size[1]), Image.Resampling.NEAREST) for one in pictures]
    samples = [np.asarray(one) for one in thinned]
    greys = [np.asarray(one.convert("F")) for one in thinned]
    sources = [(side, samples[side]) for side in (0, 1)]
    if samples[0].ndim != samples[1].ndim:  # The colour may have gone before the change or after.
        sources += [(s, np.rint(greys[s]).astype(np.uint8)) for s in (0, 1) if samples[s].ndim == 3]
    curves = [_fitted(source, greys[side], greys[1 - side]) for side, source in sources]
    best = min(range(len(curves)), key=lambda place: curves[place].misfit)
    if not np.isfinite(curves[best].misfit):
        return None
    side, source = sources[best]
    picture = pictures[side] if source.ndim == 3 else pictures[side].convert("L")
    levels = curves[best].levels.clip(0, 255)
    if not may_clip:
        low, high = np.quantile(source, [0.25, 0.75])  # One of these is the paper.
        least_slope = np.arange(256) / _MOST_GAIN
        levels = levels.clip(least_slope - low / _MOST_GAIN, 255 + least_slope - high / _MOST_GAIN)
    table = np.rint(levels).astype(int).tolist()
    changed = picture.point(table * len(picture.getbands()))
    pair = (pictures[0], changed) if side else (changed, pictures[1])
    return Matched(pair, curves[best].gain, float(np.abs(levels[source] - source).mean()))


def _fitted(source: Array, grey: Array, target: Array) -> _Curve:
    """From (h, w[, 3]) values to the target's grey, by iteratively reweighted least squares."""
    # Captions keep to the edges, so the start comes from the middle.
    middle = tuple(slice(side // 5, side - side // 5) for side in target.shape)
    ours, theirs = grey[middle], target[middle]
    if np.count_nonzero(is_open := (theirs > 5) & (theirs < 245)) >= 50:
        ours, theirs = ours[is_open], theirs[is_open]
    gain = (theirs.std() + 1) / (ours.std() + 1)
    terms = np.array([theirs.mean() + gain * (127.5 - ours.mean()), gain * 127.5, 0], np.float32)
    values, target = source.reshape(target.size, -1).T.astype(np.intp), target.ravel()
    mix = np.array(LUMA if len(values) == 3 else [1], np.float32)
    for noise in (3 * _NOISE, _NOISE, _NOISE, _NOISE):
        levels = _POWERS @ terms
        clipped = levels.clip(0, 255)
        table = np.column_stack([clipped, _POWERS * (levels == clipped)[:, None]])
        mixed = (mix @ table.take(values, axis=0).reshape(len(mix), -1)).reshape(-1, 4)
        errors, slopes = target - mixed[:, 0], mixed[:, 1:]
        weighted = slopes.T / (1 + (errors / noise) ** 2) ** 2
        ridge = _RIDGE * len(target)
        terms += np.linalg.solve(weighted @ slopes + ridge, weighted @ errors - ridge[2] * terms)
    levels = np.maximum.accumulate(_POWERS @ terms)
    low, high = int(values.min()), int(values.max())
    gain = (levels[high] - levels[low] + 1) / (high - low + 1)
    if not 1 / _MOST_GAIN < gain < _MOST_GAIN:
        return _Curve(np.inf, gain, levels)
    misfit = np.minimum(np.abs(errors), 3 * _NOISE).mean()
    return _Curve(float(misfit / np.sqrt(gain)), gain, levels)
