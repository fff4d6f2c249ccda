"""The reconstructions of all a store's images, or their residuals, as one array on its grid."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streampca import stacks
from streampca.arrays import Array
from streampca.grids import Grid
from streampca.io import urls
from streampca.io.records import Record
from streampca.pca import synthesis
from streampca.pca.encoding import N_NORMS
from streampca.pca.linalg.projection import project
from streampca.pca.model import Model
from streampca.pca.solver.plan import reading_bytes
from streampca.runtime.compute import Compute, Job
from streampca.search.query_stacks import in_units_of
from streampca.sources.reading.queries import Batch
from streampca.stacks.order import SLAB_VALUES, slabs
from streampca.store import Snapshot, pixels, vectors
from streampca.store.arrangement import Arrangement, arrange
from streampca.store.codes import read_codes
from streampca.store.long_rows import held_bytes
from streampca.store.models import load_model
from streampca.store.order import order_bytes, source_order
from streampca.store.whole_grid import whole_grid

_TITLE = "Reconstructing"
_LAZY_VALUES = 8 * SLAB_VALUES  # Dask's own cost for a task wants larger ones.


@dataclass(frozen=True)
class Stack(Record):
    """A stack that was written."""

    path: str
    n_images: int


class _Block(NamedTuple):
    """Slots that follow each other, and just enough of the snapshot to fill them."""

    snapshot: Snapshot
    positions: Array
    places: Array  # Of those images in the block. The rest are holes.
    counts: tuple[int, ...]
    k: int
    is_residual: bool
    has_codes: bool  # Whether the store's index is in the model's own components.


def write(
    snapshot: Snapshot, compute: Compute, location: urls.Location, k: int | None, is_residual: bool
) -> Stack:
    """The tasks compute the blocks, and this process writes each while they make the next."""
    compute, n_rows = _allowed(snapshot, compute)
    model, arrangement = load_model(snapshot), arrange(snapshot)
    blocks = _blocks(snapshot, arrangement, model.checked_k(k), is_residual, n_rows)
    task = functools.partial(_rows_with, compute.once(_loader(snapshot)))
    rows = compute.map_jobs(_TITLE, task, [Job(block, len(block.places)) for block in blocks])
    stacks.write_stack(location, _grid(snapshot, arrangement, model), rows, snapshot.store.options)
    return Stack(urls.canonical(location), snapshot.n_images)


def lazy(snapshot: Snapshot, k: int | None, is_residual: bool) -> Any:
    """A float32 Dask array. Only the blocks that are asked for are computed."""
    import dask.array
    from dask.base import tokenize

    model, arrangement = load_model(snapshot), arrange(snapshot)
    k, grid = model.checked_k(k), _grid(snapshot, arrangement, model)
    order, counts = stacks.row_order(grid), arrangement.counts
    picture = tuple(grid.shape[place] for place in order[len(counts) :])
    n_rows = max(1, _LAZY_VALUES // len(model.mean))
    blocks = list(_blocks(snapshot, arrangement, k, is_residual, n_rows))
    chunks = dask.array.core.normalize_chunks(blocks[0].counts + picture, counts + picture)
    name = "reconstruct-" + tokenize(snapshot.store.name, snapshot.commit.id, k, is_residual)
    graph: dict[Any, Any] = {f"model-{name}": (_loader(snapshot),)}
    for corner, block in zip(np.ndindex(*map(len, chunks)), blocks, strict=True):
        graph[name, *corner] = (functools.partial(_shaped, block, picture), f"model-{name}")
    array = dask.array.Array(graph, name, chunks, dtype=np.float32)
    return array.transpose(np.argsort(order).tolist())


def stored_batches(snapshot: Snapshot, max_rows: int) -> Iterator[Batch]:
    """The store's images as if they were queries, in the sources' order."""
    positions = source_order(snapshot).positions
    images = snapshot.images(positions)
    for start in range(0, len(positions), max_rows):
        names, labels = zip(*itertools.islice(images, max_rows), strict=True)
        rows = pixels.take(snapshot, positions[start : start + max_rows])
        yield Batch(list(names), list(labels), rows)


def _grid(snapshot: Snapshot, arrangement: Arrangement, model: Model) -> Grid:
    return in_units_of(model, whole_grid(arrangement, snapshot.recipe))


def _loader(snapshot: Snapshot) -> Callable[[], Model]:
    model_only = Snapshot(snapshot.store, replace(snapshot.commit, segments=()))  # Small to send.
    return functools.partial(load_model, model_only)


def _allowed(snapshot: Snapshot, compute: Compute) -> tuple[Compute, int]:
    """As many tasks at once as fit the budget, and the images for each."""
    store, recipe, stored = snapshot.store, snapshot.recipe, snapshot.commit.model
    basis_bytes = held_bytes(store, stored and stored.basis)
    own_bytes = 2 * basis_bytes + 32 * recipe.n_values + order_bytes(snapshot)
    own_bytes += stacks.WRITING_BYTES
    # Two results that wait to be written, the pixels, and their vectors with a temporary.
    row_bytes = 8 * recipe.n_values + recipe.row_bytes + 2 * _work_bytes(snapshot) * recipe.n_values
    read_bytes = reading_bytes(store.storage.batch_bytes, recipe.row_bytes)
    n_rows = max(1, SLAB_VALUES // recipe.n_values)

    def need(n_tasks: int) -> int:
        return own_bytes + max(n_tasks, 1) * n_rows * row_bytes + n_tasks * read_bytes

    compute, room_bytes = compute.allow(_TITLE, need)
    if stored and n_rows < (k := stored.basis.shape[0]):  # Each task reads all the components.
        spare_bytes = (room_bytes - need(compute.workers)) // 2
        n_rows = min(k, n_rows + max(0, spare_bytes // (compute.workers * row_bytes)))
        compute = compute.allow(_TITLE, need).compute
    return compute, n_rows


def _work_bytes(snapshot: Snapshot) -> int:
    return np.result_type(snapshot.recipe.dtype, np.float32).itemsize


def _blocks(
    snapshot: Snapshot, arrangement: Arrangement, k: int, is_residual: bool, n_rows: int
) -> Iterator[_Block]:
    if not snapshot.n_images:
        raise snapshot.empty()
    model, index, start = snapshot.commit.model, snapshot.commit.index, 0
    has_codes = bool(model and index and model.version == index.version)
    for box in slabs(arrangement.counts, n_rows):
        counts = tuple(run.stop - run.start for run in box)
        own = slice(*np.searchsorted(arrangement.slots, [start, start + math.prod(counts)]))
        positions, places = arrangement.positions[own], arrangement.slots[own] - start
        span = (positions.min(), positions.max() + 1) if len(positions) else (0, 0)
        yield _Block(snapshot.cut(*span), positions, places, counts, k, is_residual, has_codes)
        start += math.prod(counts)


def _rows_with(model: Callable[[], Model], block: _Block) -> Array:
    return _rows(block, model())


def _shaped(block: _Block, picture: tuple[int, ...], model: Model) -> Array:
    return _rows(block, model).reshape(block.counts + picture)


def _rows(block: _Block, model: Model) -> Array:
    """A float32 row for each slot."""
    if len(block.places) == math.prod(block.counts):
        return _images(block, model)
    rows = np.full((math.prod(block.counts), len(model.mean)), np.nan, np.float32)
    if len(block.places):
        rows[block.places] = _images(block, model)
    return rows


def _images(block: _Block, model: Model) -> Array:
    codes = _stored_codes(block, model)
    if codes is not None and not block.is_residual:
        return synthesis.stack_rows(model, codes)
    rows = pixels.take(block.snapshot, block.positions)
    if codes is None:
        mean = model.mean.astype(np.result_type(vectors.form(block.snapshot).dtype, np.float32))
        with np.errstate(over="ignore", invalid="ignore"):  # In squares, which are not used.
            codes = project(model.vectors(rows), mean, model.basis[: block.k]).codes
    return synthesis.stack_rows(model, codes, rows if block.is_residual else None)


def _stored_codes(block: _Block, model: Model) -> Array | None:
    """None where they are of an older model, or lie so far apart that pixels are less to read."""
    snapshot, index = block.snapshot, block.snapshot.commit.index
    start, stop = int(block.positions.min()), int(block.positions.max()) + 1
    if not (index and block.has_codes and all(segment.codes for segment in snapshot.segments)):
        return None
    n_bytes = 4 * (stop - start) * (model.n_components + N_NORMS)
    if n_bytes > 2 * len(block.positions) * snapshot.recipe.row_bytes:
        return None
    codes = np.concatenate(list(read_codes(snapshot, start, stop)))
    scaled: Array = codes[block.positions - start, : block.k] * np.float64(index.scale)
    return scaled
