"""Taking a model, codes or images out of a store, in forms that need no streampca."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io import outputs, urls
from streampca.io.remote import open_storage
from streampca.io.storage import Storage
from streampca.io.tables import write_csv, writing_codes
from streampca.model_file.npz import WRITE_BYTES, write_model
from streampca.pca.model import Model
from streampca.pca.solver.plan import reading_bytes
from streampca.runtime.compute import Compute, Job
from streampca.store import Snapshot, pixels, vectors
from streampca.store.arrangement import Arrangement, arrange
from streampca.store.chunks import ArrayWriter
from streampca.store.levels import levels_of
from streampca.store.long_rows import held_bytes
from streampca.store.models import load_model
from streampca.store.order import order_bytes, source_order
from streampca.store.output_paths import Outputs
from streampca.store.snapshot import Image

_TASK_BYTES = 32 << 20


def export(
    snapshot: Snapshot,
    compute: Compute,
    model: urls.Location | None,
    codes: urls.Location | None,
    images: urls.Location | None,
    names: urls.Location | None,
    force: bool,
) -> None:
    """Codes, images and names come in the sources' order. A refused path stops all writing."""
    options, allowed = snapshot.store.options, Outputs(snapshot, force=force)
    if model:
        allowed.check_file(model, ".npz")
    if codes:
        allowed.check_file(codes, ".npy", ".csv")
    if names:
        allowed.check_file(names, ".csv", is_for_names=True)
    if images:
        allowed.folder(images)
        storage = open_storage(os.fspath(images), options)
        if storage.names(""):
            raise InputError(f"{storage.url} is not empty. Export the images to a new path.")
    if model:
        _write_model(snapshot, compute, model)
    if not (codes or names or images):
        return
    compute.local.allow("Ordering the images", lambda _: order_bytes(snapshot))
    arrangement = arrange(snapshot)
    if codes:
        _write_codes(snapshot, arrangement, compute, codes)
    if names:
        with outputs.writing(names, options) as file:
            write_csv(file, [("name", "label")])
            write_csv(file, snapshot.images(arrangement.positions))
    if images:
        _write_images(snapshot, arrangement.positions, storage, compute)


def _write_model(snapshot: Snapshot, compute: Compute, location: urls.Location) -> None:
    model, n_bytes = load_model(snapshot), _model_bytes(snapshot) + WRITE_BYTES
    compute.local.allow("Exporting the model", lambda _: n_bytes)
    levels = compute.call(functools.partial(levels_of, snapshot))
    with outputs.writing(location, snapshot.store.options) as file:
        write_model(file, model, snapshot.recipe, levels)


def _model_bytes(snapshot: Snapshot) -> int:
    stored = snapshot.commit.model
    return 2 * held_bytes(snapshot.store, stored and stored.basis)


def _write_codes(
    snapshot: Snapshot, arrangement: Arrangement, compute: Compute, location: urls.Location
) -> None:
    """A table has a line for each image. An array has the sources' own axes."""
    k, options = load_model(snapshot).n_components, snapshot.store.options
    blocks = stored_codes(snapshot, arrangement.positions, compute)
    cells: Iterator[Image] = iter(())
    if outputs.suffix_of(location, ".npy", ".csv") == ".csv":
        cells = snapshot.images(arrangement.positions)
    else:
        blocks = arrangement.with_holes(blocks)
    with writing_codes(location, options, ("name", "label"), k, arrangement.counts[1:]) as add:
        for codes in blocks:
            add(list(itertools.islice(cells, len(codes))), codes)


def stored_codes(snapshot: Snapshot, positions: Array, compute: Compute) -> Iterator[Array]:
    """Blocks of those images' codes in the present model, computed as `project` computes them."""
    model, form = load_model(snapshot), vectors.form(snapshot)
    task_bytes = reading_bytes(snapshot.store.storage.batch_bytes, form.row_bytes) + 3 * _TASK_BYTES
    own_bytes = _model_bytes(snapshot) + order_bytes(snapshot)
    compute, _ = compute.allow("Exporting the codes", lambda n: own_bytes + n * task_bytes)
    parts = _parts(snapshot, positions, _TASK_BYTES // max(form.row_bytes, 32 * model.n_components))
    model_only = Snapshot(snapshot.store, replace(snapshot.commit, segments=()))  # Small to send.
    source = compute.once(functools.partial(load_model, model_only))
    jobs = [Job(part, len(part.positions)) for part in parts]
    return compute.map_jobs("Projecting", functools.partial(_project, source), jobs)


class _Part(NamedTuple):
    """Some images in any order, and just enough of the snapshot to read them."""

    snapshot: Snapshot
    positions: Array


def _parts(snapshot: Snapshot, positions: Array, most_images: int) -> list[_Part]:
    runs = np.array_split(positions, 1 + len(positions) // max(1, most_images))
    return [_Part(snapshot.cut(run.min(), run.max() + 1), run) for run in runs if len(run)]


def _project(model: Callable[[], Model], part: _Part) -> Array:
    return model().analyse(vectors.take(*part))[0]


def _write_images(snapshot: Snapshot, positions: Array, storage: Storage, compute: Compute) -> None:
    """One plain Zarr array, (N, *shape). It opens only once it is whole."""
    recipe = snapshot.recipe
    writer = ArrayWriter(storage, None, recipe.shape, recipe.dtype, expected_rows=len(positions))
    try:
        with compute.progress("Copying", len(positions)) as advance:
            for rows in pixels.batches(snapshot, positions):
                writer.append(rows)
                advance(len(rows))
        writer.close()
    except BaseException:
        writer.discard()
        raise


def lazy_images(snapshot: Snapshot) -> Any:
    """The images that are not removed, as one Dask array."""
    import dask.array
    from dask.base import tokenize

    recipe, positions = snapshot.recipe, source_order(snapshot).positions
    if not len(positions):
        return dask.array.empty((0, *recipe.shape), dtype=recipe.dtype)
    parts = _parts(snapshot, positions, 2 * _TASK_BYTES // recipe.row_bytes)
    name = "images-" + tokenize(snapshot.store.name, snapshot.commit.id)
    corner = (0,) * len(recipe.shape)
    graph = {
        (name, n, *corner): (functools.partial(_images, part),) for n, part in enumerate(parts)
    }
    chunks = (tuple(len(part.positions) for part in parts), *((side,) for side in recipe.shape))
    return dask.array.Array(graph, name, chunks, dtype=recipe.dtype)


def _images(part: _Part) -> Array:
    return pixels.take(*part).reshape(-1, *part.snapshot.recipe.shape)
