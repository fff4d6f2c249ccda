"""What a picture's file holds besides the pixels that are compared."""

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from streampca.sources.formats.pillow import open_image

_SHOT_TAGS = {
    IFD.Exif: (Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.ExposureTime),
    IFD.GPSInfo: (GPS.GPSLatitude, GPS.GPSLongitude),
}


def shot(path: str) -> dict[int, str]:
    """When, where and for how long the camera says that it was exposed, by EXIF tag."""
    try:
        with open(path, "rb") as file, open_image(file) as image:
            exif = image.getexif()
            return {
                tag: str(values[tag])
                for directory, tags in _SHOT_TAGS.items()
                for values in [exif.get_ifd(directory)]
                for tag in tags
                if tag in values
            }
    except Exception:  # Pillow does not read the format, or its EXIF is damaged.
        return {}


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
