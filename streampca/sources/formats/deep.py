"""JPEG 2000 and AVIF of over 8 bits, whose colours Pillow would cut and whose greys it shifts."""

import io
import re
import struct

import numpy as np

from streampca.sources.changes import UNCHANGED, Change
from streampca.sources.decoding import Pictures, Request
from streampca.sources.formats import pillow
from streampca.sources.preprocess import color, geometry

_CODESTREAM = b"\xff\x4f\xff\x51"
# Its SIZ segment: the far and near corners, the number of components, and the first one's depth.
_SIZ = struct.Struct(">8x4I16xHB")
_SIGNED = 0x80
_AV1_FLAGS = re.compile(rb"av1C\x81.(.)", re.DOTALL)
_HIGH_BIT_DEPTH, _TWELVE_BITS = 0x40, 0x20
_AVIF_HEAD_BYTES = 2**16


def jpeg2000(data: bytes, request: Request) -> Pictures:
    start = data.find(_CODESTREAM, 0 if data[0] else max(0, data.find(b"jp2c")))
    if not 0 <= start <= len(data) - _SIZ.size:
        return pillow.decode(data, request)
    right, bottom, left, top, n_channels, depth = _SIZ.unpack_from(data, start)
    bits = (depth & ~_SIGNED) + 1
    if bits <= 8:
        return pillow.decode(data, request)
    if request.is_for_old_store:
        return pillow.decode(data, request).noting(Change.CONVERTED, n_channels > 1)
    from imagecodecs import jpeg2k_decode

    # A box of channel definitions gives the last channel the type 1 if that is opacity.
    definition = rb"cdef..(?:.{6})*?" + re.escape(struct.pack(">HH", max(0, n_channels - 1), 1))
    has_alpha = n_channels in (2, 4) and re.search(definition, data[:start], re.DOTALL)
    if n_channels not in (1, 3) and not has_alpha:
        request.check_bands(n_channels)
    # OpenJPEG holds each value in 32 bits, twice over while it works on a tile.
    _expect(right - left, bottom - top, n_channels, 8 + 2 * (2 if bits <= 16 else 4), request)
    pixels = jpeg2k_decode(data, planar=False)
    white = None if depth & _SIGNED else 2**bits - 1
    pixels, changes = color.flattened(pixels, white) if has_alpha else (pixels, UNCHANGED)
    return Pictures(pixels[None], white=white, changes=changes)


def avif(data: bytes, request: Request) -> Pictures:
    flags = [found[0] for found in _AV1_FLAGS.findall(data, 0, _AVIF_HEAD_BYTES)]
    if not (deep := [flag for flag in flags if flag & _HIGH_BIT_DEPTH]):
        return pillow.decode(data, request)
    if request.is_for_old_store:
        return pillow.decode(data, request).noting(Change.CONVERTED)
    from imagecodecs import avif_decode

    image = pillow.open_image(io.BytesIO(data))
    (width, height), turn = image.size, pillow.orientation(image)
    _expect(width, height, 4, 8, request)  # The decoder's frames, the array and an opaque copy.
    pixels = avif_decode(data, 0)
    if pixels.dtype == np.uint8:  # Only a gain map or a thumbnail is deep.
        return pillow.decode(data, request)
    white = 4095 if deep[0] & _TWELVE_BITS else 1023
    has_alpha = pixels.shape[2:] in ((2,), (4,))
    pixels, changes = color.flattened(pixels, white) if has_alpha else (pixels, UNCHANGED)
    changes |= Change.FIRST_FRAME.when(pillow.is_animated(image))
    return Pictures(geometry.upright(pixels, turn)[None], white=white, changes=changes)


def _expect(width: int, height: int, n_channels: int, value_bytes: int, request: Request) -> None:
    request.check(width, height, n_channels)
    request.expect(width * height, width * height * n_channels * value_bytes, 2 * n_channels)
