"""Where a store's images stand on their sources' axes: those of a series, a scan or a cube."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.grids import Dimension, Grid
from streampca.recipe import Recipe, selection_of
from streampca.store.order import Order, source_order
from streampca.store.snapshot import Snapshot

_MOST_HOLE_BYTES = 8 << 20  # That `with_holes` makes at once.


class Arrangement(NamedTuple):
    """Image `positions[i]` stands at `slots[i]`, in row-major order over the axes of `counts`.

    The outer axis runs through the files. The inner axes are those that each file has alike, such
    as a scan's two. A slot that no image takes, as it was skipped or removed, is a hole. Files that
    share no axes give one plain axis of images.
    """

    positions: Array
    slots: Array  # They rise.
    grids: Sequence[Grid]  # Each file's, or none where the files share no axes.
    outer_files: Array  # For each place on the outer axis, its file
    outer_places: Array  # and its place on that file's first axis, which is 0 unless `is_series`.
    inner_spans: tuple[range, ...]  # What `--select` left of each inner axis.

    @property
    def is_series(self) -> bool:
        """Whether the outer axis joins the files' own first axes. If not, it counts the files."""
        return bool(self.grids) and len(self.inner_spans) < len(self.grids[0].counting)

    @property
    def has_outer_axis(self) -> bool:
        """One scan by itself has none."""
        return self.is_series or not self.inner_spans or len(self.grids) > 1

    @property
    def counts(self) -> tuple[int, ...]:
        """The sizes of the axes that count images."""
        inner = tuple(map(len, self.inner_spans))
        return (len(self.outer_files), *inner) if self.has_outer_axis else inner

    @property
    def n_slots(self) -> int:
        return math.prod(self.counts)

    def with_holes(self, blocks: Iterable[Array]) -> Iterator[Array]:
        """Blocks of a row for each slot, from those of a row for each image.

        The blocks must hold floats, as holes are NaN.
        """
        if len(self.slots) == self.n_slots:
            yield from blocks
            return
        n_done, start = 0, 0
        for block in blocks:
            slots = self.slots[n_done : n_done + len(block)]
            n_done += len(block)
            stop = int(slots[-1]) + 1 if n_done < len(self.slots) else self.n_slots
            step = max(1, _MOST_HOLE_BYTES // block[0].nbytes)
            for first in range(start, stop, step):
                out = np.full((min(step, stop - first), *block.shape[1:]), np.nan, block.dtype)
                own = slice(*np.searchsorted(slots, [first, first + len(out)]))
                out[slots[own] - first] = block[own]
                yield out
            start = stop


def in_a_row(n_images: int, holes: Sequence[int]) -> Arrangement:
    """One plain axis. Each of the rising `holes` is the number of images that come before it."""
    positions, outer = np.arange(n_images), np.zeros(n_images + len(holes), int)
    slots = positions + np.searchsorted(holes, positions, "right")
    return Arrangement(positions, slots, [], outer, outer, ())


def arrange(snapshot: Snapshot) -> Arrangement:
    return arrangement_of(source_order(snapshot), snapshot.recipe)


def arrangement_of(order: Order, recipe: Recipe) -> Arrangement:
    files, indexes = order.file_numbers, np.maximum(order.indexes, 0)
    grids = _alike_grids(order)
    if not grids:
        return Arrangement(order.positions, np.arange(len(files)), grids, files, indexes, ())

    inner, selection = _inner_axes(grids), selection_of(recipe.select)
    sizes = [axis.size for axis in inner]
    outer, rest = np.divmod(indexes, math.prod(sizes))
    is_series = len(inner) < len(grids[0].counting)
    runs = [_run(grid, selection) if is_series else range(1) for grid in grids]
    slots, outer_files, outer_places = _along_runs(runs, files, outer)
    spans = []
    for axis, places in zip(inner, np.unravel_index(rest, sizes) if inner else (), strict=True):
        spans.append(span := _span(axis, selection.get(axis.name), places))
        slots = slots * len(span) + places - span.start
    return Arrangement(order.positions, slots, grids, outer_files, outer_places, tuple(spans))


def _run(grid: Grid, selection: Mapping[str, int | slice]) -> range:
    """What `--select` and `--every` left of a file's first axis."""
    first, *others = grid.counting or (Dimension("", "n", 1),)
    selected = selection.get(first.name, selection.get("n"))
    run = range(first.size)[selected] if isinstance(selected, slice) else range(first.size)
    return run if others else run[:: grid.every]


def _along_runs(runs: Sequence[range], files: Array, places: Array) -> tuple[Array, Array, Array]:
    """The files' runs end to end: each image's slot on them, and each slot's file and place."""
    starts, steps, counts = np.array([(run.start, run.step, len(run)) for run in runs]).T
    own, off_step = np.divmod(places - starts[files], steps[files])
    is_stray = (off_step != 0) | (own < 0) | (own >= counts[files])
    # An ingest that was cut short may leave rows of two steps. Such a file keeps all its places.
    for file in np.unique(files[is_stray]):
        is_own = files == file
        own[is_own], starts[file], steps[file] = places[is_own], 0, 1
        counts[file] = max(runs[file].stop, places[is_own].max() + 1)
    firsts = np.cumsum(counts) - counts
    slot_files = np.repeat(np.arange(len(runs)), counts)
    numbers = np.arange(len(slot_files)) - firsts[slot_files]
    return firsts[files] + own, slot_files, starts[slot_files] + numbers * steps[slot_files]


def _alike_grids(order: Order) -> list[Grid]:
    """Each file's grid, if they have the same axes and each image has a place on its file's."""
    grids = [grid for file in order.files if (grid := order.grids.get(file))]
    kinds = {tuple((axis.name, axis.letter) for axis in grid.dimensions) for grid in grids}
    if len(grids) < len(order.files) or len(kinds) != 1:
        return []
    n_outer = len(grids[0].counting) - len(_inner_axes(grids))
    inner_sizes = {tuple(axis.size for axis in grid.counting[n_outer:]) for grid in grids}
    n_images = np.array([grid.n_images for grid in grids])
    fits = len(inner_sizes) == 1 and (order.indexes < n_images[order.file_numbers]).all()
    return grids if fits else []


def _inner_axes(grids: Sequence[Grid]) -> tuple[Dimension, ...]:
    """The axes that count images, but for a first one along which the files make a series."""
    if not grids or len(counting := grids[0].counting) < 2:
        return ()
    return counting[1:] if len(grids) > 1 and _follow_on(grids) else counting


def _follow_on(grids: Sequence[Grid]) -> bool:
    """Whether each file has just one place on its first axis, or starts it at another value."""
    firsts = [grid.counting[0] for grid in grids]
    starts = {
        (axis.coordinate[0], axis.attributes.get("units"))
        for axis in firsts
        if axis.coordinate is not None
    }
    return len(starts) == len(grids) or all(axis.size == 1 for axis in firsts)


def _span(axis: Dimension, selected: int | slice | None, places: Array) -> range:
    """What was selected of an inner axis. Removing a scan's edge does not move the rest of it."""
    whole = range(axis.size)
    span = whole[selected] if isinstance(selected, slice) else whole
    return span if span.start <= places.min() and places.max() < span.stop else whole
