"""Captioned figures in HTML. Their styles are inline, so they serve a page and a notebook alike."""

from collections.abc import Iterable, Mapping

import numpy as np
from PIL.Image import Image

from streampca.arrays import Array
from streampca.pictures import charts
from streampca.pictures.axes import Axis
from streampca.pictures.charts import LEFT, RIGHT, WIDTH
from streampca.pictures.display import Display
from streampca.pictures.diverging import COLORS, Signed
from streampca.pictures.markup import Markup, img, tag

PICTURE_PX, CHART_PX = 132, 300  # The least widths of figures in a row.
_OUTLINE = "outline:1px solid #8884"
_PICTURE = (
    "display:block;width:100%;max-height:260px;margin:0;object-fit:contain;"
    f"image-rendering:pixelated;{_OUTLINE}"
)
_SMALL = "font-size:12px;line-height:1.4"
_GREYS = ((0, 0, 0), (255, 255, 255))


def row(figures: Iterable[Markup], width_px: int = PICTURE_PX) -> Markup:
    columns = f"repeat(auto-fill,minmax(min(100%,{width_px}px),1fr))"
    style = f"display:grid;grid-template-columns:{columns};gap:14px 12px;margin:8px 0"
    return tag("div", *figures, style=style)


def card(title: str, facts: Mapping[str, str], *parts: Markup | None) -> Markup:
    """For a notebook: a heading with some facts, over the parts."""
    line = "".join(f" \u00b7 {name}: {value}" for name, value in facts.items())
    return tag("div", tag("p", tag("strong", title), line), *parts, style="max-width:1160px")


def figure(title: str, note: str, *parts: Markup | None) -> Markup:
    caption = tag("figcaption", tag("b", title), " ", tag("span", note), style=_SMALL)
    return tag("figure", caption, *parts, style="margin:0;min-width:0")


def picture(image: Image, description: str, side_px: int = 128) -> Markup:
    return img(image, description, side_px, title=description, style=_PICTURE)


def plain(values: Array, display: Display, title: str, side_px: int = 128) -> Markup:
    """An image, with its scale unless it has 8 bits."""
    display = display.fitted(values)
    scale = None
    if display.span and display.recipe.size is None:
        scale = tag("div", "from {:.4g} to {:.4g}".format(*display.span), style=_SMALL)
    elif display.span:
        scale = _scale(_GREYS, *(f"{end:.4g}" for end in display.span))
    return figure(title, "", picture(display.picture(values), title, side_px), scale)


def signed(shown: Signed, display: Display, title: str, note: str = "") -> Markup:
    is_line = display.recipe.size is None
    scale = (
        tag("div", f"\u00b1{shown.peak:.3g}", style=_SMALL)
        if is_line
        else _signed_scale(shown.peak)
    )
    channels = tag("div", shown.note, style=_SMALL) if shown.note else None
    return figure(title, note, picture(shown.picture, title, 256), scale, channels)


def basis(
    mean: Array | None, components: Iterable[Array], shares: Array, display: Display
) -> Markup:
    """The mean, and the components with their shares of the variance."""
    titled = (
        (f"Component {i + 1}", f"{shares[i]:.1%}" if shares[i] >= 1e-3 else f"{shares[i]:.3%}", one)
        for i, one in enumerate(components)
    )
    means = [] if mean is None else [mean]
    if display.recipe.size is not None:
        first = (plain(one, display._replace(span=None), "Mean", 256) for one in means)
        rest = (signed(display.component(one), display, *words) for *words, one in titled)
        return row(
            [*first, *rest], PICTURE_PX if display.recipe.n_channels == 1 else 2 * PICTURE_PX
        )
    axis = display.axis or Axis("index", np.arange(display.recipe.n_values))
    first = (line(axis, one, "Mean") for one in means)
    return row([*first, *(line(axis, one, *words) for *words, one in titled)], CHART_PX)


def line(axis: Axis, values: Array, title: str, note: str = "") -> Markup:
    return figure(title, note, charts.line_chart(axis, values, f"{title} against {axis.label}"))


def chart(svg: Markup, peak: float | None, title: str) -> Markup:
    """With a `peak`, the scale of its colours is drawn under it."""
    inset = f"margin:0 {1 - RIGHT / WIDTH:.1%} 0 {LEFT / WIDTH:.1%}"
    return figure(
        title, "", svg, None if peak is None else tag("div", _signed_scale(peak), style=inset)
    )


def _signed_scale(peak: float) -> Markup:
    return _scale(COLORS, f"\u2212{peak:.3g}", "0", f"+{peak:.3g}")


def _scale(colors: Iterable[tuple[int, int, int]], *labels: str) -> Markup:
    ramp = ",".join(f"rgb{color}" for color in colors)
    bar = f"height:7px;margin-top:4px;{_OUTLINE};background:linear-gradient(90deg,{ramp})"
    # In a narrow figure the labels take a line each, so that none loses its exponent.
    ends = "display:flex;flex-wrap:wrap;gap:0 4px;justify-content:space-between;font-size:11px"
    ends += ";white-space:nowrap"
    texts = tag("div", *(tag("span", label) for label in labels), style=ends)
    return tag("div", tag("div", style=bar), texts)
