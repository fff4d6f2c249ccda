"""A transform as a fit froze it: a function, each pixel's factor, and a model for the gaps."""

from dataclasses import dataclass, replace

import numpy as np

from streampca.arrays import Array, Values, has_gaps
from streampca.pca.transforms.functions import LIGHT, NONE, PIXELWISE
from streampca.pca.transforms.gap_model import GapModel
from streampca.recipe import Recipe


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

    def dtype(self, pixels: np.dtype[np.generic] | str) -> np.dtype[np.generic]:
        """The type of the vectors, for pixels of that one."""
        if self.function == LIGHT or (self.function != NONE and np.dtype(pixels) != np.float64):
            return np.dtype(np.float32)
        is_scaled = self.factors is not None and self.factors.dtype.kind == "f"
        return np.result_type(pixels, np.float32) if is_scaled else np.dtype(pixels)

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
        vectors, dtype = self._of_function(pixels), self.dtype(pixels.dtype)
        if self.factors is None:
            return vectors
        factors = self.factors[run].astype(dtype, copy=False)
        vectors = np.multiply(vectors, factors, out=None if vectors is pixels else vectors)
        if has_gaps(vectors):
            np.copyto(vectors, 0, where=factors == 0)
        return vectors

    def _of_function(self, pixels: Array) -> Array:
        if self.function == NONE:
            return pixels
        if self.function == LIGHT:
            from streampca.pca.transforms.light import without_lighting

            return without_lighting(self.blanked(pixels), self.shape)
        return PIXELWISE[self.function].forward(pixels.astype(self.dtype(pixels.dtype)))

    def inverse(self, vectors: Array, run: slice = slice(None)) -> Array:
        """The images of float vectors, (..., D) or that run of D, which it may overwrite.

        They are in the pixels' units, or under `light` in those of contrast. Masked pixels are NaN.
        """
        if self.factors is not None:
            factors = self.factors[run]
            vectors /= np.where(factors == 0, np.nan, factors).astype(vectors.dtype)
        return PIXELWISE[self.function].inverse(vectors) if self.function in PIXELWISE else vectors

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
