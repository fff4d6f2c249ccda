"""Image files, told apart by their content and never by their names."""

import io
import logging
import re
import struct
from collections.abc import Iterable
from functools import partial
from typing import IO

import numpy as np

from streampca.errors import InputError
from streampca.sources.changes import UNCHANGED, Change
from streampca.sources.decoding import Fault, Pictures, Request, TooLargeError, first_need
from streampca.sources.kinds import image_format
from streampca.sources.parts import BLOCK_BYTES
from streampca.sources.preprocess import color, geometry

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_FILE_BYTES = 2**31  # in one image file that has to be held whole
_HEAD_BYTES = 2**20  # Holds a header, with any profile and thumbnail.
_GAP = rb"(?:\s|#[^\r\n]*+)++"
_NETPBM = rb"P([2356])" + (_GAP + rb"(\d{1,10})") * 3 + rb"\s"
_COLOR_PFM = rb"PF\s+(\d{1,10})"  # Up to its width.
_JPEG_2000 = (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")
_DEEP_COLOR_PNG = (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # Bit depth and colour type.
_GRAY_PNG = (b"\x01\0", b"\x02\0", b"\x04\0", b"\x10\0")


def decode_image(data: bytes, request: Request) -> Iterable[Pictures | Fault]:
    """The pictures in a file's bytes: one, or a TIFF's pages."""
    if not data:
        raise InputError("the file is empty")
    if request.wanted and not data.startswith(TIFF_MAGIC):
        from streampca.sources.formats import selections

        (picture,) = decode_image(data, request.unshrunk._replace(wanted=None))
        return selections.selected(picture, request) if isinstance(picture, Pictures) else [picture]
    if data.startswith(b"\xff\xd8"):
        from streampca.sources.formats import jpeg

        return (jpeg.decode(data, request),)
    if data.startswith(TIFF_MAGIC):
        return decode_file(io.BytesIO(data), len(data), request)
    if data[0] == ord("P") and (header := re.match(_NETPBM, data)):
        return (_netpbm(data, header, request),)
    if data.startswith(b"\x89PNG") and _is_beyond_pillow(data):
        return (_deep_png(data, request),)
    if data[0] == ord("P") and (header := re.match(_COLOR_PFM, data)):
        return (_color_pfm(data, header, request),)
    if data.startswith(_JPEG_2000) or (data[4:8] == b"ftyp" and image_format(data[:40]) == "Avif"):
        from streampca.sources.formats import deep

        return ((deep.avif if data[4:8] == b"ftyp" else deep.jpeg2000)(data, request),)
    from streampca.sources.formats import pillow

    return (pillow.decode(data, request),)


def decode_file(file: IO[bytes], size_bytes: int, request: Request) -> Iterable[Pictures | Fault]:
    """The same for an open file. A TIFF is read a page at a time."""
    is_tiff = file.read(4) in TIFF_MAGIC
    file.seek(0)
    if is_tiff:
        from streampca.sources.formats import tiff

        return tiff.pages(file, request)
    if size_bytes > MAX_FILE_BYTES:
        raise TooLargeError(f"it is over the limit of {MAX_FILE_BYTES:,} bytes for an image file")
    request = request._replace(held_bytes=size_bytes)
    if request.admit and size_bytes > BLOCK_BYTES:  # The file alone could break the budget.
        request.admit(
            max(first_need(partial(decode_image, file.read(_HEAD_BYTES)), request), size_bytes)
        )
        file.seek(0)
    return decode_image(file.read(), request)


def _netpbm(data: bytes, header: re.Match[bytes], request: Request) -> Pictures:
    """PGM and PPM. Pillow would rescale 12-bit values, and cut deep colour to 8 bits."""
    form, width, height, white = map(int, header.groups())
    request.check(width, height)
    if not (width and height and 0 < white < 65536):
        raise InputError("its header is damaged")
    shape = (1, height, width, 3) if form in (3, 6) else (1, height, width)
    n_values = width * height * (3 if form in (3, 6) else 1)
    dtype = np.dtype("u1" if white < 256 else ">u2")
    # Text is copied twice, and a scale of under 8 bits is stretched in float64.
    value_bytes = 18 if white < 255 else 2 * dtype.itemsize
    copies_bytes = 2 * len(data) * (form in (2, 3)) + n_values * value_bytes
    request.expect(width * height, copies_bytes, n_values // (width * height) * dtype.itemsize)
    if form in (2, 3):
        values = np.fromstring(re.sub(rb"#.*", b"", data[header.end() :]), dtype.name, sep=" ")
    else:
        n_held = (len(data) - header.end()) // dtype.itemsize
        values = np.frombuffer(data, dtype, n_held, header.end())
    if len(values) < n_values:
        raise InputError("the file is truncated")
    pixels = values[:n_values].reshape(shape).astype(dtype.name, copy=False)
    end = header.end() + n_values * dtype.itemsize  # The format lets other pictures follow.
    changes = Change.FIRST_FRAME.when(form in (5, 6) and data[end : end + 2] == data[:2])
    if white < 255:
        changes |= Change.CONVERTED.when(pixels.max() > white)
        return Pictures(color.stretched(pixels.clip(0, white), white), changes=changes)
    return Pictures(pixels, white=white, changes=changes)


def _color_pfm(data: bytes, header: re.Match[bytes], request: Request) -> Pictures:
    """Pillow reads only grey PFM, so it is given a grey picture three times as wide."""
    from streampca.sources.formats import pillow

    gray = b"Pf\n%d" % (3 * int(header[1])) + memoryview(data)[header.end() :]
    request = request._replace(held_bytes=request.held_bytes + len(gray))
    pixels = pillow.decode(gray, request).pixels
    return Pictures(pixels.reshape(*pixels.shape[:2], -1, 3))


def _is_beyond_pillow(png: bytes) -> bool:
    """Pillow cuts 16-bit colour to 8 bits, and finds a transparent grey at 8 bits only."""
    if png[24:26] in _GRAY_PNG:
        return b"tRNS" in png[: png.find(b"IDAT")]
    return png[24:26] in _DEEP_COLOR_PNG


def _deep_png(data: bytes, request: Request) -> Pictures:
    from imagecodecs import png_decode

    from streampca.sources.formats import pillow

    width, height = struct.unpack_from(">II", data, 16)
    request.check(width, height)
    # 16-bit RGBA and its opaque copy, and Pillow's picture where that is loaded for its EXIF.
    request.expect(width * height, width * height * (8 + 6 + 4 * (b"eXIf" in data)), 6)
    logging.getLogger("imagecodecs").setLevel(logging.ERROR)  # It warns of every interlaced file.
    pixels = png_decode(data)
    has_alpha = pixels.shape[2:] in ((2,), (4,))
    pixels, changes = color.flattened(pixels) if has_alpha else (pixels, UNCHANGED)
    if b"acTL" in data[: data.find(b"IDAT")]:
        changes |= Change.FIRST_FRAME.when(pillow.is_animated(pillow.open_image(io.BytesIO(data))))
    turn = pillow.orientation(pillow.open_image(io.BytesIO(data))) if b"eXIf" in data else 1
    return Pictures(geometry.upright(pixels, turn)[None], changes=changes)
