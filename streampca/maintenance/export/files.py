"""Writing a model, components, codes, images and names in forms that need no streampca."""

import functools
import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streampca import stacks
from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io import outputs, urls
from streampca.io.parquet import require_parquet
from streampca.io.remote import open_storage
from streampca.io.storage import Storage
from streampca.io.tables import TABLE_SUFFIXES, write_csv, writing_codes, writing_table
from streampca.maintenance.blocks import Part, model_source
from streampca.maintenance.export import parts
from streampca.maintenance.export.axes import grids_of, image_texts
from streampca.maintenance.export.parts import TASK_BYTES
from streampca.model_file.npz import WRITE_BYTES, write_model
from streampca.pca.solver.plan import reading_bytes
from streampca.runtime.compute import Compute, Job
from streampca.store import Snapshot, pixels, vectors
from streampca.store.arrangement import Arrangement, arrangement_of
from streampca.store.chunks import ArrayWriter
from streampca.store.levels import levels_of
from streampca.store.long_rows import held_bytes
from streampca.store.models import load_model
from streampca.store.order import order_bytes, source_order
from streampca.store.output_paths import Outputs
from streampca.store.snapshot import Image

_CODE_SUFFIXES = (*TABLE_SUFFIXES, *stacks.SUFFIXES)


class Wanted(NamedTuple):
    """Where each thing is to go, if anywhere."""

    model: urls.Location | None
    components: urls.Location | None
    codes: urls.Location | None
    images: urls.Location | None
    names: urls.Location | None


def export(snapshot: Snapshot, compute: Compute, wanted: Wanted, force: bool) -> None:
    """Codes, images and names come in the sources' order. A refused path stops all writing."""
    _check(snapshot, wanted, force)
    options = snapshot.store.options
    if wanted.model:
        _write_model(snapshot, compute, wanted.model)
    if not any(wanted._replace(model=None)):
        return
    compute.local.allow("Ordering the images", lambda _: order_bytes(snapshot))
    order = source_order(snapshot)
    if wanted.components or wanted.codes:  # A store that has never held an image has no recipe.
        arrangement = arrangement_of(order, snapshot.recipe)
        if wanted.components:
            _write_components(snapshot, arrangement, compute, wanted.components)
        if wanted.codes:
            _write_codes(snapshot, arrangement, compute, wanted.codes)
    if wanted.names:
        with outputs.writing(wanted.names, options) as file:
            write_csv(file, [Image._fields])
            write_csv(file, snapshot.images(order.positions))
    if wanted.images:
        storage = open_storage(os.fspath(wanted.images), options)
        _write_images(snapshot, order.positions, storage, compute)


def _check(snapshot: Snapshot, wanted: Wanted, force: bool) -> None:
    allowed = Outputs(snapshot, force=force)
    if wanted.model:
        allowed.check_file(wanted.model, ".npz")
    if wanted.components:
        allowed.check_file(wanted.components, *stacks.SUFFIXES)
    if wanted.codes:
        allowed.check_file(wanted.codes, *_CODE_SUFFIXES)
        if outputs.suffix_of(wanted.codes, *_CODE_SUFFIXES) == ".parquet":
            require_parquet()
    if wanted.names:
        allowed.check_file(wanted.names, ".csv", titles=Image._fields)
    if wanted.images:
        allowed.folder(wanted.images)
        storage = open_storage(os.fspath(wanted.images), snapshot.store.options)
        if storage.names(""):
            raise InputError(f"{storage.url} is not empty. Export the images to a new path.")
    # A Zarr is a folder. It is replaced whole, and the images need one that holds nothing else.
    paths = [urls.canonical(location) for location in wanted if location]
    for outer, inner in itertools.permutations(paths, 2):
        if f"{inner}/".startswith(f"{outer}/"):
            raise InputError(f"{outer} is given for two outputs. Give each its own path.")


def _write_model(snapshot: Snapshot, compute: Compute, location: urls.Location) -> None:
    model, n_bytes = load_model(snapshot), _model_bytes(snapshot) + WRITE_BYTES
    compute.local.allow("Exporting the model", lambda _: n_bytes)
    levels = compute.call(functools.partial(levels_of, snapshot))
    with outputs.writing(location, snapshot.store.options) as file:
        write_model(file, model, snapshot.recipe, levels)


def _model_bytes(snapshot: Snapshot) -> int:
    stored = snapshot.commit.model
    return 2 * held_bytes(snapshot.store, stored and stored.basis)


def _write_components(
    snapshot: Snapshot, arrangement: Arrangement, compute: Compute, location: urls.Location
) -> None:
    model = load_model(snapshot)
    block_bytes = 2 * max(TASK_BYTES, 8 * len(model.mean))
    n_bytes = _model_bytes(snapshot) + order_bytes(snapshot) + block_bytes + stacks.WRITING_BYTES
    compute.local.allow("Exporting the components", lambda _: n_bytes)
    grid = grids_of(snapshot, arrangement, model.n_components).components
    blocks = (parts.components_of(model, run) for run in parts.component_runs(model))
    stacks.write_stack(location, grid, blocks, snapshot.store.options, model.basis.dtype.name)


def _write_codes(
    snapshot: Snapshot, arrangement: Arrangement, compute: Compute, location: urls.Location
) -> None:
    """A table has a line for each image. An array has the sources' own axes."""
    k, options = load_model(snapshot).n_components, snapshot.store.options
    suffix, positions = outputs.suffix_of(location, *_CODE_SUFFIXES), arrangement.positions
    if suffix in TABLE_SUFFIXES:
        blocks, cells = _stored_codes(snapshot, positions, compute), snapshot.images(positions)
        with writing_table(location, options, Image._fields, k) as add_rows:
            for codes in blocks:
                add_rows(list(itertools.islice(cells, len(codes))), codes)
    elif suffix == ".npy":  # It needs no coordinates, and so no library to join them.
        blocks = arrangement.with_holes(_stored_codes(snapshot, positions, compute))
        with writing_codes(location, options, (), k, arrangement.counts[1:]) as add:
            for codes in blocks:
                add((), codes)
    else:
        if not len(positions):
            raise snapshot.empty()
        blocks = _stored_codes(snapshot, positions, compute, stacks.WRITING_BYTES)
        grid, rows = grids_of(snapshot, arrangement, k).codes, arrangement.with_holes(blocks)
        texts = image_texts(snapshot, arrangement, grid)
        stacks.write_stack(location, grid, rows, options, "float64", texts)


def _stored_codes(
    snapshot: Snapshot, positions: Array, compute: Compute, writing_bytes: int = 0
) -> Iterator[Array]:
    """Blocks of those images' codes in the present model."""
    model, form = load_model(snapshot), vectors.form(snapshot)
    task_bytes = reading_bytes(snapshot.store.storage.batch_bytes, form.row_bytes) + 3 * TASK_BYTES
    own_bytes = _model_bytes(snapshot) + order_bytes(snapshot) + writing_bytes
    compute, _ = compute.allow("Exporting the codes", lambda n: own_bytes + n * task_bytes)
    runs = np.array_split(positions, 1 + len(positions) // parts.most_codes(snapshot, model))
    jobs = [Job(Part.of(snapshot, run), len(run)) for run in runs if len(run)]
    source = compute.once(model_source(snapshot))
    return compute.map_jobs("Projecting", functools.partial(parts.codes_of, source), jobs)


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
