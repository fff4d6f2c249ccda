"""The size and axes of a source's images, before a recipe changes them."""

from typing import NamedTuple

from streampca.grids import Grid
from streampca.io import failures
from streampca.io.urls import Options
from streampca.sources.decoding import Pictures, Request
from streampca.sources.formats import stacks
from streampca.sources.kinds import OBJECT_KINDS, STACK_KINDS
from streampca.sources.parts import Part
from streampca.sources.reading.infer_recipe import PROBE
from streampca.sources.reading.reader import decoded


class Frame(NamedTuple):
    sides: tuple[int, ...]  # (height, width) before `--select`, or none for flat rows.
    grid: Grid | None  # After it.


def frame_of(part: Part, options: Options) -> Frame | None:
    """That of the part's first image, if it can be read."""
    try:
        if part.kind in (*STACK_KINDS, *OBJECT_KINDS) and (layout := part.layout):
            whole = layout._replace(spans=tuple(map(range, layout.shape))).picture
            with stacks.open_stack(part, options) as (_, _, grid):
                return Frame(whole[:2] if len(whole) > 1 else (), grid() if grid else None)
        for item in decoded(part._replace(wanted=None), Request(PROBE, n_samples=1), options):
            if isinstance(item, Pictures):
                sides = item.native[::-1] if item.native else item.pixels.shape[1:3]
                return Frame(sides, item.grid() if item.grid and not part.wanted else None)
    except Exception as error:  # An ingest lists such a file. Only an outage is raised.
        failures.reason(error)
    return None
