"""Which planes of an ImageJ hyperstack or an OME-TIFF are the channels of one image."""

import contextlib
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import tifffile

from streampca.errors import InputError

# tifffile's readers of these kinds open the other files that a file names.
ONE_FILE: dict[str, Any] = {"is_ome": False, "is_mmstack": False, "is_ndtiff": False}
_MOST_OME_PLANES = 2**22  # tifffile makes a list of all that are claimed.
_SEVERAL_CHANNELS = re.compile(r"""SizeC\s*=\s*["'](?!1["'])""")
# tifffile calls the first axis of a stack channels, unless it is told otherwise. If it is the only
# axis and has no names, it holds a movie's frames if they are in colour, or more than this.
_MOST_UNNAMED_CHANNELS = 16
_TIFFFILES_IMAGEJ = "1.11a"  # The version that it claims to be.
_IMAGEJ_SIZES = {"c": "channels", "z": "slices", "t": "frames"}


class Hyperstack(NamedTuple):
    """Images in the order in which the file holds their first planes."""

    n_images: int
    planes: Callable[[int], Sequence[int]]  # Of one image's channels. -1 is a missing plane.


# tifffile reads every page's header for an OME series, so the pieces of one file share the result.
_latest: dict[int, Hyperstack | None] = {}


def find(tif: Any, file: IO[bytes], n_planes: int) -> Hyperstack | None:
    """None where each of the file's `n_planes` is an image by itself."""
    first = tif.pages.first
    if first.is_ome and _SEVERAL_CHANNELS.search(first.description):
        key = hash((first.description, first.shaped, n_planes))
        with contextlib.suppress(KeyError):
            return _latest[key]
        if own_xml := _own_xml(first.description):
            _latest.clear()
            _latest[key] = found = _of_ome(file, first, own_xml)
            return found
        if not first.is_imagej:  # Micro-Manager describes each file of a set for ImageJ too.
            raise InputError(
                "its OME metadata is damaged, or does not tell this file from the others of its "
                "set; save it as one OME-TIFF"
            )
    if first.is_imagej:
        return _of_imagej(tif.imagej_metadata, first, n_planes)
    if '"axes"' in (first.shaped_description or ""):
        return _of_shaped(json.loads(first.shaped_description), first, n_planes)
    return None


def _regular(axes: str, shape: Sequence[int], n_planes: int) -> Hyperstack | None:
    """For planes in row-major order, of which the file may have lost the last ones."""
    axis = axes.upper().find("C")
    if axis < 0 or (n_channels := shape[axis]) == 1 or min(shape) < 1:
        return None
    step = math.prod(shape[axis + 1 :])  # From one channel to the next.

    def planes(number: int) -> range:
        first = number // step * step * n_channels + number % step
        return range(first, first + n_channels * step, step)

    n_rounds, n_left = divmod(n_planes, n_channels * step)
    return Hyperstack(n_rounds * step + min(n_left, step), planes)


def _of_imagej(metadata: dict[str, Any], first: Any, n_planes: int) -> Hyperstack | None:
    order = str(metadata.get("order", "")).lower()  # The fastest axis first.
    axes = order[::-1] if sorted(order) == sorted(_IMAGEJ_SIZES) else "tzc"
    shape = [int(metadata.get(_IMAGEJ_SIZES[axis], 1)) for axis in axes]
    if first.samplesperpixel == metadata.get("channels") and n_planes < math.prod(shape):
        return None  # Bio-Formats declares a page's own samples as channels.
    is_unnamed = metadata.get("ImageJ") == _TIFFFILES_IMAGEJ and "Labels" not in metadata
    n_channels = shape[axes.index("c")]
    if is_unnamed and n_channels == math.prod(shape) and _are_frames(first, n_channels):
        return None
    return _regular(axes, shape, n_planes)


def _are_frames(first: Any, n_unnamed: int) -> bool:
    return bool(n_unnamed > _MOST_UNNAMED_CHANNELS or first.samplesperpixel > 1)


def _of_shaped(metadata: dict[str, Any], first: Any, n_planes: int) -> Hyperstack | None:
    """tifffile's own description, where that of the first array covers the whole file."""
    axes, shape = str(metadata.get("axes")), metadata["shape"]
    n_outer = len(shape) - len(first.shape)
    if len(axes) != len(shape) or n_outer < 1 or math.prod(shape[:n_outer]) != n_planes:
        return None
    return _regular(axes[:n_outer], shape[:n_outer], n_planes)


def _own_xml(xml: str) -> str | None:
    """The OME-XML with only this file's planes and no file's name. None if those are unknown."""
    from xml.etree import ElementTree

    try:
        root = ElementTree.fromstring(xml)
    except ElementTree.ParseError:
        return None
    uuids = {uuid.text for uuid in root.iterfind(".//{*}TiffData/{*}UUID")}
    own = next(iter(uuids)) if len(uuids) == 1 else root.get("UUID")
    if uuids and own not in uuids:
        return None
    root[:] = root.findall("{*}Image")
    n_claimed = 0
    for image in root:
        image[:] = image.findall("{*}Pixels")
        for pixels in image:
            blocks = [b for b in pixels.findall("{*}TiffData") if b.findtext("*") in (None, own)]
            pixels[:] = pixels.findall("{*}Channel") + blocks
            n_claimed += abs(math.prod(int(pixels.get(f"Size{axis}", 1)) for axis in "CZT"))
            for block in blocks:
                del block[:]
                n_claimed += abs(int(block.get("PlaneCount") or block.get("NumPlanes") or 0))
    if n_claimed > 2 * _MOST_OME_PLANES:  # Each was counted by its size and by its block.
        raise InputError(f"its OME metadata claims over {_MOST_OME_PLANES:,} planes")
    return ElementTree.tostring(root, "unicode")


def _of_ome(file: IO[bytes], first: Any, own_xml: str) -> Hyperstack | None:
    """The images of every series in turn, each with those of its channels that this file has."""
    file.seek(0)
    images: list[list[int]] = []
    flags: dict[str, Any] = ONE_FILE | {"is_ome": None, "is_shaped": False, "is_imagej": False}
    with tifffile.TiffFile(file, name="image.tif", omexml=own_xml, **flags) as tif:
        for series in tif.series:
            if series.kind != "ome":
                raise InputError("its OME metadata does not fit its pages")
            axes = series.get_axes(False).replace("S", "")[:3]  # C, Z and T in some order.
            table = np.array([-1 if page is None else page.index for page in series])
            table = np.moveaxis(table.reshape(series.get_shape(False)[:3]), axes.index("C"), 2)
            table = table.reshape(-1, table.shape[2])
            is_here = table >= 0
            images += table[is_here.any(axis=1)][:, is_here.any(axis=0)].tolist()
    if all(len(planes) == 1 for planes in images):
        return None
    is_unnamed = 'Creator="tifffile' in own_xml and not re.search(r"Channel [^>]*Name=", own_xml)
    if is_unnamed and len(images) == 1 and _are_frames(first, len(images[0])):
        return None
    return Hyperstack(len(images), images.__getitem__)
