"""The components' variances on a log scale, above the share that the first k of them hold."""

import math
from collections.abc import Iterator

import numpy as np

from streampca.arrays import Array
from streampca.pictures import charts
from streampca.pictures.charts import INK, LEFT, LINE, MARK, RIGHT, Scale, Ticks, level, text
from streampca.pictures.markup import Markup, tag

_MARKS = (0.9, 0.95, 0.99)
_TOP, _MIDDLE, _LOWER_TOP, _BOTTOM = 26, 196, 214, 304
_MOST_DOTS = 80
_FEW_SPARE = 15  # Many more of them than components would squeeze those to the left.
_LEAST_SHOWN = 1e-16  # Of the largest variance. Below it there is only rounding.


def scree_plot(
    variances: Array, total: float, noise_floor: float | None, spare: Array | None
) -> Markup:
    """`spare` are the variances of the directions that follow the components."""
    spare = np.empty(0) if spare is None else spare[spare > 0][: max(_FEW_SPARE, len(variances))]
    x = Scale(0, len(variances) + len(spare), LEFT, RIGHT)
    return charts.chart(
        "Each component's variance on a log scale, and their cumulative share",
        _BOTTOM + 36,
        *_spectrum(x, variances, noise_floor, spare),
        *_cumulative(x, np.cumsum(variances / total)),
        *charts.bottom_axis(x.ticks(6, whole=True), "component", _BOTTOM),
    )


def _spectrum(x: Scale, variances: Array, floor: float | None, spare: Array) -> Iterator[Markup]:
    values, k = np.concatenate([variances, spare, [floor] if floor else []]), len(variances)
    logs = np.log10(np.maximum(values, max(values.max(initial=0) * _LEAST_SHOWN, 1e-307)))
    margin = max(0.06 * np.ptp(logs), 0.05)
    y = Scale(logs.min() - margin, logs.max() + margin, _MIDDLE, _TOP)
    yield from charts.left_axis(_log_ticks(y), "variance (log scale)", (_TOP + _MIDDLE) / 2)
    if len(spare):
        yield text("\u25cf kept", LEFT, 14, "start", fill=LINE)
        yield text("\u25cf not kept", LEFT + 52, 14, "start")
    if floor:
        yield level(float(y(logs[-1])), stroke=MARK, stroke_width=1.5, stroke_dasharray="6 4")
        yield text(f"- - noise floor {floor:.3g}", RIGHT, 14, "end", fill=MARK)
    across, up = x(np.arange(len(logs)) + 1), y(logs)
    for part, color in ((slice(k, k + len(spare)), INK), (slice(k), LINE)):
        yield _line(across[part], up[part], color, 1.5)
        for cx, cy in zip(across[part][:_MOST_DOTS], up[part], strict=False):
            yield tag("circle", cx=cx, cy=cy, r=2.6 if x.high <= _MOST_DOTS else 1.6, fill=color)


def _log_ticks(y: Scale) -> Ticks:
    reach = y.high - y.low
    if reach < 1:
        ticks = charts.round_numbers(10**y.low, 10**y.high, 4)
        return [(float(y(math.log10(value))), words) for value, words in ticks]
    powers = range(math.floor(y.low), math.ceil(y.high) + 1, math.ceil(reach / 7))
    return [
        (float(y(log)), f"{factor * 10.0**power:g}" if abs(power) < 4 else f"{factor}e{power}")
        for power in powers
        for factor in ((1, 2, 5) if reach < 2.5 else (1,))
        if y.low <= (log := power + math.log10(factor)) <= y.high
    ]


def _cumulative(x: Scale, shares: Array) -> Iterator[Markup]:
    y, k = Scale(0, 1, _BOTTOM, _LOWER_TOP), len(shares)
    ticks = [(float(y(share)), f"{share:.0%}") for share in (0, 0.5, 1)]
    yield from charts.left_axis(ticks, "cumulative", (_LOWER_TOP + _BOTTOM) / 2)
    yield _line(x(np.arange(k + 1)), y(np.append(0, shares)), LINE, 2)
    # The notes go on the side of the middle where the curve does not end.
    top = _BOTTOM - 34 if shares.max(initial=0) > 0.5 else _LOWER_TOP + 13
    for row, mark in enumerate(_MARKS):
        needed = int(np.searchsorted(shares, mark * (1 - 1e-12))) + 1
        if needed <= k:
            yield tag("circle", cx=x(needed), cy=y(shares[needed - 1]), r=3, fill=LINE)
        note = f"{mark:.0%} needs {needed if needed <= k else f'more than {k}'}"
        yield text(note, RIGHT, top + 14 * row, "end", font_size=11)


def _line(x: Array, y: Array, color: str, width: float) -> Markup:
    points = " ".join(f"{across},{up}" for across, up in zip(x, y, strict=True))
    return tag("polyline", points=points, fill="none", stroke=color, stroke_width=width)
