"""Small pictures of stored images, of the mean and of the components."""

import base64

from PIL import Image

from streampca import pictures
from streampca.pictures.markup import Markup, tag

SIDE_PX = 128


def png(picture: Image.Image, side_px: int = SIDE_PX) -> bytes:
    """No larger than `side_px`. Small pictures stay small, for the browser to enlarge."""
    small = picture.copy()
    small.thumbnail((side_px, side_px))
    return pictures.encode(small)


def data_url(data: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(data).decode()


def img(picture: Image.Image, description: str, **attributes: object) -> Markup:
    return tag("img", src=data_url(png(picture)), alt=description, **attributes)
