"""Queries through a model: their codes, and their reconstructions."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from streampca.arrays import Array
from streampca.io import urls
from streampca.io.records import Record
from streampca.pca.model import Model
from streampca.recipe import Recipe
from streampca.search.rms import rms
from streampca.sources import Queries
from streampca.sources.reading.queries import Batch

if TYPE_CHECKING:
    from streampca.store.output_paths import Folder

_BATCH_BYTES = 16 << 20


@dataclass(frozen=True, eq=False)
class Projection(Record):
    query: str
    code: Array  # (k,)
    residual: float  # The sum of squared differences between the image and its reconstruction.
    rms: float  # The same as the difference of one value.


@dataclass(frozen=True, eq=False)
class Reconstruction(Record):
    query: str
    pixels: Array | None  # In the images' shape, float64 and not clipped. None once in a file.
    residual: float
    rms: float
    path: str | None = None

    python_only = ("pixels",)


def with_rms(model: Model) -> Callable[[Array], Iterator[tuple[float, float]]]:
    """A function from residuals to each of them with its RMS."""
    n_values = len(model.mean) - model.transform.n_masked
    return lambda residuals: ((one, rms(one, n_values)) for one in residuals.tolist())


def project(model: Model, queries: Queries, *, whiten: bool = False) -> Iterator[Projection]:
    errors = with_rms(model)
    for batch in queries.batches(max(1, min(4096, _BATCH_BYTES // len(model.mean)))):
        codes, residuals = model.analyse(model.vectors(batch.raw))
        codes = model.whitened(codes) if whiten else codes
        for name, code, error in zip(batch.names, codes, errors(residuals), strict=True):
            yield Projection(name, code, *error)


def saved(
    results: Iterator[Projection],
    holes: Sequence[int],
    k: int,
    location: urls.Location,
    options: urls.Options,
) -> Iterator[Projection]:
    """The same results, each written to a file of codes as it passes.

    The rows of a .npy file have no names. So that they line up with the queries, each of the
    `holes`, which are learnt as the queries are read, gets a row of NaN.
    """
    from streampca.io.tables import writing_codes

    holes = holes if urls.canonical(location).lower().endswith(".npy") else ()
    with writing_codes(location, options, ("query", "residual"), k) as add:
        n_filled = 0
        for place, result in enumerate(results):
            if n_new := bisect_right(holes, place) - n_filled:
                add([], np.full((n_new, k), np.nan))
                n_filled += n_new
            add([(result.query, result.residual)], result.code[None])
            yield result
        if n_left := len(holes) - n_filled:
            add([], np.full((n_left, k), np.nan))


def batch_rows(model: Model) -> int:
    return max(1, _BATCH_BYTES // (8 * len(model.mean)))


def reconstruct(
    model: Model,
    recipe: Recipe,
    batches: Callable[[int], Iterable[Batch]],
    k: int,
    is_residual: bool,
    folder: "Folder | None",
) -> Iterator[Reconstruction]:
    """From the first `k` components. With a `folder`, each goes to a new file there."""
    form = model.transform.image_form(recipe)
    form = replace(form, dtype="float32") if is_residual else form  # Residuals have signs.
    errors = with_rms(model)
    for batch in batches(batch_rows(model)):
        codes, residuals = model.analyse(model.vectors(batch.pixels), k)
        images = model.synthesise(codes)
        if is_residual:
            own = model.transform.in_image_units(batch.pixels)
            np.subtract(own.reshape(images.shape), images, out=images)
        for name, image, error in zip(batch.names, images, errors(residuals), strict=True):
            if folder is None:
                yield Reconstruction(name, image, *error)
            else:
                from streampca.search.image_files import write_image

                yield Reconstruction(name, None, *error, write_image(image, form, folder, name))
