"""The reconstructions of queries, or their residuals, as one stack."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import IO

import numpy as np

from streampca import stacks
from streampca.arrays import Array
from streampca.grids import Grid
from streampca.io import outputs, urls
from streampca.io.scratch import scratch_file
from streampca.pca import synthesis
from streampca.pca.model import Model
from streampca.recipe import Recipe
from streampca.search.projection import Reconstruction, batch_rows, with_rms
from streampca.sources import Queries, Rows
from streampca.store.arrangement import arrangement_of, in_a_row
from streampca.store.order import Order
from streampca.store.whole_grid import whole_grid


def in_units_of(model: Model, grid: Grid) -> Grid:
    """The grid of reconstructions. Contrast has none of the pixels' units."""
    return grid if model.transform.has_inverse else grid._replace(name="contrast", attributes={})


class _Axes:
    """Learns the queries' axes while they are read."""

    def __init__(self) -> None:
        self._grids: dict[str, Grid | None] = {}  # By each query's number.
        self._runs: list[tuple[int, int, int]] = []  # Its number, a first index and a stop.
        self._name, self._has_picks = "", False

    def see(self, rows: Rows) -> None:
        first = max(rows.index, 0)
        # A file that starts over was given twice.
        if not self._runs or rows.part.name != self._name or first < self._runs[-1][2]:
            self._grids[str(len(self._grids))] = rows.named_grid()
        self._name = rows.part.name
        self._has_picks |= rows.part.pick is not None
        self._runs.append((len(self._grids) - 1, first, first + len(rows.pixels)))

    def laid_out(
        self, recipe: Recipe, n_images: int, holes: Sequence[int], blocks: Iterable[Array]
    ) -> tuple[Grid, Iterable[Array]]:
        """On their own axes, or else on one that counts them. What was skipped leaves a hole."""
        laid = in_a_row(n_images, holes)
        if self._runs and not recipe.patches:
            numbers, firsts, stops = np.array(self._runs).T
            indexes = np.concatenate(list(map(np.arange, firsts, stops)))
            files = numbers.repeat(stops - firsts)
            order = Order(np.arange(n_images), indexes, files, list(self._grids), self._grids)
            # A query is answered in full, whichever images the store selected.
            found = arrangement_of(order, replace(recipe, select=None))
            # A file that could not be opened has no place on the others' axes.
            has_holes = found.n_slots >= laid.n_slots
            if found.grids and has_holes and (found.n_slots == n_images or not self._has_picks):
                laid = found
        return whole_grid(laid, recipe), laid.with_holes(blocks)


def stacked(
    model: Model,
    recipe: Recipe,
    queries: Queries,
    k: int,
    is_residual: bool,
    location: urls.Location,
    options: urls.Options,
) -> Iterator[Reconstruction]:
    """The stack appears once the last result has been taken, if there was any.

    Its shape is known only then, so the codes wait in a scratch file, with any pixels needed.
    """
    axes, sizes, path = _Axes(), [], urls.canonical(location)
    errors = with_rms(model)
    with scratch_file(axes) as scratch:
        for batch in queries.batches(batch_rows(model), axes.see):
            codes, residuals = model.analyse(model.vectors(batch.pixels), k)
            with outputs.explained(location, OSError):
                for array in (codes, batch.pixels)[: 1 + is_residual]:
                    np.save(scratch, array)
            sizes.append(len(codes))
            for name, error in zip(batch.names, errors(residuals), strict=True):
                yield Reconstruction(name, None, *error, path)
        if sizes:
            scratch.seek(0)
            blocks = (_next_rows(model, scratch, is_residual) for _ in sizes)
            grid, rows = axes.laid_out(recipe, sum(sizes), queries.holes, blocks)
            stacks.write_stack(location, in_units_of(model, grid), rows, options)


def _next_rows(model: Model, scratch: IO[bytes], is_residual: bool) -> Array:
    return synthesis.stack_rows(model, np.load(scratch), np.load(scratch) if is_residual else None)
