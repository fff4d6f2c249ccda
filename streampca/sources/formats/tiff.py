"""TIFF, a page at a time. tifffile keeps scientific values; Pillow knows the colour spaces."""

import contextlib
import logging
import math
import struct
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import IO, Any

import numpy as np
import tifffile

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.recipe import stored_dtype
from streampca.sources.decoding import Fault, Pictures, Request, fault
from streampca.sources.formats import pillow
from streampca.sources.preprocess import color, geometry

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _YCBCR = 0, 1, 2, 6
_PREMULTIPLIED_ALPHA, _ALPHA = 1, 2
_JPEG = 7
_ROLE_TAGS = (254, 255, 322)  # NewSubfileType, SubfileType and TileWidth.
_MOST_TAGS = 4096

# Damage is reported as a skipped image, so it need not be printed as well.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def _open(file: IO[bytes]) -> tifffile.TiffFile:
    return tifffile.TiffFile(file, name="image.tif", is_ome=False)


def pages(file: IO[bytes], request: Request) -> Iterator[Pictures | Fault]:
    """Each full picture, numbered by its page, or -1 where there is only one."""
    with _open(file) as tif:
        if not len(tif.pages):
            raise InputError("the file is truncated")
        if n_frames := _n_unlisted_frames(tif):
            yield from _unlisted_frames(tif, request.spread(n_frames), request)
            return
        is_whole = _ends_properly(tif)
        numbers = list(_picture_numbers(tif)) or [0]
        for place in request.spread(len(numbers)):
            number = numbers[place] if len(numbers) > 1 or not is_whole else -1
            if request.wants(number):
                yield _page(tif, numbers[place], file, request)._replace(number=number)
        if not is_whole:
            raise InputError(f"the file is truncated after page {len(tif.pages) - 1}")


def page_places(file: IO[bytes]) -> Iterator[tuple[float, int]]:
    """Each picture's place from 0 to 1, and its number. A truncated file gives none."""
    with _open(file) as tif:
        if n_frames := _n_unlisted_frames(tif):
            if n_frames * tif.pages.first.nbytes <= tif.filehandle.size:
                yield from ((number / n_frames, number) for number in range(n_frames))
        elif _ends_properly(tif):
            yield from ((number / len(tif.pages), number) for number in _picture_numbers(tif))


def some_pages(
    file: IO[bytes], numbers: Iterable[int], request: Request
) -> Iterator[Pictures | Fault]:
    """The pictures of these numbers from `page_places`."""
    with _open(file) as tif:
        if _n_unlisted_frames(tif):
            yield from _unlisted_frames(tif, numbers, request)
        else:
            yield from (_page(tif, n, file, request)._replace(number=n) for n in numbers)


def _page(tif: Any, number: int, file: IO[bytes], request: Request) -> Pictures | Fault:
    try:
        return _picture(tif.pages.get(number), file, request)
    except Exception as error:
        return fault(error)


def _ends_properly(tif: Any) -> bool:
    """tifffile stops quietly at a page that lies past the end of the file."""
    tif.filehandle.seek(tif.pages.next_page_offset)
    link = tif.filehandle.read(tif.tiff.offsetsize)
    if len(link) < tif.tiff.offsetsize:
        return False
    return not any(link) or bool(tif.is_scanimage)


def _picture_numbers(tif: Any) -> Iterator[int]:
    """The pages that are neither thumbnails, masks nor lower levels of a pyramid."""
    if tif.is_svs:
        yield 0
        return
    top = plain_role = None
    roles = chain(_roles(tif), repeat(None))
    for number, role in zip(range(len(tif.pages)), roles, strict=False):
        if role is not None and role == plain_role:  # This spares parsing the page.
            yield number
            continue
        try:
            page = tif.pages.get(number)
        except tifffile.TiffFileError:
            yield number  # Reading it gives the cause.
            continue
        if not (page.is_reduced or page.is_mask or (top and _is_level(page, top))):
            yield number
            top, plain_role = page, None if page.is_tiled else role


def _roles(tif: Any) -> Iterator[list[bytes]]:
    """Each page's raw tags that can make it other than a picture, as far as they are plain."""
    if tif.is_lsm or tif.is_ndpi or tif.is_scanimage:  # tifffile amends their pages.
        return
    form, file, offset = tif.tiff, tif.filehandle, tif.pages.first.offset
    codes = {struct.pack(f"{tif.byteorder}H", code) for code in _ROLE_TAGS}
    with contextlib.suppress(struct.error):
        while offset:
            file.seek(offset)
            (n_tags,) = struct.unpack(form.tagnoformat, file.read(form.tagnosize))
            if n_tags > _MOST_TAGS:
                return
            tags = file.read(n_tags * form.tagsize)
            (offset,) = struct.unpack(form.offsetformat, file.read(form.offsetsize))
            starts = range(0, len(tags), form.tagsize)
            yield [tags[at : at + form.tagsize] for at in starts if tags[at : at + 2] in codes]


