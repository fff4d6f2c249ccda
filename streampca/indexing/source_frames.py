"""What a store's images were like in their sources, before `--select`, `--bin` or resizing."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from streampca.errors import InputError
from streampca.grids import Dimension, Grid
from streampca.sources import Listing, Part, Queries
from streampca.sources.reading.frames import Frame, frame_of
from streampca.store import Snapshot, grids

_N_SAMPLED = 16


@dataclass(frozen=True)
class SourceFrames:
    """A store does not keep their sizes, so a few sources are opened when those are asked for."""

    snapshot: Snapshot
    listing: Listing | None = None  # The sources of an ingest, which may be yet to come.

    @cached_property
    def sizes(self) -> list[tuple[int, ...]]:
        """Each (height, width) that was met. There are none if the sources are gone."""
        return list(dict.fromkeys(frame.sides for frame in self._sampled))

    @cached_property
    def dimensions(self) -> Sequence[Dimension]:
        """The axes of one image, as `--select` left them. A coordinate is one that all agree on."""
        found: list[Grid | None] = []
        if self.snapshot.commit.n_images:
            from streampca.store.order import source_order

            found = [*map(grids.with_axes(self.snapshot).get, source_order(self.snapshot).files)]
        if self.listing:
            found += [frame.grid for frame in self._sampled]
        named = [[one for one in grid.dimensions if one.letter != "n"] for grid in found if grid]
        if len({tuple(one.letter for one in axes) for axes in named}) != 1:
            return []
        from streampca.store.whole_grid import shared_axis

        return list(map(shared_axis, zip(*named, strict=True)))

    @cached_property
    def _sampled(self) -> list[Frame]:
        frames = (frame_of(part, self.snapshot.store.options) for part in self._parts())
        return [frame for frame in frames if frame]

    def _parts(self) -> Iterator[Part]:
        snapshot = self.snapshot
        if self.listing:
            yield from islice(self.listing, _N_SAMPLED)
        if snapshot.commit.n_images and not snapshot.recipe.patches:
            for image in snapshot.describe(snapshot.spread(_N_SAMPLED)):
                with contextlib.suppress(InputError):  # It may have moved, or been in memory.
                    asked = Queries(image.name, snapshot.recipe, snapshot.store.options)
                    yield from islice(asked.parts(), 1)
