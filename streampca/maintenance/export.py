"""Taking a model, codes or images out of a store, in forms that need no streampca."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from zipfile import ZipFile

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io import outputs, urls
from streampca.io.remote import open_storage
from streampca.io.storage import Storage
from streampca.io.tables import write_csv, writing_codes
from streampca.pca.datasets import Dataset, split
from streampca.pca.model import Model
from streampca.pca.solver.plan import reading_bytes
from streampca.runtime.compute import Compute, Job
from streampca.store import Snapshot, pixels, vectors
from streampca.store.chunks import ArrayWriter
from streampca.store.datasets import StoredRange
from streampca.store.long_rows import held_bytes
from streampca.store.models import load_model
from streampca.store.output_paths import Outputs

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
    """Codes, images and names are all in one order. No file is written if any path is refused."""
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
    if codes:
        _write_codes(snapshot, compute, codes)
    if names:
        with outputs.writing(names, options) as file:
            write_csv(file, [("name", "label")])
            write_csv(file, (image for _, image in snapshot.images()))
    if images:
        _write_images(snapshot, storage, compute)


def _write_model(snapshot: Snapshot, compute: Compute, location: urls.Location) -> None:
    """A .npz, which is a zip of .npy files. The components are written a few at a time."""
    model, n_bytes = load_model(snapshot), _model_bytes(snapshot) + 2 * _TASK_BYTES
    compute.local.allow("Exporting the model", lambda _: n_bytes)
    basis, step = model.basis, max(1, 2 * _TASK_BYTES // model.mean.nbytes)
    with outputs.writing(location, snapshot.store.options) as file, ZipFile(file, "w") as members:
        names = ["mean", "explained_variance", "total_variance", "n_images", "shape"]
        for name in names if model.fill is None else [*names, "fill"]:
            with members.open(f"{name}.npy", "w") as member:
                np.save(member, getattr(model, name))
        with members.open("components.npy", "w", force_zip64=True) as member:
            header = {"descr": basis.dtype.str, "fortran_order": False, "shape": basis.shape}
            np.lib.format.write_array_header_1_0(member, header)
            for first in range(0, len(basis), step):
                member.write(np.ascontiguousarray(basis[first : first + step]).data)


def _model_bytes(snapshot: Snapshot) -> int:
    stored = snapshot.commit.model
    return 2 * held_bytes(snapshot.store, stored and stored.basis)


def _write_codes(snapshot: Snapshot, compute: Compute, location: urls.Location) -> None:
    k, options = load_model(snapshot).n_components, snapshot.store.options
    is_table = outputs.suffix_of(location, ".npy", ".csv") == ".csv"
    cells = (image for _, image in snapshot.images()) if is_table else iter(())
    blocks = stored_codes(snapshot, compute)
    with writing_codes(location, options, ("name", "label"), k) as add:
        for codes in blocks:
            add(list(itertools.islice(cells, len(codes))), codes)


def stored_codes(snapshot: Snapshot, compute: Compute) -> Iterator[Array]:
    """Blocks of every image's code in the present model, computed as `project` computes it."""
    model, form = load_model(snapshot), vectors.form(snapshot)
    data = StoredRange(snapshot, 0, snapshot.commit.n_rows)
    task_bytes = reading_bytes(data.read_bytes, form.row_bytes) + 3 * _TASK_BYTES
    model_bytes = _model_bytes(snapshot)
    compute, _ = compute.allow("Exporting the codes", lambda n: model_bytes + n * task_bytes)
    row_bytes = max(form.row_bytes, 32 * model.n_components)
    parts = split(data, 1 + data.n_images * row_bytes // _TASK_BYTES)
    model_only = Snapshot(snapshot.store, replace(snapshot.commit, segments=()))  # Small to send.
    source = compute.once(functools.partial(load_model, model_only))
    jobs = [Job(part, part.n_images) for part in parts]
    return compute.map_jobs("Projecting", functools.partial(_project, source), jobs)


def _project(model: Callable[[], Model], data: Dataset) -> Array:
    return model().analyse(np.concatenate([rows for _, rows in data.stream()]))[0]


def _write_images(snapshot: Snapshot, storage: Storage, compute: Compute) -> None:
    """One plain Zarr array, (N, *shape). It opens only once it is whole."""
    recipe, data = snapshot.recipe, StoredRange(snapshot, 0, snapshot.commit.n_rows)
    writer = ArrayWriter(storage, None, recipe.shape, recipe.dtype, expected_rows=data.n_images)
    try:
        with compute.progress("Copying", data.n_images) as advance:
            for _, rows in pixels.live_stream(snapshot, 0, snapshot.commit.n_rows):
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

    recipe, data = snapshot.recipe, StoredRange(snapshot, 0, snapshot.commit.n_rows)
    if not data.n_images:
        return dask.array.empty((0, *recipe.shape), dtype=recipe.dtype)
    parts = split(data, 1 + data.n_images * recipe.row_bytes // (2 * _TASK_BYTES))
    name = "images-" + tokenize(snapshot.store.name, snapshot.commit.id)
    corner = (0,) * len(recipe.shape)
    graph = {
        (name, n, *corner): (functools.partial(_images, part),) for n, part in enumerate(parts)
    }
    chunks = (tuple(part.n_images for part in parts), *((side,) for side in recipe.shape))
    return dask.array.Array(graph, name, chunks, dtype=recipe.dtype)


def _images(part: StoredRange) -> Array:
    blocks = [rows for _, rows in pixels.live_stream(part.snapshot, part.start, part.stop)]
    return np.concatenate(blocks).reshape(-1, *part.snapshot.recipe.shape)
