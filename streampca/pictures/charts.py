"""SVG charts: their axes, and lines whose size does not grow with their number of points."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from streampca.arrays import Array
from streampca.pictures.axes import Axis
from streampca.pictures.display import encode
from streampca.pictures.markup import Markup, data_url, tag

WIDTH, LEFT, RIGHT = 380, 56, 364
# These read on light and on dark backgrounds.
INK, LINE, MARK = "#7b8190", "#3b78e7", "#d9730d"
_LINE_TOP, _LINE_BOTTOM, _MAP_TOP = 8, 112, 6
_MOST_LABEL_CHARS = 48
Ticks = list[tuple[float, str]]  # Each one's place and text.


class Scale(NamedTuple):
    """It places the values from `low` to `high` on the page, from `start` to `stop`."""

    low: float
    high: float
    start: float
    stop: float

    def __call__(self, values: Array | float) -> Array:
        return np.round(self.exact(values), 1)

    def exact(self, values: Array | float) -> Array:
        reach = self.high / 2 - self.low / 2  # Halved, the difference is finite.
        offsets = np.asarray(values, np.float64) / 2 - self.low / 2
        shares = offsets / reach if reach else offsets + 0.5
        places: Array = self.start + (self.stop - self.start) * shares
        return places

    def ticks(self, most: int = 5, *, whole: bool = False) -> Ticks:
        found = round_numbers(self.low, self.high, most, whole=whole)
        return [(float(self(value)), text) for value, text in found]


def round_numbers(low: float, high: float, most: int, *, whole: bool = False) -> Ticks:
    """Up to `most` steps of 1, 2 or 5 times a power of ten, with the digits to tell them apart."""
    least_step = max(high / most - low / most, float(whole))
    if least_step < 1e-300:
        return [(low, f"{low:g}")]
    power = 10.0 ** math.floor(math.log10(least_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least_step)
    values = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    digits = max(5 if step < 1e5 else 2, 2 + int(math.log10(max(-low, high, step) / step)))
    ticks = [(value, _short(f"{value:.{digits}g}")) for value in values]
    return ticks[::2] if sum(len(text) for _, text in ticks) > 8 * most else ticks


def _short(number: str) -> str:
    return re.sub(r"e\+?(-?)0?", r"e\1", number).replace("-", "\u2212")


def text(words: str, x: float, y: float, anchor: str = "middle", **style: object) -> Markup:
    if len(words) > _MOST_LABEL_CHARS:
        words = words[: _MOST_LABEL_CHARS - 1] + "\u2026"
    return tag("text", words, x=x, y=y, text_anchor=anchor, **style)


def level(y: float, **style: object) -> Markup:
    return tag("path", d=f"M{LEFT} {y}H{RIGHT}", **style)


def left_axis(ticks: Ticks, label: str = "", middle: float = 0) -> Iterator[Markup]:
    for y, words in ticks:
        yield level(y, stroke=INK, opacity=0.25)
        yield text(words, LEFT - 5, round(y + 4, 1), "end", font_size=11)
    if label:
        yield text(label, -middle, 11, transform="rotate(-90)")


def bottom_axis(ticks: Ticks, label: str, y: float) -> Iterator[Markup]:
    """It takes 36 units below `y`."""
    for x, words in ticks:
        yield tag("path", d=f"M{x} {y}v4", stroke=INK)
        yield text(words, x, y + 16, font_size=11)
    yield text(label, (LEFT + RIGHT) / 2, y + 32)


def chart(description: str, height: float, *parts: Markup) -> Markup:
    """An SVG that stands alone or inside HTML."""
    return tag(
        "svg",
        *parts,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {WIDTH} {height}",
        role="img",
        aria_label=description,
        fill=INK,
        font_family="system-ui, sans-serif",
        font_size=12,
    )


def line_scales(axis: Axis, values: Array) -> tuple[Scale, Scale]:
    """Across and up, in a `line_chart`."""
    seen = values[np.isfinite(values)]
    low, high = (float(seen.min()), float(seen.max())) if seen.size else (0, 0)
    x = Scale(float(axis.values.min()), float(axis.values.max()), LEFT, RIGHT)
    return x, Scale(low, high, _LINE_BOTTOM - 3, _LINE_TOP)


def line_chart(axis: Axis, values: Array, description: str) -> Markup:
    """Where points crowd, the line runs through their least and greatest, so no spike is lost."""
    (x, y), bottom = line_scales(axis, values), _LINE_BOTTOM
    path = "".join(
        "M" + "L".join(f"{across:g} {up:g}" for across, up in run) + "h0"
        for run in _runs(x(axis.values), y(values), _follows_hole(axis.values))
    )
    line = tag(
        "path",
        d=path,
        fill="none",
        stroke=LINE,
        stroke_width=1.4,
        stroke_linejoin="round",
        stroke_linecap="round",
    )
    across = bottom_axis(x.ticks(whole=axis.values.dtype.kind in "iu"), axis.label, bottom)
    return chart(description, bottom + 36, *left_axis(y.ticks()), *across, line)


def _follows_hole(values: Array) -> Array:
    """Which points come after some that an otherwise even axis lacks."""
    steps = np.abs(np.diff(values.astype(np.float64)))
    usual = np.median(steps) if len(steps) else 0
    is_even = np.count_nonzero(np.abs(steps - usual) <= 0.2 * usual) >= 0.8 * len(steps)
    return np.append(False, is_even & (steps > 1.5 * usual))


def _runs(x: Array, y: Array, follows_hole: Array) -> Iterator[list[tuple[float, float]]]:
    """Unbroken runs of points: at most two for each unit across."""
    starts = np.flatnonzero(np.diff(np.floor(x), prepend=np.inf))
    lows, highs = np.fmin.reduceat(y, starts), np.fmax.reduceat(y, starts)
    run: list[tuple[float, float]] = []
    for at, low, high in zip(starts.tolist(), lows.tolist(), highs.tolist(), strict=True):
        is_seen = math.isfinite(low + high)
        if run and (follows_hole[at] or not is_seen):
            yield run
            run = []
        if is_seen:
            is_falling = run and abs(run[-1][1] - high) < abs(run[-1][1] - low)
            run += [(float(x[at]), end) for end in sorted({low, high}, reverse=bool(is_falling))]
    if run:
        yield run


def map_scales(down: Axis, across: Axis) -> tuple[Scale, Scale]:
    """For the numbers of a `map_chart`'s columns and rows. Cells are equally wide."""
    n_rows, n_columns = len(down.values), len(across.values)
    height = round((RIGHT - LEFT) * min(max(n_rows / n_columns, 0.3), 1.3))
    return Scale(-0.5, n_columns - 0.5, LEFT, RIGHT), Scale(
        -0.5, n_rows - 0.5, _MAP_TOP, _MAP_TOP + height
    )


def map_chart(picture: Image, down: Axis, across: Axis, description: str) -> Markup:
    """The picture covers the two axes, though it may have fewer cells than they have places."""
    x, y = map_scales(down, across)
    image = tag(
        "image",
        href=data_url(encode(picture)),
        x=LEFT,
        y=y.start,
        width=RIGHT - LEFT,
        height=y.stop - y.start,
        preserveAspectRatio="none",
        style="image-rendering:pixelated;outline:1px solid #8884",
    )
    left = left_axis(list(_cell_ticks(down, y)), down.label, (y.start + y.stop) / 2)
    bottom = bottom_axis(list(_cell_ticks(across, x)), across.label, y.stop)
    return chart(description, y.stop + 36, *left, *bottom, image)


def _cell_ticks(axis: Axis, place: Scale) -> Iterator[tuple[float, str]]:
    order = np.argsort(axis.values)
    values, whole = axis.values[order], axis.values.dtype.kind in "iu"
    for value, words in round_numbers(float(values[0]), float(values[-1]), 5, whole=whole):
        yield float(place(np.interp(value, values, order))), words
