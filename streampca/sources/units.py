"""Telling a picture in other units than the store's from one that is merely dark or bright.

Files do not say what their numbers mean. Pictures come as fractions of 1, as 8-bit levels, or as
12, 14 or 16 bits in a 16-bit type, and one kind taken for another is far from everything. Values
alone cannot prove a mix-up, so each rule here also asks for a second sign: another type than the
store's, fractions against whole numbers, or the ranges of 0 to 1 and 0 to 255.
The factors are set by judgement, and are not calibrated.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.ranges import Range, common_range, robust_range, seen, thinned

_MOST_FRACTION = 3  # Holds 0 to 1, -1 to 1, and pictures scaled to unit variance.
_MOST_12_BITS, _MOST_14_BITS, _MOST_16_BITS = 2**12 - 1, 2**14 - 1, 2**16 - 1
_16_BITS_PER_8 = 257
# The ratio of brightness that shows a mix-up: where the types suggest one too, and where not.
_NEAR, _FAR = 2, 8


class Levels(NamedTuple):
    """The values of a sample of a store's images."""

    dtype: str
    range: Range
    dim_peak: float  # Nine in ten of the images that are not black reach this magnitude.
    is_whole: bool  # Whether every value is a whole number.

    @classmethod
    def of(cls, images: Sequence[Array], dtype: str) -> "Levels | None":
        """None where the images are all black, and so say nothing of their units."""
        images = [values for values in map(seen, map(thinned, images)) if np.isfinite(values).all()]
        ranges = list(map(robust_range, images))
        if not (peaks := sorted(filter(None, map(_peak, ranges)))):
            return None
        return cls(dtype, common_range(ranges), peaks[len(peaks) // 10], all(map(_whole, images)))

    @property
    def peak(self) -> float:
        return _peak(self.range)

    @property
    def is_fractions(self) -> bool:
        return not self.is_whole and self.peak <= _MOST_FRACTION

    @property
    def is_under_16_bits(self) -> bool:
        return self.peak <= _MOST_14_BITS


# Sampling a store costs reads, so this is called only for a picture that could be in other units.
StoredLevels = Callable[[], Levels | None]


def faults(
    pixels: Array, white: int | None, dtype: str, stored: StoredLevels, is_averaged: bool = False
) -> dict[int, str]:
    """The pictures among (n, ...) that seem to be in other units than a store of `dtype`.

    `white` is the greatest value that their file declares, if any. `is_averaged` says that the
    store holds averages of such pixels, which for sparse counts lie far below their peaks.
    """
    have = pixels.dtype.name
    rule: Callable[[Array, Levels], list[int]]
    if pixels.dtype.kind == "f":
        rule = _floats_differ
    elif np.dtype(dtype).kind == "f":
        rule = _means_differ if is_averaged else _integers_differ_from_floats
    elif (have, dtype) == ("uint16", "uint8") and white in (None, _MOST_16_BITS):
        rule = _would_be_nearly_black
    elif (have, dtype) == ("uint8", "uint16"):
        rule = _would_outshine
    else:
        return {}
    if (levels := stored()) is None:
        return {}
    return {row: _cause(pixels[row], levels) for row in rule(pixels, levels)}


def _floats_differ(pixels: Array, levels: Levels) -> list[int]:
    """Fractions against whole numbers, or whole numbers against fractions."""
    if levels.is_fractions:
        peaks = _peaks(pixels)
        bright = (peaks > _NEAR * _FAR * levels.peak) & (peaks > _MOST_FRACTION)
        rows = np.flatnonzero(bright & (peaks <= _MOST_16_BITS)).tolist()
        is_unit = levels.range[0] >= 0 and levels.peak <= 1
        return [
            row
            for row in rows
            if _whole(pixels[row]) or (is_unit and _fits_8_bits(robust_range(pixels[row])))
        ]
    if not (levels.is_whole or (_fits_8_bits(levels.range) and levels.peak >= 64)):
        return []
    peaks = _peaks(pixels)
    dark = (peaks > 0) & (peaks <= _MOST_FRACTION) & (peaks < levels.dim_peak / _FAR)
    # Among counts that are stored as floats, a frame of zeros and ones is just a dark one.
    holds_floats = np.dtype(levels.dtype).kind == "f"
    rows = np.flatnonzero(dark).tolist()
    return [row for row in rows if not (holds_floats and _whole(pixels[row]))]


def _integers_differ_from_floats(pixels: Array, levels: Levels) -> list[int]:
    """Integers keep their values in a float store, so they have to be of its size."""
    if pixels.dtype == np.uint8 and levels.dim_peak > 4 * 255:  # No 8-bit picture comes near.
        return np.flatnonzero(_peaks(pixels)).tolist()
    limit = levels.peak * (_NEAR if levels.is_fractions else _FAR)
    bright = np.flatnonzero(_peaks(pixels) > max(limit, 1)).tolist()
    return [row for row in bright if _peak(robust_range(pixels[row])) > limit]


def _means_differ(pixels: Array, levels: Levels) -> list[int]:
    means = np.abs(pixels.mean(axis=tuple(range(1, pixels.ndim))))
    limit = levels.peak * (_NEAR if levels.is_fractions else _FAR)
    return np.flatnonzero(means > max(limit, 1)).tolist()


def _would_be_nearly_black(pixels: Array, levels: Levels) -> list[int]:
    """16 bits are scaled to 8 as if 65535 were white, which it is not in 12- or 14-bit data."""
    # 14 bits come out merely dim, so they are judged against the store's dim images.
    tiers = ((_MOST_12_BITS, levels.peak), (_MOST_14_BITS, levels.dim_peak))
    limit = max(min(most, stored * _16_BITS_PER_8 / _NEAR) for most, stored in tiers)
    dark = np.flatnonzero(pixels.mean(axis=tuple(range(1, pixels.ndim))) <= limit).tolist()
    return [row for row in dark if 0 < robust_range(pixels[row])[1] <= limit]


def _would_outshine(pixels: Array, levels: Levels) -> list[int]:
    """8 bits are scaled to 16 likewise, far past the white of a 12- or 14-bit store."""
    return np.flatnonzero(_peaks(pixels)).tolist() if levels.is_under_16_bits else []


def _fits_8_bits(values: Range) -> bool:
    """As 8-bit levels still do when a resize or a change of colour has given them fractions."""
    return values[0] >= 0 and values[1] <= 255


def _peak(values: Range) -> float:
    return max(map(abs, values))


def _peaks(pixels: Array) -> Array:
    axes = tuple(range(1, pixels.ndim))
    peaks: Array = np.maximum(
        np.fmax.reduce(pixels, axes), -np.fmin.reduce(pixels, axes).astype(float)
    )
    return peaks


def _whole(image: Array) -> bool:
    return image.dtype.kind != "f" or not (seen(thinned(image)) % 1).any()


def _cause(picture: Array, levels: Levels) -> str:
    (low, high), (stored_low, stored_high) = robust_range(picture), levels.range
    return (
        f"its {picture.dtype.name} values run from {low:g} to {high:g}, and the store's "
        f"{levels.dtype} values from {stored_low:g} to {stored_high:g}, so they seem to be in "
        f"other units; convert it to {levels.dtype} in the store's units"
    )