def _is_level(page: Any, top: Any) -> bool:
    """Some pyramids flag nothing: their levels are tiled pages that shrink in proportion."""
    factor = top.imagewidth / max(1, page.imagewidth)
    return bool(
        top.is_tiled and factor >= 1.9 and abs(top.imagelength / factor - page.imagelength) <= 2
    )


def _n_unlisted_frames(tif: Any) -> int:
    """ImageJ and some microscopes write one page's header, then every frame's values."""
    first = tif.pages.first
    if len(tif.pages) > 1 or not first.is_final:
        return 0
    if not (tif.is_imagej or tif.is_stk or tif.is_shaped):
        return 0
    if tif.is_imagej:
        n_frames = int(tif.imagej_metadata.get("images", 1))
    else:
        n_frames = math.prod(tif.series[0].shape) // first.size
    return n_frames if n_frames > 1 else 0


def _unlisted_frames(tif: Any, numbers: Iterable[int], request: Request) -> Iterator[Pictures]:
    page = tif.pages.first
    request.check(page.imagewidth, page.imagelength, page.samplesperpixel)
    _expect(page, request)
    for number in filter(request.wants, numbers):
        offset = page.dataoffsets[0] + number * page.nbytes
        if offset + page.nbytes > tif.filehandle.size:
            raise InputError(f"the file is truncated at page {number}")
        values = tif.filehandle.read_array(tif.byteorder + page.dtype.char, page.size, offset)
        yield _from_values(page, values.reshape(page.shaped))._replace(number=number)


def _picture(page: Any, file: IO[bytes], request: Request) -> Pictures:
    request.check(page.imagewidth, page.imagelength * page.imagedepth, page.samplesperpixel)
    request.check(page.tilewidth, page.tilelength, page.samplesperpixel)
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    if max(ends, default=0) > page.parent.filehandle.size:
        raise InputError("the file is truncated")
    if page.imagedepth > 1 or page.dtype is None or page.dtype.kind == "c":
        raise InputError("it holds a volume or values that are not real numbers")
    is_direct = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) or (
        page.photometric == _YCBCR and page.compression == _JPEG
    )
    has_profile = page.iccprofile is not None and page.dtype == np.uint8
    if is_direct and not has_profile and page.bitspersample != 1:
        _expect(page, request)
        return _from_values(page, page.asarray(squeeze=False, maxworkers=1))
    image = pillow.open_image(file)
    image.seek(page.index)
    request.check(*image.size)
    return pillow.from_image(image, request, turn=1)  # Pillow turns a TIFF as it loads it.


def _expect(page: Any, request: Request) -> None:
    """Ask for the memory of the packed strips or tiles, one unpacked, the array and a copy."""
    n_pixels = max(1, page.imagewidth * page.imagelength)
    array_bytes = page.size * np.dtype(stored_dtype(page.dtype)).itemsize
    n_bytes = sum(page.databytecounts) + math.prod(page.chunks) * page.dtype.itemsize
    n_bytes *= not page.is_contiguous  # Such a page is read straight into its array.
    is_stretched = isinstance(page.bitspersample, int) and page.bitspersample < 8  # In float64.
    n_bytes += array_bytes * (18 if is_stretched else 2)
    request.expect(n_pixels, n_bytes, array_bytes // n_pixels)


def _from_values(page: Any, values: Array) -> Pictures:
    """From tifffile's (planes, 1, H, W, samples)."""
    pixels = values[0, 0] if len(values) == 1 else np.moveaxis(values[:, 0, :, :, 0], 0, 2)
    pixels = pixels.astype(stored_dtype(pixels.dtype), copy=False)
    white = None
    if pixels.dtype.kind == "u":
        bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
        if bits < 8:
            pixels, bits = np.rint(pixels * (255 / (2**bits - 1))).astype(np.uint8), 8
        white = 2**bits - 1
        if page.photometric == _WHITE_IS_ZERO:
            pixels = white - pixels
    extras = tuple(page.extrasamples)
    if extras in ((_ALPHA,), (_PREMULTIPLIED_ALPHA,)):
        pixels = color.opaque(pixels, white, extras == (_PREMULTIPLIED_ALPHA,))
    elif pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    elif page.photometric == _RGB:
        pixels = pixels[..., :3]
    turn = int(page.tags.valueof("Orientation", 1))
    return Pictures(geometry.upright(pixels, turn)[None], white=white)
