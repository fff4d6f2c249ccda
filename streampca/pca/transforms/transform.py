"""A transform as a fit froze it: a function, each pixel's factor, and a model for the gaps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.arrays import Array, Values, has_gaps
from streampca.pca.linalg.deferred import Deferred, made
from streampca.pca.linalg.slabs import tiles
from streampca.pca.transforms.functions import LIGHT, NONE, PIXELWISE
from streampca.pca.transforms.gap_model import GapModel
from streampca.pca.transforms.pixelwise import Pixelwise
from streampca.recipe import Recipe, stored_dtype

_INVERTED_VALUES = 1 << 16  # So many stay in the cache, with two more arrays of their size.


@dataclass(frozen=True, eq=False)
class Transform:
    """An image's vector is `factors * function(pixels)`, with any gaps then filled.

    A factor of 0 masks its pixel: that is 0 in every vector, and so has no part in any component
    or distance. Factors that are only 0 and 1 are uint8, and leave the pixels their own type.
    """

    shape: tuple[int, ...]
    function: str = NONE
    factors: Values | None = None  # (D,)
    gap_model: GapModel | None = None  # Without one, gaps stay NaN.

    @property
    def is_pixelwise(self) -> bool:
        """Whether it can transform a run of the columns alone."""
        return self.function != LIGHT and (self.gap_model is None or self.gap_model.is_pixelwise)

    @property
    def has_inverse(self) -> bool:
        return self.function != LIGHT

    @property
    def n_masked(self) -> int:
        return 0 if self.factors is None else int(np.count_nonzero(self.factors[:] == 0))

    def dtype(self, pixels: np.dtype[np.generic] | str) -> np.dtype[np.generic]:
        """The type of the vectors, for pixels of that one."""
        own = np.dtype(stored_dtype(pixels))
        if self.function == LIGHT or (self.function != NONE and own != np.float64):
            return np.dtype(np.float32)
        is_scaled = self.factors is not None and self.factors.dtype.kind == "f"
        return np.result_type(own, np.float32) if is_scaled else own

    def form(self, recipe: Recipe) -> Recipe:
        """The shape and type of the vectors, for images of that recipe."""
        if self.function == NONE and self.factors is None:
            return recipe
        return replace(recipe, dtype=self.dtype(recipe.dtype).name)

    def image_form(self, recipe: Recipe) -> Recipe:
        """The form whose units `inverse` gives."""
        return recipe if self.has_inverse else self.form(recipe)

    def __call__(self, pixels: Array, run: slice = slice(None)) -> Array:
        """The vectors of (n, D) pixels, or of that run of their columns.

        The pixels are never written to. Where they need no change, they are not even copied.
        """
        vectors = self.unfilled(pixels, run)
        if self.gap_model and has_gaps(vectors):
            vectors = vectors.copy() if vectors is pixels else vectors
            self.gap_model.fill(vectors, run)
        return vectors

    def unfilled(self, pixels: Array, run: slice = slice(None)) -> Array:
        """The vectors, with NaN in their gaps."""
        return made(self.deferring(pixels.dtype, run)(pixels))

    def deferring(
        self, stored: np.dtype[Any], run: slice = slice(None)
    ) -> Callable[[Array], Array | Deferred]:
        """`unfilled` for pixels of that type, which leaves the work for later where it can."""
        factors = None if self.factors is None else self.factors[run]
        steps = Pixelwise.of(stored, self.dtype(stored), self.function, factors)
        if self.function == LIGHT:
            return partial(self._lit, steps, None if factors is None else factors == 0)
        return np.asarray if steps.is_idle else partial(Deferred, converter=steps)

    def _lit(self, steps: Pixelwise, is_masked: Array | None, pixels: Array) -> Array:
        from streampca.pca.transforms.light import without_lighting

        contrast = without_lighting(pixels, self.shape, is_masked)
        return contrast if steps.is_idle else steps.write(contrast, contrast)

    def inverse(self, vectors: Array, run: slice = slice(None)) -> Array:
        """The images of float vectors, (..., D) or that run of D, which it may overwrite.

        They are in the pixels' units, or under `light` in those of contrast. Masked pixels are NaN.
        """
        function, rows = PIXELWISE.get(self.function), vectors.reshape(-1, vectors.shape[-1])
        factors = None if self.factors is None else self.factors[run].astype(rows.dtype)
        if factors is not None:
            factors[factors == 0] = np.nan
        for these, columns in tiles(rows.shape, _INVERTED_VALUES):
            tile = rows[these, columns]
            if factors is not None:
                tile /= factors[columns]
            if function:
                function.inverse(tile)
        return rows.reshape(vectors.shape)

    def in_image_units(self, pixels: Array) -> Array:
        """(n, D) pixels in the units that `inverse` gives. Gaps stay NaN."""
        return pixels if self.has_inverse else self.inverse(self.unfilled(pixels))

    def blanked(self, rows: Array) -> Array:
        """(..., D) values with NaN at the masked pixels, which pictures leave blank."""
        if self.factors is None:
            return rows
        return np.where(self.factors[:] == 0, np.float32(np.nan), rows)

    def in_memory(self) -> "Transform":
        """A copy that reads no store."""
        return replace(
            self,
            factors=None if self.factors is None else self.factors[:],
            gap_model=self.gap_model and self.gap_model.in_memory(),
        )
