"""Transforms: the fixed functions that turn an image's pixels into the vector that PCA sees.

Because a transform looks at one image at a time, and never changes under a model, all that holds
for pixels holds for vectors too: exact sums, updates, and the bound that makes search exact.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streampca.arrays import Array
from streampca.recipe import Recipe


class Transform(Protocol):
    def form(self, recipe: Recipe) -> Recipe:
        """The shape and type of the vectors, for images of that recipe."""

    def __call__(self, pixels: Array) -> Array:
        """(n, D) vectors from (n, recipe.n_values) pixels, which must not be written to."""


class Identity:
    """The vector is the pixels themselves, not even copied."""

    def form(self, recipe: Recipe) -> Recipe:
        return recipe

    def __call__(self, pixels: Array, run: slice = slice(None)) -> Array:
        return pixels


@dataclass(frozen=True)
class Filled:
    """A missing pixel, which is NaN, takes its value in the fill.

    A pixel that is missing in the fill too is masked: it is 0 in every vector, and so has no part
    in any component or distance.
    """

    fill: Callable[[slice], Array]  # Gives a run of its D values. A store reads only those.

    def form(self, recipe: Recipe) -> Recipe:
        return recipe

    def __call__(self, pixels: Array, run: slice = slice(None)) -> Array:
        fill = self.fill(run)
        vectors = np.where(
            np.isnan(pixels), fill.astype(np.result_type(pixels, np.float32)), pixels
        )
        np.copyto(vectors, 0, where=np.isnan(fill))
        return vectors


PIXELWISE = (Identity, Filled)  # These can also transform one `run` of the columns alone.
