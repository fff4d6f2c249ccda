"""The reconstructions of all a store's images, or their residuals, as one array on its grid."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca import stacks
from streampca.arrays import Array
from streampca.grids import Grid
from streampca.io import urls
from streampca.io.records import Record
from streampca.maintenance.blocks import Block, ModelSource, Part, blocks, lazy_blocks, model_source
from streampca.pca import synthesis
from streampca.pca.encoding import N_NORMS
from streampca.pca.linalg.projection import project
from streampca.pca.model import Model
from streampca.pca.solver.plan import reading_bytes
from streampca.runtime.compute import Compute, Job
from streampca.search.query_stacks import in_units_of
from streampca.sources.reading.queries import Batch
from streampca.stacks.order import SLAB_VALUES
from streampca.store import Snapshot, pixels, vectors
from streampca.store.arrangement import Arrangement, arrange
from streampca.store.codes import has_all_codes, read_codes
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


def write(
    snapshot: Snapshot, compute: Compute, location: urls.Location, k: int | None, is_residual: bool
) -> Stack:
    """The tasks compute the blocks, and this process writes each while they make the next."""
    compute, n_rows = _allowed(snapshot, compute)
    model, arrangement = _model_and_arrangement(snapshot)
    source = compute.once(model_source(snapshot))
    read = functools.partial(_images, source, model.checked_k(k), is_residual)
    jobs = [Job(block, len(block.places)) for block in blocks(snapshot, arrangement, n_rows)]
    rows = compute.map_jobs(_TITLE, functools.partial(_rows, read, len(model.mean)), jobs)
    stacks.write_stack(location, _grid(snapshot, arrangement, model), rows, snapshot.store.options)
    return Stack(urls.canonical(location), snapshot.n_images)


def lazy(snapshot: Snapshot, k: int | None, is_residual: bool) -> Any:
    """A float32 Dask array. Only the blocks that are asked for are computed."""
    model, arrangement = _model_and_arrangement(snapshot)
    k, grid = model.checked_k(k), _grid(snapshot, arrangement, model)
    order = stacks.row_order(grid)
    picture = [grid.shape[place] for place in order[len(arrangement.counts) :]]
    read = functools.partial(_images, model_source(snapshot), k, is_residual)
    what, most = f"{'residual' if is_residual else 'rebuilt'}-{k}", _LAZY_VALUES // len(model.mean)
    array = lazy_blocks(what, snapshot, arrangement, read, picture, np.float32, most)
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


def _model_and_arrangement(snapshot: Snapshot) -> tuple[Model, Arrangement]:
    model = load_model(snapshot)
    if not snapshot.n_images:
        raise snapshot.empty()
    return model, arrange(snapshot)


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


def _rows(read: Callable[[Part], Array], n_values: int, block: Block) -> Array:
    return block.values(read, (n_values,), np.float32).reshape(-1, n_values)


def _images(source: ModelSource, k: int, is_residual: bool, part: Part) -> Array:
    model = source()
    codes = _stored_codes(part, model, k)
    if codes is not None and not is_residual:
        return synthesis.stack_rows(model, codes)
    rows = pixels.take(*part)
    if codes is None:
        mean = model.mean.astype(np.result_type(vectors.form(part.snapshot).dtype, np.float32))
        with np.errstate(over="ignore", invalid="ignore"):  # In squares, which are not used.
            codes = project(model.vectors(rows), mean, model.basis[:k]).codes
    return synthesis.stack_rows(model, codes, rows if is_residual else None)


def _stored_codes(part: Part, model: Model, k: int) -> Array | None:
    """None where they are of an older model, or lie so far apart that pixels are less to read."""
    snapshot, positions = part
    index, start, stop = snapshot.commit.index, int(positions.min()), int(positions.max()) + 1
    if index is None or not has_all_codes(snapshot, model):
        return None
    n_bytes = 4 * (stop - start) * (model.n_components + N_NORMS)
    if n_bytes > 2 * len(positions) * snapshot.recipe.row_bytes:
        return None
    codes = np.concatenate(list(read_codes(snapshot, start, stop)))
    scaled: Array = codes[positions - start, :k] * np.float64(index.scale)
    return scaled
