"""Captioned pictures for the report."""

from collections.abc import Iterable, Iterator, Sequence

from PIL.Image import Image

from streampca import pictures
from streampca.report.markup import Markup, tag
from streampca.report.thumbnails import img, short_name
from streampca.store import pixels
from streampca.store.snapshot import Snapshot

_BATCH_BYTES = 16 << 20


def tile(picture: Image, caption: str, note: str = "", title: str | None = None) -> Markup:
    lines = tag("figcaption", tag("b", tag("bdi", caption)), tag("span", note))
    return tag("figure", img(picture, title or caption, title=title or caption), lines)


def gallery(tiles: Iterable[Markup]) -> Markup:
    return tag("div", *tiles, class_="gallery")


def stored_pictures(snapshot: Snapshot, positions: Sequence[int]) -> Iterator[Image]:
    """A few rows are held at a time, as stored images may be large."""
    recipe = snapshot.recipe
    step = max(1, _BATCH_BYTES // recipe.row_bytes)
    for first in range(0, len(positions), step):
        for row in pixels.take(snapshot, positions[first : first + step]):
            yield pictures.displayable(row, recipe)


def stored_gallery(
    snapshot: Snapshot, positions: Sequence[int], notes: Sequence[str] | None = None
) -> Markup:
    """Each image with its name, and under that its note or else its label."""
    images = snapshot.describe(positions)
    notes = notes or [image.label or "" for image in images]
    shown = zip(stored_pictures(snapshot, positions), images, notes, strict=True)
    return gallery(tile(p, short_name(image.name), note, image.name) for p, image, note in shown)
