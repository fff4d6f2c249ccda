"""What a picture's file holds besides the pixels that are compared."""

import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from xml.etree import ElementTree

from PIL import Image, IptcImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from streampca.sources.formats.pillow import open_image

_WRITTEN_TAGS = (
    *(Base.ImageDescription, Base.Artist, Base.Copyright, Base.Rating),
    *(Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject),
)
_TIME_TAGS = (Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.DateTimeDigitized)
_SHOT_TAGS = {
    IFD.Exif: (*_TIME_TAGS, Base.ExposureTime, Base.UserComment),
    IFD.GPSInfo: (GPS.GPSLatitude, GPS.GPSLongitude),
}
_IPTC_CONTENT, _IPTC_VERSION = 2, 0  # A record, and a dataset of it.
# XMP properties and PNG keywords that say only how the file was made, and differ in every export.
_BOOKKEEPING = re.compile(
    r"\{adobe:ns:meta/\}|\{.*/(mm/|sType/\w+#|camera-raw-settings/1\.0/|XML/1998/namespace)\}"
    r"|.*\}(about|format|CreatorTool|ModifyDate|MetadataDate|ColorMode|ColorSpace|ICCProfile"
    r"|Orientation|Pixel[XY]Dimension|[XY]Resolution|ResolutionUnit)$"
    r"|Software$|date:|XML:com\.adobe\.xmp$"
)
_ENCODER = re.compile(r"CREATOR: gd-jpeg |Lavc[\d.]+$|Created with (The )?GIMP$")  # In comments.

Remark = tuple[Hashable, str]  # A field, and one value of it.


def remarks(path: str) -> set[Remark]:
    """What a camera or a person recorded about the picture: its time, place, title and so on."""
    found: set[Remark] = set()
    with suppress(Exception), open(path, "rb") as file, open_image(file) as image:
        for read in (_exif, _xmp, _iptc, _comments):
            try:
                found.update((field, _text(value)) for field, value in read(image))
            except Exception:  # What is damaged may say anything, so no other file has it.
                found.add((read.__name__, path))
    return {remark for remark in found if remark[1] and not _ENCODER.match(remark[1])}


def _text(value: object) -> str:
    """Cameras fill the fields that they do not use with spaces or zeros."""
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    return text.strip(" \0\r\n\t")


def _exif(image: Image.Image) -> Iterator[tuple[Hashable, object]]:
    exif = image.getexif()
    yield from ((tag, exif[tag]) for tag in _WRITTEN_TAGS if tag in exif)
    for directory, tags in _SHOT_TAGS.items():
        values = exif.get_ifd(directory)
        yield from ((tag, values[tag]) for tag in tags if tag in values)


def _xmp(image: Image.Image) -> Iterator[tuple[Hashable, object]]:
    packet = getattr(image, "text", {}).get("XML:com.adobe.xmp") or image.info.get("xmp", b"")
    packet = packet.encode() if isinstance(packet, str) else packet
    try:
        yield from _properties(ElementTree.fromstring(packet.rstrip(b"\0")), "")
    except ElementTree.ParseError:
        yield "xmp", packet


def _properties(element: ElementTree.Element, field: str) -> Iterator[tuple[Hashable, object]]:
    """A property may be spelt as an attribute or an element. RDF's own elements only wrap it."""
    is_wrapper = "rdf-syntax-ns#" in element.tag or "adobe:ns:meta/" in element.tag
    field = field if is_wrapper else element.tag
    if _BOOKKEEPING.match(field):
        return
    yield from (item for item in element.items() if not _BOOKKEEPING.match(item[0]))
    yield field, element.text or ""
    for child in element:
        yield from _properties(child, field)


def _iptc(image: Image.Image) -> Iterator[tuple[Hashable, object]]:
    for key, values in (IptcImagePlugin.getiptcinfo(image) or {}).items():  # type: ignore[arg-type]
        if key[0] == _IPTC_CONTENT and key[1] != _IPTC_VERSION:
            yield from ((key, v) for v in (values if isinstance(values, list) else [values]) if v)


def _comments(image: Image.Image) -> Iterator[tuple[Hashable, object]]:
    yield "comment", image.info.get("comment", "")
    texts = getattr(image, "text", {})
    yield from (item for item in texts.items() if not _BOOKKEEPING.match(item[0]))


def has_further_views(path: str) -> bool:
    """A stereo JPEG or a motion photo holds more pictures, of which only the first is read."""
    try:
        with Image.open(path, formats=["JPEG"]) as image:
            entries = getattr(image, "mpinfo", {}).get(0xB002, ())[1:]
            xmp = image.info.get("xmp", b"")
    except Exception:  # It is in another format.
        return False
    has_video = b"MotionPhoto" in xmp or b"MicroVideo" in xmp
    return has_video or any("Thumbnail" not in entry["Attribute"]["MPType"] for entry in entries)
