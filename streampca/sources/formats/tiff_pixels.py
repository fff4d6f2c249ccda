"""The pixels of TIFF pages. tifffile keeps measured values; Pillow knows the colour spaces."""

import io
import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import IO, Any

import numpy as np
import tifffile
from PIL import Image

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.recipe import stored_dtype
from streampca.sources.changes import UNCHANGED, Change
from streampca.sources.decoding import Pictures, Request
from streampca.sources.formats import geotiff, pillow
from streampca.sources.preprocess import color, geometry

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6
_PREMULTIPLIED_ALPHA, ALPHA = 1, 2
_JPEG = 7
SEPARATE = 2  # The planar configuration in which a page holds one band after another.
# Every build of Pillow has these: none, CCITT, LZW, JPEG, Deflate, PackBits and their like.
PILLOW_CODECS = (1, 2, 3, 4, 5, 6, 7, 8, 32771, 32773, 32809, 32946, 34676, 34677)


def check(page: Any, n_pages: int, request: Request) -> None:
    """Refuse a page that cannot be one of an image's `n_pages`, before any allocation."""
    n_channels = n_pages * page.samplesperpixel
    request.check(page.imagewidth, page.imagelength * page.imagedepth, n_channels)
    check_values(page, request)
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    if max(ends, default=0) > page.parent.filehandle.size:
        raise InputError("the file is truncated")


def check_values(page: Any, request: Request) -> None:
    """Refuse a page of which not even a part can be read."""
    request.check(page.tilewidth, page.tilelength, page.samplesperpixel)
    if not (page.is_tiled or page.is_final):
        request.check(page.imagewidth, min(page.rowsperstrip, page.imagelength))
    if page.imagedepth > 1 or page.dtype is None or page.dtype.kind == "c":
        raise InputError("it holds a volume or values that are not real numbers")


def _is_measured(page: Any, is_microscopy: bool) -> bool:
    """Whether the values themselves are the data, whatever the tags say of their display."""
    return bool(page.dtype.itemsize > 1 or (is_microscopy and page.bitspersample == 8))


def has_bands(page: Any, is_microscopy: bool) -> bool:
    """Whether a page's samples are other than grey or RGB, with or without alpha."""
    n_colors = 3 if page.photometric in (_RGB, _YCBCR) else 1
    if page.samplesperpixel == n_colors:
        return False
    if tuple(page.extrasamples) not in ((ALPHA,), (_PREMULTIPLIED_ALPHA,)):
        return True
    # GDAL and tifffile call any fourth band alpha, unless they are told otherwise.
    is_array = (page.dtype.itemsize > 1 or is_planar_rgb(page)) and page.parent.is_shaped
    return bool(is_microscopy or is_array or geotiff.is_raster(page))


def is_planar_rgb(page: Any) -> bool:
    return bool(page.photometric == _RGB and page.planarconfig == SEPARATE)


def is_direct(page: Any, is_microscopy: bool) -> bool:
    """Whether any part of the page can be read by itself, with `real_values`."""
    if page.dtype is None:
        return True  # `check_values` refuses it.
    has_alpha = page.samplesperpixel not in (1, 3) and not has_bands(page, is_microscopy)
    return not (has_alpha or needs_pillow(page, is_microscopy)) and orientation(page) == 1


def is_plain(page: Any, is_microscopy: bool) -> bool:
    """Whether the page's values are its picture's pixels, as they lie: grey, or RGB by pixel."""
    is_rgb = (page.photometric, page.samplesperpixel) == (_RGB, 3) and not is_planar_rgb(page)
    return (
        (is_rgb or (page.photometric, page.samplesperpixel) == (_BLACK_IS_ZERO, 1))
        and page.dtype is not None
        and page.dtype.kind in "iuf"
        and (page.imagedepth, page.bitspersample) == (1, 8 * page.dtype.itemsize)
        and is_direct(page, is_microscopy)
        and not geotiff.packing_of(page)
    )


def is_padded(page: Any, is_microscopy: bool, request: Request) -> bool:
    """Whether the page is RGBX, and its store has no place for a fourth band."""
    return (
        page.samplesperpixel == 4
        and (page.photometric, page.bitspersample, page.dtype) == (_RGB, 8, np.uint8)
        and not {ALPHA, _PREMULTIPLIED_ALPHA} & set(page.extrasamples)
        and not (is_microscopy or geotiff.is_raster(page))
        and request.recipe is not None
        and request.recipe.size is not None
        and request.recipe.n_channels in (1, 3)
    )


def without_padding(page: Any, values: Iterator[Array], request: Request) -> Pictures:
    _expect(page, 1, page.dtype, request)
    image = Image.fromarray(_interleaved(values, 4)[..., :3])
    image.info["icc_profile"] = page.iccprofile
    request = request._replace(held_bytes=request.held_bytes + page.nbytes)
    return pillow.from_image(image, request, orientation(page)).noting(Change.CONVERTED)


def needs_pillow(page: Any, is_microscopy: bool) -> bool:
    """Whether the page is bilevel, or its colours take a palette, a profile or a conversion."""
    if page.photometric == _PALETTE:
        return not _is_measured(page, is_microscopy)
    is_plain = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) or (
        page.photometric == _YCBCR and page.compression == _JPEG
    )
    if not is_plain or page.bitspersample == 1:
        return True
    has_profile = page.iccprofile is not None and page.dtype == np.uint8
    return has_profile and not (
        is_microscopy or has_bands(page, is_microscopy) or geotiff.packing_of(page)
    )


