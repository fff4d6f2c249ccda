"""A store's images, codes and components as Dask arrays, which any scheduler can compute."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.maintenance.export import parts
from streampca.maintenance.export.parts import ModelSource, Part
from streampca.pca.model import Model
from streampca.stacks.order import slab_shape
from streampca.store import Snapshot
from streampca.store.arrangement import Arrangement
from streampca.store.order import source_order


def lazy_images(snapshot: Snapshot) -> Any:
    """The images that are not removed, (N, *shape)."""
    positions = source_order(snapshot).positions
    slots = np.arange(len(positions))
    plain = Arrangement(positions, slots, (), slots, slots, ())
    return arranged_images(snapshot, plain, snapshot.recipe.shape)


def arranged_images(snapshot: Snapshot, arrangement: Arrangement, shape: Sequence[int]) -> Any:
    """(*counts, *shape). A hole is NaN, so integers with holes come as floats."""
    dtype = np.dtype(snapshot.recipe.dtype)
    if len(arrangement.slots) < arrangement.n_slots:
        dtype = np.promote_types(dtype, np.float32)
    most = 2 * parts.TASK_BYTES // (snapshot.recipe.n_values * dtype.itemsize)
    return _arranged("images", snapshot, arrangement, parts.images_of, shape, dtype, most)


def arranged_codes(snapshot: Snapshot, arrangement: Arrangement, model: Model) -> Any:
    """(*counts, k)."""
    read = partial(parts.codes_of, parts.model_source(snapshot))
    shape, most = (model.n_components,), parts.most_codes(snapshot, model)
    return _arranged("codes", snapshot, arrangement, read, shape, np.dtype(np.float64), most)


def lazy_components(snapshot: Snapshot, model: Model, shape: Sequence[int]) -> Any:
    """(k, *shape), with NaN at the masked pixels."""
    source, runs = parts.model_source(snapshot), parts.component_runs(model)
    tasks = [partial(_components, source, run, shape) for run in runs]
    return _array("components", snapshot, tasks, [list(map(len, runs))], shape, model.basis.dtype)


def lazy_mean(snapshot: Snapshot, shape: Sequence[int]) -> Any:
    """The mean as an image."""
    task = partial(_mean, parts.model_source(snapshot), shape)
    return _array("mean", snapshot, [task], [], shape, np.dtype(np.float64))


def _components(model: ModelSource, run: range, shape: Sequence[int]) -> Array:
    return parts.components_of(model(), run).reshape(len(run), *shape)


def _mean(model: ModelSource, shape: Sequence[int]) -> Array:
    return model().mean_image.reshape(shape)


def _arranged(
    what: str,
    snapshot: Snapshot,
    arrangement: Arrangement,
    read: Callable[[Part], Array],
    shape: Sequence[int],
    dtype: np.dtype[Any],
    most_images: int,
) -> Any:
    """A row for each slot. Each chunk is a run of at most `most_images` slots."""
    counts = arrangement.counts
    chunks = [
        [min(step, side - start) for start in range(0, side, step)] or [0]
        for side, step in zip(counts, slab_shape(counts, max(1, most_images)), strict=True)
    ]
    tasks, first = [], 0
    for sides in itertools.product(*chunks):
        own = slice(*np.searchsorted(arrangement.slots, [first, first + math.prod(sides)]))
        positions, places = arrangement.positions[own], arrangement.slots[own] - first
        rows = partial(read, Part.of(snapshot, positions)) if len(positions) else None
        tasks.append(partial(_chunk, rows, places, sides, shape, dtype))
        first += math.prod(sides)
    return _array(what, snapshot, tasks, chunks, shape, dtype)


def _chunk(
    rows: Callable[[], Array] | None,
    places: Array,
    sides: Sequence[int],
    shape: Sequence[int],
    dtype: np.dtype[Any],
) -> Array:
    if rows and len(places) == math.prod(sides):
        return rows().astype(dtype, copy=False).reshape(*sides, *shape)
    out = np.full((math.prod(sides), math.prod(shape)), np.nan if dtype.kind == "f" else 0, dtype)
    if rows:
        out[places] = rows()
    return out.reshape(*sides, *shape)


def _array(
    what: str,
    snapshot: Snapshot,
    tasks: Sequence[Callable[[], Array]],
    leading: Sequence[Sequence[int]],
    shape: Sequence[int],
    dtype: np.dtype[Any],
) -> Any:
    """The `tasks` give the chunks in row-major order. Only the `leading` axes are cut."""
    import dask.array
    from dask.base import tokenize

    chunks = (*map(tuple, leading), *((side,) for side in shape))
    name = f"{what}-" + tokenize(snapshot.store.name, snapshot.commit.id, chunks, dtype)
    places = np.ndindex(*map(len, chunks))
    graph = {(name, *place): (task,) for place, task in zip(places, tasks, strict=True)}
    return dask.array.Array(graph, name, chunks, dtype=dtype)
