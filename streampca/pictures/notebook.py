"""Summaries for notebooks. Styles are inline, so that they touch no other cell."""

from collections.abc import Iterable, Mapping

from PIL.Image import Image

from streampca.pictures.markup import Markup, img, tag

N_PICTURES = 8
_PICTURE = "height:64px;max-width:128px;object-fit:contain;image-rendering:pixelated;margin:2px"


def card(title: str, figures: Mapping[str, str], titled: Iterable[tuple[Image, str]]) -> Markup:
    """A heading with some figures, over a strip of pictures."""
    line = " \u00b7 ".join(f"{name}: {value}" for name, value in figures.items())
    images = (img(picture, name, title=name, style=_PICTURE) for picture, name in titled)
    strip = tag("div", *images, style="display:flex;flex-wrap:wrap")
    return tag("div", tag("p", tag("strong", title), " \u00b7 ", line), strip)
