"""The range of an image's values, which a few hot or dead pixels must not set."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from streampca.arrays import Array, has_gaps

Range = tuple[float, float]

_WILD_PIXELS, _WILD_IMAGES = 0.005, 0.05  # The shares, at each end, that may be outliers.
_MOST_RANKED = 1 << 14  # So many values place a percentile well enough.


def robust_range(values: Array, tail: float = _WILD_PIXELS) -> Range:
    """The least and the greatest value that is not an outlier.

    The bulk is all but a share `tail` at each end, and an outlier lies further from the bulk than
    the bulk is wide. Without outliers, this is the minimum and the maximum.
    """
    if not (values := seen(values)).size:
        return 0.0, 0.0
    low, high = _bulk(values, tail)
    if low == high:  # A sparse image: all that it shows is in the few other pixels.
        if not (others := values[values != values.dtype.type(low)]).size:
            return low, high
        first, last = _bulk(others, tail)
        low, high = min(low, first), max(high, last)
    # As float64 scalars, the fences neither wrap nor round when compared with other types.
    least, most = np.float64(low - (high - low)), np.float64(high + (high - low))
    inside = values[(values >= least) & (values <= most)]
    return float(inside.min()), float(inside.max())


def seen(values: Array) -> Array:
    """Without any that are missing."""
    return values[~np.isnan(values)] if has_gaps(values) else values


def common_range(ranges: Iterable[Range]) -> Range:
    """The range of some images from their own, leaving out an image that is wholly an outlier."""
    ends = np.array(list(ranges))
    if len(ends) > 2:
        return robust_range(ends, _WILD_IMAGES)
    return float(ends.min()), float(ends.max())


def thinned(values: Array) -> Array:
    """A copy of some thousands of the values, spread over them all."""
    # A step that shared a factor with the width would stay in a few columns, or in one channel.
    steps = itertools.count(values.size // _MOST_RANKED + 1)
    step = next(step for step in steps if math.gcd(step, values.size) == 1)
    picked: Array = values.flat[::step]
    return picked


def _bulk(values: Array, tail: float) -> Range:
    """The two percentiles, rounded inwards so that even a small image sheds its extremes."""
    ranked = np.sort(thinned(values))
    n_shed = min(math.ceil(len(ranked) * tail), (len(ranked) - 1) // 2)
    return float(ranked[n_shed]), float(ranked[-1 - n_shed])
