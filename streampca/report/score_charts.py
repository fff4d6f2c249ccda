"""Scores drawn as time courses or as maps, and the image that a point on a chart stands for."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pictures import charts, figures
from streampca.pictures.axes import axis_of, rises_north
from streampca.pictures.diverging import diverging
from streampca.pictures.markup import Markup, tag
from streampca.report.scores import Scores

_MAP_CELLS = 256  # Along a side. A larger scan is averaged.


class Picked(NamedTuple):
    position: int
    score: float
    x: float  # Where the chart shows it.
    y: float


class ScoreCharts(ABC):
    """A chart for each component, counted from 0. Points are in the units of its view box."""

    note: str
    # What a distance up or down counts for against one across: in a click, and in a step.
    _up_weight = _step_weight = 1.0

    def __init__(self, scores: Scores) -> None:
        self._scores = scores

    def __len__(self) -> int:
        return len(self._scores.values)

    @abstractmethod
    def chart(self, number: int) -> tuple[Markup, float | None]:
        """The SVG, and the score at the ends of its colours if it has any."""

    @abstractmethod
    def _points(self, number: int) -> tuple[Array, Array]:
        """Where each image is drawn, in the arrangement's order. It is NaN for one that is not."""

    def pick(self, number: int, x: float, y: float, step: tuple[int, int] = (0, 0)) -> Picked:
        """The image nearest to a point, or else its next one in the direction (across, down)."""
        across, down = self._points(number)
        found = int(np.nanargmin(np.hypot(across - x, self._up_weight * (down - y))))
        across_by, down_by = across - across[found], down - down[found]
        if (is_ahead := step[0] * across_by + step[1] * down_by > 0).any():
            apart = np.hypot(across_by, self._step_weight * down_by)
            found = int(np.argmin(np.where(is_ahead, apart, np.inf)))
        position, score = (
            self._scores.arrangement.positions[found],
            self._scores.course(number)[found],
        )
        return Picked(int(position), float(score), float(across[found]), float(down[found]))

    def as_html(self) -> Markup:
        drawn = (self.chart(number) for number in range(len(self)))
        titled = (figures.chart(*one, _title(number)) for number, one in enumerate(drawn))
        return tag("div", tag("p", self.note), figures.row(titled, figures.CHART_PX))


def _title(number: int) -> str:
    return f"Score {number + 1}"


class _Courses(ScoreCharts):
    note = "Each image's score, in the sources' order."
    _up_weight, _step_weight = (
        0.1,
        0.0,
    )  # A click on a spike finds its tip, and a step the next frame.

    def __init__(self, scores: Scores) -> None:
        super().__init__(scores)
        (dimension,), arrangement = scores.axes, scores.arrangement
        # The frame numbers of a single file stay as they are when some frames are removed.
        places = arrangement.outer_places
        is_one_run = not arrangement.inner_spans and (places[1:] > places[:-1]).all()
        self._axis = axis_of(dimension, "image", places if is_one_run else None)

    def chart(self, number: int) -> tuple[Markup, None]:
        course = self._scores.arrangement.with_holes([self._scores.course(number)])
        description = f"{_title(number)} against {self._axis.label}"
        return charts.line_chart(self._axis, np.concatenate(list(course)), description), None

    def _points(self, number: int) -> tuple[Array, Array]:
        x, y = charts.line_scales(self._axis, course := self._scores.course(number))
        return x.exact(self._axis.values[self._scores.arrangement.slots]), y.exact(course)


class _Maps(ScoreCharts):
    def __init__(self, scores: Scores) -> None:
        super().__init__(scores)
        *outer, down, across = scores.axes
        self._shape, self._is_turned = (down.size, across.size), rises_north(down)
        self._down, self._across = axis_of(down, "row"), axis_of(across, "column")
        if self._is_turned:
            self._down = self._down._replace(values=self._down.values[::-1])
        self.note = "Each image's score, at its place in the scan. Places with no image are grey."
        if outer:
            names = " and ".join(axis.name or "the outer axis" for axis in outer)
            self.note += f" The maps are of the first place on {names}."

    def _places(self) -> tuple[Array, Array, Array]:
        """Which images are on the map, and every image's row from the top and its column."""
        rows, columns = np.divmod(self._scores.arrangement.slots, self._shape[1])
        return (
            rows < self._shape[0],
            self._shape[0] - 1 - rows if self._is_turned else rows,
            columns,
        )

    def chart(self, number: int) -> tuple[Markup, float]:
        (height, width), course = self._shape, self._scores.course(number)
        n_rows, n_columns = min(height, _MAP_CELLS), min(width, _MAP_CELLS)
        is_shown, rows, columns = self._places()
        is_shown &= ~np.isnan(course)
        cells = (rows * n_rows // height * n_columns + columns * n_columns // width)[is_shown]
        sums, counts = (np.bincount(cells, w, n_rows * n_columns) for w in (course[is_shown], None))
        shown = diverging((sums / np.where(counts, counts, np.nan)).reshape(n_rows, n_columns))
        description = f"{_title(number)} over {self._down.label} and {self._across.label}"
        return charts.map_chart(shown.picture, self._down, self._across, description), shown.peak

    def _points(self, number: int) -> tuple[Array, Array]:
        x, y = charts.map_scales(self._down, self._across)
        is_shown, rows, columns = self._places()
        return x.exact(columns), np.where(is_shown, y.exact(rows), np.nan)


def charts_of(scores: Scores) -> ScoreCharts:
    return _Maps(scores) if len(scores.axes) > 1 else _Courses(scores)
