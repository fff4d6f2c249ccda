"""A model that reads its own queries."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.io import urls
from streampca.networks import NetworkChoice
from streampca.pca.model import Model
from streampca.recipe import Recipe
from streampca.runtime.compute import Compute
from streampca.sources import Checks, Queries
from streampca.sources.reading.queries import OnSkip, given_embeddings
from streampca.sources.units import Levels

_BATCH_BYTES = 16 << 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StandaloneModel(Model):
    """It takes files, folders, globs, URLs and arrays, and reads them as its store did."""

    recipe: Recipe
    levels: Levels | None  # The values of the store's images. A query in other units is refused.
    network: NetworkChoice
    memory_bytes: int | None = None
    storage_options: urls.Options = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"storage_options": None}  # They may hold secrets.

    def queries(self, images: Any, on_skip: OnSkip = None) -> Queries:
        """The images as rows of pixels. Without `on_skip`, an unreadable one raises."""
        return self._queries(images, self.recipe, on_skip)

    def _queries(self, images: Any, recipe: Recipe, on_skip: OnSkip = None) -> Queries:
        held_bytes = self.components.nbytes + 2 * _BATCH_BYTES
        local, embed = Compute(self.memory_bytes), None
        if ready := given_embeddings(images, recipe):
            return ready
        if recipe.embedding:
            embed = self.network.embedder(recipe.embedding, "The model's store", local)
            local.allow("Embedding", lambda _: held_bytes)
        admit = partial(local.allow_picture, other_bytes=held_bytes)
        checks = Checks(admit, lambda: self.levels)
        return Queries(images, recipe, self.storage_options, on_skip, checks, embed)

    def project(self, images: Any, *, whiten: bool = False) -> Array:
        """(n, k) codes, or the (k,) code of an array that is one image in the model's shape."""
        recipe, is_single = self.recipe, False
        if (array := _as_array(images)) is not None:
            images, forms = array, (self.shape, (len(self.mean),))
            # An array whose sides are all equal fits in any order, so there `axes` decides.
            is_cube = len(recipe.axes or "") == array.ndim > 1 and len(set(array.shape)) == 1
            is_single = array.shape in forms and not is_cube
            if is_single or (array.shape[1:] in forms and not is_cube):
                images = array.reshape(-1, *self.shape)
                recipe = replace(recipe, axes=None, select=None)
        batches = self._queries(images, recipe).batches(max(1, _BATCH_BYTES // self.mean.nbytes))
        blocks = [self.analyse(self.vectors(batch.raw))[0] for batch in batches]
        codes = np.concatenate([np.empty((0, self.n_components)), *blocks])
        codes = self.whitened(codes) if whiten else codes
        return codes[0] if is_single else codes

    def reconstruct(self, codes: Any, k: int | None = None) -> Array:
        """As `Model.reconstruct`. Files give (n, *shape)."""
        is_ready = _as_array(codes) is not None or len(getattr(codes, "shape", ())) in (1, 2)
        return super().reconstruct(codes if is_ready else self.project(codes), k)


def _as_array(given: Any) -> Array | None:
    """An array for itself and for lists of numbers. None for all else, which a reader is to see."""
    first = given
    while isinstance(first, list | tuple) and first:
        first = first[0]
    is_numbers = isinstance(first, int | float | np.number) or type(given) is np.ndarray
    return array if is_numbers and (array := np.asarray(given)).dtype.kind in "biuf" else None
