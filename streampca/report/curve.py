"""The share of the variance that the first k components hold, as a chart."""

import math

import numpy as np

from streampca.pca.model import Model
from streampca.pictures.markup import Markup, tag

MARKS = (0.9, 0.95, 0.99)
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 380, 240, 44, 362, 8, 198
# These read on light and on dark backgrounds.
_INK, _LINE, _MARK = "#7b8190", "#3b78e7", "#d9730d"


def components_needed(model: Model) -> dict[float, int | None]:
    """For each of MARKS, the fewest components that reach it. None where the model stops short."""
    shares = np.cumsum(model.explained_variance_ratio)
    counts = (np.searchsorted(shares, np.array(MARKS) * (1 - 1e-12)) + 1).tolist()
    return {m: n if n <= len(shares) else None for m, n in zip(MARKS, counts, strict=True)}


def _step(k: int) -> int:
    """A round step that gives at most six ticks."""
    power = 10 ** math.floor(math.log10(max(k / 5, 1)))
    return next(int(power * factor) for factor in (1, 2, 5, 10) if k / (power * factor) <= 5)


def variance_curve(model: Model) -> Markup:
    """An SVG that stands alone or inside HTML."""
    k = model.n_components

    def x(count: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * count / k, 1)

    def y(share: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)

    def level(share: float, **style: object) -> Markup:
        return tag("path", d=f"M{_LEFT} {y(share)}H{_RIGHT}", **style)

    parts = [tag("text", "components", x=x(k / 2), y=_HEIGHT - 6, text_anchor="middle")]
    for share in (0, 0.25, 0.5, 0.75, 1):
        parts.append(level(share, stroke=_INK, opacity=0.25))
        parts.append(tag("text", f"{share:.0%}", x=_LEFT - 6, y=y(share) + 4, text_anchor="end"))
    for count in range(0, k + 1, _step(k)):
        parts.append(tag("text", count, x=x(count), y=_BOTTOM + 18, text_anchor="middle"))
    shares = [0, *np.cumsum(model.explained_variance_ratio).tolist()]
    points = " ".join(f"{x(count)},{y(share)}" for count, share in enumerate(shares))
    parts.append(tag("polyline", points=points, fill="none", stroke=_LINE, stroke_width=2.5))
    for line, (mark, needed) in enumerate(components_needed(model).items()):
        parts.append(level(mark, stroke=_MARK, stroke_dasharray="3 4"))
        if needed:
            parts.append(tag("circle", cx=x(needed), cy=y(mark), r=4, fill=_MARK))
        note = f"{mark:.0%} needs {needed or f'more than {k}'}"
        top = _BOTTOM - 46 + 17 * line
        parts.append(tag("text", note, x=_RIGHT - 4, y=top, text_anchor="end", fill=_MARK))
    return tag(
        "svg",
        *parts,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label="The share of the variance against the number of components",
        fill=_INK,
        font_family="system-ui, sans-serif",
        font_size=13,
    )
