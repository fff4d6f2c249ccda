"""Captioned pictures for the report."""

from collections.abc import Iterable, Sequence

from PIL.Image import Image

from streampca.pictures.markup import Markup, tag
from streampca.pictures.thumbnails import img, short_name
from streampca.search.sheet import stored_pictures
from streampca.store import Snapshot


def tile(picture: Image, caption: str, note: str = "", title: str | None = None) -> Markup:
    lines = tag("figcaption", tag("b", tag("bdi", caption)), tag("span", note))
    return tag("figure", img(picture, title or caption, title=title or caption), lines)


def gallery(tiles: Iterable[Markup]) -> Markup:
    return tag("div", *tiles, class_="gallery")


def stored_gallery(
    snapshot: Snapshot, positions: Sequence[int], notes: Sequence[str] | None = None
) -> Markup:
    """Each image with its name, and under that its note or else its label."""
    images = snapshot.describe(positions)
    notes = notes or [image.label or "" for image in images]
    shown = zip(stored_pictures(snapshot, positions), images, notes, strict=True)
    return gallery(tile(p, short_name(image.name), note, image.name) for p, image, note in shown)
