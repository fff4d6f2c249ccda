"""Transforms: the fixed functions that turn an image's pixels into the vector that PCA sees.

Because a transform looks at one image at a time, and never changes under a model, all that holds
for pixels holds for vectors too: exact sums, updates, and the bound that makes search exact.
"""

from typing import Protocol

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

    def __call__(self, pixels: Array) -> Array:
        return pixels