def read_by_pillow(page: Any, file: IO[bytes], request: Request) -> Pictures:
    image = pillow.open_image(file)
    image.seek(page.index)
    request.check(*image.size)
    return pillow.from_image(image, request, turn=1)  # Pillow turns a TIFF as it loads it.


def converted_by_pillow(page: Any, values: Iterator[Array], request: Request) -> Pictures:
    """Where only tifffile can reach the page's `values`, which are read as they are taken."""
    _expect(page, 1, page.dtype, request)
    image = pillow.open_image(_plain_tiff(page, next(values).reshape(page.shape)))
    request = request._replace(held_bytes=request.held_bytes + page.nbytes)
    return pillow.from_image(image, request, orientation(page))


def _plain_tiff(page: Any, values: Array) -> IO[bytes]:
    """One uncompressed page, with the colour tags of `page`."""
    colormap = None
    if page.photometric == _PALETTE:  # Indices of under 8 bits are written as bytes.
        values = values.astype(np.uint8, copy=False)
        colormap = np.pad(page.colormap, ((0, 0), (0, 256 - page.colormap.shape[1])))
    elif 1 < page.bitspersample < 8:
        values = color.stretched(values, 2**page.bitspersample - 1)
    tifffile.imwrite(
        file := io.BytesIO(),
        values,
        photometric=page.photometric,
        planarconfig=page.planarconfig if page.samplesperpixel > 1 else None,
        extrasamples=page.extrasamples or None,
        colormap=colormap,
        iccprofile=page.iccprofile,
    )
    return file


def from_values(
    page: Any, values: Iterable[Array], n_pages: int, is_microscopy: bool, request: Request
) -> Pictures:
    """One picture from `n_pages` pages like `page`, whose `values` are read as they are taken."""
    n_channels, packing = n_pages * page.samplesperpixel, geotiff.packing_of(page)
    are_bands = n_pages > 1 or has_bands(page, is_microscopy)
    is_measured = bool(packing) or _is_measured(page, is_microscopy)
    is_inverted = page.photometric == _WHITE_IS_ZERO and page.dtype.kind == "u"
    if n_pages > 1:
        request.check_version("the channels of a hyperstack")
    elif packing:
        request.check_version("GDAL's nodata, scale and offset")
    elif is_measured and (is_inverted or page.photometric == _PALETTE):
        request.check_version("measurements that have a display tag")
    if are_bands:
        request.check_bands(n_channels)
    _expect(page, n_pages, packing.dtype if packing else page.dtype, request)
    pixels, white = real_values(page, _interleaved(values, n_channels), is_microscopy)
    changes = UNCHANGED
    if n_channels == 1:
        pixels = pixels[..., 0]
    elif n_channels != 3 and not are_bands:
        pixels, changes = color.flattened(pixels, white, _PREMULTIPLIED_ALPHA in page.extrasamples)
    return Pictures(geometry.upright(pixels, orientation(page))[None], white=white, changes=changes)


def real_values(
    page: Any, pixels: Array, is_microscopy: bool, bands: slice = slice(None)
) -> tuple[Array, int | None]:
    """What (h, w, C) values of these bands of the page stand for, and their white if any."""
    pixels = np.asarray(pixels, _stored_dtype(pixels.dtype))
    if packing := geotiff.packing_of(page):
        return packing.of(bands).unpacked(pixels), None
    if pixels.dtype.kind != "u":
        return pixels, None
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
    white = 2**bits - 1
    if white < 255:
        pixels, white = color.stretched(pixels, white), 255
    if page.photometric == _WHITE_IS_ZERO and not _is_measured(page, is_microscopy):
        pixels = white - pixels
    return pixels, white


def _interleaved(values: Iterable[Array], n_channels: int) -> Array:
    """(H, W, C) in the stored type, from tifffile's (planes, 1, H, W, samples) for each page."""
    pixels, start = None, 0
    for page_values in values:
        dtype = _stored_dtype(page_values.dtype)
        for plane in page_values[:, 0]:
            if plane.shape[2] == n_channels:
                return np.asarray(plane, dtype)
            pixels = np.empty((*plane.shape[:2], n_channels), dtype) if pixels is None else pixels
            pixels[..., start : start + plane.shape[2]] = plane
            start += plane.shape[2]
    assert pixels is not None
    return pixels


@cache  # NumPy takes microseconds to name a type.
def _stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(stored_dtype(dtype))


def orientation(page: Any) -> int:
    turn = int(page.tags.valueof("Orientation", 1))
    return turn if turn in geometry.TURNS else 1


def _expect(page: Any, n_pages: int, dtype: Any, request: Request) -> None:
    """Ask for the memory of the packed strips or tiles, one unpacked, the array and a copy."""
    n_pixels = max(1, page.imagewidth * page.imagelength)
    array_bytes = n_pages * page.size * _stored_dtype(dtype).itemsize
    n_bytes = sum(page.databytecounts) + math.prod(page.chunks) * page.dtype.itemsize
    n_bytes *= not page.is_contiguous  # Such a page is read straight into its array.
    is_stretched = isinstance(page.bitspersample, int) and page.bitspersample < 8  # In float64.
    n_bytes += array_bytes * (18 if is_stretched else 2)
    request.expect(n_pixels, n_bytes, array_bytes // n_pixels)
