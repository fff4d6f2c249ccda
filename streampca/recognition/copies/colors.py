"""Colour, which a grey comparison misses: the same shirt in red and in green."""

import numpy as np
from PIL import Image

from streampca.arrays import Array
from streampca.recognition.copies.differences import Tolerance, dilated

_REGION = 8  # In pixels. JPEG keeps little colour that is finer.
# In levels of Cb and Cr, calibrated on the tuning set of benchmarks/copies.py.
_GREY, _NOISE = 4, Tolerance(14, 0.5)


def has_color(picture: Image.Image) -> bool:
    return picture.mode != "L" and bool(np.abs(_chroma(picture)).max() >= _GREY)


def colors_agree(ours: Image.Image, theirs: Image.Image, is_captioned: Array) -> bool:
    """Outside an (H, W) mask. A grey picture may be a copy of any colours."""
    if "L" in (ours.mode, theirs.mode):
        return True
    first, second = _chroma(ours), _chroma(theirs)
    contrast = np.max([dilated(plane) + dilated(-plane) for plane in (*first, *second)], axis=0)
    is_changed = np.abs(first - second).max(axis=0) > _NOISE.at(contrast)
    return not (is_changed & ~dilated(is_captioned[::_REGION, ::_REGION])).any()


def _chroma(picture: Image.Image) -> Array:
    """(2, h, w)"""
    regions = np.asarray(picture.reduce(_REGION).convert("YCbCr"))
    return np.moveaxis(regions, 2, 0)[1:].astype(np.float32) - 128
