"""A store's images, codes and components as Dask arrays, which any scheduler can compute."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.maintenance.blocks import ModelSource, lazy_array, lazy_blocks, model_source
from streampca.maintenance.export import parts
from streampca.pca.model import Model
from streampca.store import Snapshot
from streampca.store.arrangement import Arrangement
from streampca.store.order import source_order


def lazy_images(snapshot: Snapshot) -> Any:
    """The images that are not removed, (N, *shape)."""
    return arranged_images(snapshot, _in_a_row(snapshot), snapshot.recipe.shape)


def lazy_embeddings(snapshot: Snapshot) -> Any:
    """Their embeddings, (N, d)."""
    if not snapshot.recipe.embedding:
        raise snapshot.not_embedded()
    return arranged_embeddings(snapshot, _in_a_row(snapshot))


def _in_a_row(snapshot: Snapshot) -> Arrangement:
    positions = source_order(snapshot).positions
    slots = np.arange(len(positions))
    return Arrangement(positions, slots, (), slots, slots, ())


def arranged_embeddings(snapshot: Snapshot, arrangement: Arrangement) -> Any:
    """(*counts, d)."""
    form, read = snapshot.recipe.raw_form, parts.embeddings_of
    most = parts.TASK_BYTES // form.row_bytes
    return lazy_blocks("embeddings", snapshot, arrangement, read, form.shape, form.dtype, most)


def arranged_images(snapshot: Snapshot, arrangement: Arrangement, shape: Sequence[int]) -> Any:
    """(*counts, *shape). A hole is NaN, so integers with holes come as floats."""
    dtype = np.dtype(snapshot.recipe.dtype)
    if len(arrangement.slots) < arrangement.n_slots:
        dtype = np.promote_types(dtype, np.float32)
    most = 2 * parts.TASK_BYTES // (snapshot.recipe.n_values * dtype.itemsize)
    return lazy_blocks("images", snapshot, arrangement, parts.images_of, shape, dtype, most)


def arranged_codes(snapshot: Snapshot, arrangement: Arrangement, model: Model) -> Any:
    """(*counts, k)."""
    read = partial(parts.codes_of, model_source(snapshot))
    shape, most = (model.n_components,), parts.most_codes(snapshot, model)
    return lazy_blocks("codes", snapshot, arrangement, read, shape, np.float64, most)


def lazy_components(snapshot: Snapshot, model: Model, shape: Sequence[int]) -> Any:
    """(k, *shape), with NaN at the masked pixels."""
    source, runs = model_source(snapshot), parts.component_runs(model)
    tasks = [partial(_components, source, run, shape) for run in runs]
    whole, chunk = (model.n_components, *shape), (parts.most_components(model), *shape)
    return lazy_array("components", snapshot, tasks, whole, chunk, model.basis.dtype)


def lazy_mean(snapshot: Snapshot, shape: Sequence[int]) -> Any:
    """The mean as an image."""
    task = partial(_mean, model_source(snapshot), shape)
    return lazy_array("mean", snapshot, [task], tuple(shape), tuple(shape), np.float64)


def _components(model: ModelSource, run: range, shape: Sequence[int]) -> Array:
    return parts.components_of(model(), run).reshape(len(run), *shape)


def _mean(model: ModelSource, shape: Sequence[int]) -> Array:
    return model().mean_image.reshape(shape)
