"""The series of an OME-TIFF, with only the planes that lie in this file."""

import contextlib
import math
import re
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import tifffile

from streampca.errors import InputError
from streampca.io.failures import is_transient
from streampca.sources.formats.tiff_series import Series, Spacing
from streampca.sources.formats.variables import Axis

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

# tifffile's readers of these kinds open the other files that a file names.
ONE_FILE: dict[str, Any] = {"is_ome": False, "is_mmstack": False, "is_ndtiff": False}
_MOST_PLANES = 2**22  # tifffile makes a list of all that are claimed.
_SEVERAL_CHANNELS = re.compile(r"""SizeC\s*=\s*["'](?!1["'])""")
_MICROMETRES = "\u00b5m"  # OME's default length.
# Only someone who meant channels gives them any of these.
_CHANNEL_KEYS = {"Name", "Color", "Fluor", "EmissionWavelength", "ExcitationWavelength"}

# tifffile reads every page's header for an OME series, so the pieces of one file share the result.
_latest: dict[int, list[Series]] = {}


def series(file: IO[bytes], first: Any, n_planes: int) -> list[Series]:
    """There are none where the metadata is of no use, and the pages can be read without it."""
    key = hash((first.description, first.shaped, n_planes))
    with contextlib.suppress(KeyError):
        return _latest[key]
    has_channels = _SEVERAL_CHANNELS.search(first.description)
    if not has_channels and n_planes == 1 and first.description.count("<TiffData") > 1:
        return []  # Each file of such a set describes all the others, which is slow to parse.
    try:
        root = _own_xml(first.description)
        found = [] if root is None else _of_xml(file, root, first, n_planes)
    except Exception as error:
        if has_channels or is_transient(error):
            raise
        found = []
    # Micro-Manager describes each file of a set for ImageJ too.
    if not found and has_channels and not first.is_imagej:
        raise InputError(
            "its OME metadata is damaged, or does not tell this file from the others of its "
            "set; save it as one OME-TIFF"
        )
    _latest.clear()
    _latest[key] = found
    return found


def _own_xml(xml: str) -> "Element | None":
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
    if n_claimed > 2 * _MOST_PLANES:  # Each was counted by its size and by its block.
        raise InputError(f"its OME metadata claims over {_MOST_PLANES:,} planes")
    return root


def _of_xml(file: IO[bytes], root: "Element", first: Any, n_planes: int) -> list[Series]:
    # Only a file of one image keeps its coordinates, as only that has one grid.
    pixels = root[0][0] if len(root) == 1 else root.makeelement("Pixels", {})
    found = _in_order(pixels, first, n_planes) or _by_tifffile(file, root, pixels)
    if len(found) != 1:
        return found
    is_doubtful = root.get("Creator", "").startswith("tifffile") and not any(
        _CHANNEL_KEYS & one.attrib.keys() for one in pixels.iterfind("{*}Channel")
    )
    spacings = _spacing(pixels, "PhysicalSizeY"), _spacing(pixels, "PhysicalSizeX")
    return [found[0]._replace(spacings=spacings, is_doubtful=is_doubtful)]


def _in_order(pixels: "Element", first: Any, n_planes: int) -> list[Series]:
    """The series, if one block says that it is all the file's pages. Their headers are not read."""
    blocks = [block.attrib for block in pixels.iterfind("{*}TiffData")]
    names = pixels.get("DimensionOrder", "")[:1:-1]
    if blocks != [{"IFD": "0", "PlaneCount": str(n_planes)}] or sorted(names) != list("CTZ"):
        return []
    sizes = {name: int(pixels.get(f"Size{name}", 1)) for name in names}
    sizes["C"] //= first.samplesperpixel
    if math.prod(sizes.values()) != n_planes or min(sizes.values()) < 1:
        return []
    axes = tuple(_axis(pixels, name, size) for name, size in sizes.items())
    return [Series(axes, tuple(sizes.values())).squeezed()]


def _by_tifffile(file: IO[bytes], root: "Element", pixels: "Element") -> list[Series]:
    from xml.etree import ElementTree

    file.seek(0)
    found, xml = [], ElementTree.tostring(root, "unicode")
    flags: dict[str, Any] = ONE_FILE | {"is_ome": None, "is_shaped": False, "is_imagej": False}
    with tifffile.TiffFile(file, name="image.tif", omexml=xml, **flags) as tif:
        for one in tif.series:
            if one.kind != "ome":
                raise InputError("its OME metadata does not fit its pages")
            names = one.get_axes(False).replace("S", "")[:3]  # C, Z and T in some order.
            table = np.array([-1 if page is None else page.index for page in one])
            table = table.reshape(one.get_shape(False)[:3])
            # Other files of a set hold the rest. Coordinates then no longer fit, and are left out.
            axes = tuple(_axis(pixels, *pair) for pair in zip(names, table.shape, strict=True))
            table = table[np.ix_(*map(np.unique, np.nonzero(table >= 0)))]
            if table.size:
                found.append(Series(axes, table.shape, table).squeezed())
    return found


def _axis(pixels: "Element", name: str, size: int) -> Axis:
    if name == "C":
        names = [channel.get("Name") for channel in pixels.iterfind("{*}Channel")]
        return Axis("c", "c").with_values(names) if names and all(names) else Axis("c", "c")
    key, units = ("TimeIncrement", "s") if name == "T" else ("PhysicalSizeZ", _MICROMETRES)
    spacing = _spacing(pixels, key, units)
    return Axis(name.lower(), "n").with_steps(size, spacing.step, spacing.units)


def _spacing(pixels: "Element", key: str, units: str = _MICROMETRES) -> Spacing:
    try:
        return Spacing(float(pixels.get(key, 0)), pixels.get(f"{key}Unit", units))
    except ValueError:  # The pixels are sound without it.
        return Spacing()
