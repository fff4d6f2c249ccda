"""Which pages of a TIFF are pictures."""

import contextlib
import math
import re
import struct
from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

import tifffile

from streampca.errors import InputError

_ROLE_TAGS = (254, 255, 322)  # NewSubfileType, SubfileType and TileWidth.
_MOST_TAGS = 4096
_MAKE_TAG = 271
_SENSOR_DATA = (32803, 34892)  # The photometric interpretations CFA and LinearRaw.


def refuse_camera_raw(tif: Any) -> None:
    """Most RAW formats are TIFFs whose first page is a preview."""
    first = tif.pages.first
    tif.filehandle.seek(8)
    if first.offset > 8 and tif.filehandle.read(3) == b"CR\2":
        kind = "CR2"
    elif first.is_dng and (first.is_reduced or _has_sensor_data(first)):
        kind = "DNG"
    elif _MAKE_TAG in first.tags and _has_sensor_data(first):
        kind = "such as NEF or ARW"
    else:
        return
    raise InputError(f"it is a camera RAW file ({kind}); develop it to TIFF or JPEG first")


def _has_sensor_data(page: Any) -> bool:
    return any(one.photometric in _SENSOR_DATA for one in chain([page], page.pages or ()))


def ends_properly(tif: Any) -> bool:
    """tifffile stops quietly at a page that lies past the end of the file."""
    tif.filehandle.seek(tif.pages.next_page_offset)
    link = tif.filehandle.read(tif.tiff.offsetsize)
    if len(link) < tif.tiff.offsetsize:
        return False
    return not any(link) or bool(tif.is_scanimage)


def picture_numbers(tif: Any) -> Iterator[int]:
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


def lower_levels(tif: Any, number: int) -> list[Any]:
    """The smaller copies of a page: its own sub-pages, or else the pages that follow it."""
    top = tif.pages.get(number)
    if top.subifds:
        return [page for page in map(top.pages.get, range(len(top.pages))) if not page.is_mask]
    levels = []
    for page in map(tif.pages.get, range(number + 1, len(tif.pages))):
        if not (tif.is_svs or page.is_reduced or page.is_mask or _is_level(page, top)):
            break
        if not page.is_mask and page.is_tiled == top.is_tiled:  # A thumbnail has no tiles.
            levels.append(page)
    return levels


def _is_one_run(tif: Any) -> bool:
    first, n_pages = tif.pages.first, len(tif.pages)
    if not first.is_final or first.is_reduced:
        return False
    if tif.is_imagej:
        if tif.imagej_metadata.get("images") != n_pages:
            return False
    elif not (_is_one_array(first, n_pages) and ends_properly(tif)):
        return False
    try:
        second, last = tif.pages.get(1), tif.pages.get(n_pages - 1)
    except tifffile.TiffFileError:
        return False
    starts = [(first.dataoffsets[0] + number * first.nbytes,) for number in (1, n_pages - 1)]
    return [second.dataoffsets[:1], last.dataoffsets[:1]] == starts and last.hash == first.hash


def _is_one_array(first: Any, n_pages: int) -> bool:
    """Whether tifffile wrote all the pages in one call, so that they are alike."""
    if first.is_ome:
        block = f'<TiffData IFD="0" PlaneCount="{n_pages}"/>'
        return 'Creator="tifffile' in first.description and block in first.description
    shape = re.match(r'\{"shape": \[([\d, ]+)\]', first.shaped_description or "")
    return bool(shape and math.prod(map(int, shape[1].split(","))) == n_pages * first.size)


def n_unlisted_frames(tif: Any) -> int:
    """ImageJ and some microscopes write one page's header, then every frame's values.

    ImageJ and tifffile may list the other pages after those. They need not be parsed.
    """
    first = tif.pages.first
    if len(tif.pages) > 1:
        return len(tif.pages) if _is_one_run(tif) else 0
    if not first.is_final:
        return 0
    if not (tif.is_imagej or tif.is_stk or tif.is_shaped):
        return 0
    if tif.is_imagej:
        n_frames = int(tif.imagej_metadata.get("images", 1))
    else:
        n_frames = math.prod(tif.series[0].shape) // first.size
    return n_frames if n_frames > 1 else 0
