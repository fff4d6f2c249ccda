"""`--axes` and `--select` for picture files, which say themselves where their picture is."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streampca.errors import InputError
from streampca.sources.decoding import Fault, Pictures, Request, fault
from streampca.sources.formats import stacks, views
from streampca.sources.formats.layouts import layout_of
from streampca.sources.formats.variables import Axis, Variable
from streampca.sources.parts import Wanted

_PICTURE_AXES = (Axis("y", "y"), Axis("x", "x"), Axis("band", "c"))


def level_of(wanted: Wanted) -> int:
    """The level of a pyramid that is asked for."""
    level = wanted.selection.get("level", 0)
    if not isinstance(level, int):
        raise InputError("--select level takes one level, such as level=1")
    return level


class Selection:
    """A variable's images under the request's options, read by their numbers."""

    def __init__(self, variable: Variable, request: Request, *, are_sides_known: bool) -> None:
        wanted = request.wanted or Wanted()
        self.layout = layout = layout_of(
            variable, wanted, is_picked=request.pick is not None, keeps_sides=are_sides_known
        )
        self._stack = views.stack_of(variable, layout)
        self._request = request._replace(held_bytes=request.held_bytes + variable.held_bytes)
        self.is_lone = math.prod(layout.counts) == 1

    def numbers(self) -> Sequence[int]:
        n_selected = self.layout.n_selected
        if n_selected == math.prod(self.layout.counts):
            return range(n_selected)
        numbers: list[int] = self.layout.numbers(np.arange(n_selected)).tolist()
        return numbers

    def check_channels(self, color_axis: int | None) -> None:
        """Only a page's own three colours may be turned into another store's."""
        layout = self.layout
        n_channels = math.prod(layout.picture[2:])
        is_color = color_axis is not None and layout.letters[color_axis] == "c"
        if n_channels > 1 and not (
            is_color and len(layout.spans[color_axis or 0]) == n_channels == 3
        ):
            self._request.check_bands(n_channels)

    def pictures(self, numbers: Iterable[int], *, in_runs: bool) -> Iterator[Pictures | Fault]:
        """`in_runs` reads neighbours together, which pays where one page holds several images."""
        if (every := self._request.every) > 1:
            numbers = filter(set(self.numbers()[::every]).__contains__, numbers)
        for start, stop in _runs(numbers, views.run_rows(self._stack) if in_runs else 1):
            try:
                yield from stacks.rows(self._stack, start, stop, self._request)
            except Exception as error:
                yield fault(error, start)


def _runs(numbers: Iterable[int], most: int) -> Iterator[tuple[int, int]]:
    start = stop = 0
    for number in numbers:
        if number != stop or stop - start == most:
            yield from [(start, stop)] if stop > start else ()
            start = number
        stop = number + 1
    yield from [(start, stop)] if stop > start else ()


def selected(picture: Pictures, request: Request) -> Iterator[Pictures | Fault]:
    """What the options leave of one decoded picture or video frame."""
    assert request.wanted is not None
    pixels = picture.pixels[0]
    level = None if level_of(request.wanted) else 0
    variable = Variable(pixels, _PICTURE_AXES[: pixels.ndim], level=level)
    selection = Selection(variable, request._replace(admit=None), are_sides_known=True)
    if not selection.is_lone and picture.number >= 0:
        raise InputError("--axes cannot make several images of one frame of a video")
    numbers = [0] if selection.is_lone else filter(request.wants, selection.numbers())
    selection.check_channels(2 if pixels.ndim == 3 else None)
    for item in selection.pictures(numbers, in_runs=True):
        if isinstance(item, Fault):
            raise item.error(item.reason)
        number = picture.number if selection.is_lone else item.number
        yield picture._replace(pixels=item.pixels, number=number, native=None)
