"""Decoded pictures as a network's inputs: 8-bit, grey or RGB, and no larger than it needs."""

from typing import TYPE_CHECKING

import numpy as np

from streampca.arrays import Array
from streampca.embedding import Embedding
from streampca.recipe import Recipe, Size
from streampca.sources.preprocess import color

if TYPE_CHECKING:
    from PIL.Image import Image

# Calibrated: with so many times the side needed, DINOv2's cosine to a full decoding stays over
# 0.9995. With three times, that of a dark picture falls to 0.998.
_DRAFT_MARGIN = 4


def draft_size(size: Size, embedding: Embedding) -> Size:
    """The least size at which a JPEG of that size may be decoded."""
    width, height = embedding.input_size(size)
    return _DRAFT_MARGIN * width, _DRAFT_MARGIN * height


def shrunk(image: "Image", native: Size, embedding: Embedding) -> "Image":
    """As the model's own first step would resize a picture that was `native` in its file."""
    size = embedding.input_size(native)
    return image if size == image.size else image.resize(size, embedding.resample)


def inputs_of(pixels: Array, embedding: Embedding) -> list[Array]:
    """Of (n, H, W[, C]) pictures. Deeper ones are taken as they are shown, over their own range."""
    from PIL.Image import fromarray

    if pixels.shape[3:] == (4,) and pixels.dtype.name in ("uint8", "uint16"):
        pixels = color.opaque(pixels)
    size = pixels.shape[2], pixels.shape[1]
    if pixels.dtype == np.uint8 and pixels.shape[3:] in ((), (3,)):
        if embedding.input_size(size) == size:
            return list(pixels)
        images = [fromarray(picture) for picture in pixels]
    else:
        from streampca.pictures.display import displayable

        form = Recipe(pixels.shape[1:], pixels.dtype.name)
        images = [displayable(picture, form) for picture in pixels]
    return [np.asarray(shrunk(image, size, embedding)) for image in images]


def faults(pixels: Array) -> dict[int, str]:
    """The pictures that no network can take, each with the cause."""
    if pixels.dtype.kind != "f":
        return {}
    least = pixels.reshape(len(pixels), -1).min(axis=1)
    cause = "it has missing pixels, which a network cannot take"
    return dict.fromkeys(np.flatnonzero(np.isnan(least)).tolist(), cause)
