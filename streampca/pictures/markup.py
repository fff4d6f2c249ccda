"""Building HTML and SVG in which a plain string can only ever be text."""

import base64
import html
from collections.abc import Iterable, Sequence

from PIL.Image import Image

from streampca.errors import printable
from streampca.pictures.display import encode

_VOID = ("img", "meta")
_IMG_PX = 128


class Markup(str):
    """Finished markup, which is not escaped again."""


def _escaped(value: object) -> str:
    if isinstance(value, Markup):
        return value
    return html.escape(printable(str(value)))


def tag(element: str, /, *children: object, **attributes: object) -> Markup:
    """`class_` gives class, and `font_size` font-size. A child of None is left out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"'
        for key, value in attributes.items()
    )
    if element in _VOID:
        return Markup(f"<{element}{written}>")
    inside = "".join(_escaped(child) for child in children if child is not None)
    return Markup(f"<{element}{written}>{inside}</{element}>")


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    head = tag("tr", *(tag("th", title, scope="col") for title in titles))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("thead", head), tag("tbody", *body))


def data_url(data: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(data).decode()


def img(picture: Image, description: str, side_px: int = _IMG_PX, **attributes: object) -> Markup:
    return tag("img", src=data_url(encode(picture, side_px)), alt=description, **attributes)
