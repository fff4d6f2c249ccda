"""How the user wants the images prepared. A fit makes a transform of that."""

from dataclasses import dataclass

import numpy as np

from streampca.arrays import Array
from streampca.pca.transforms.functions import NONE
from streampca.pca.transforms.transform import Transform


@dataclass(frozen=True, eq=False)
class Preparation:
    function: str = NONE
    standardize: bool = False
    mask: Array | None = None  # (D,) uint8: 1 at the pixels that take part.
    weights: Array | None = None  # (D,) float64: each pixel's weight in the variance.
    files: tuple[str, ...] = ()  # Those that masks and weights came from, which hold no images.

    def is_like(self, other: "Preparation") -> bool:
        names = ("function", "standardize", "mask", "weights")
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)

    def factors(self, is_seen: Array | None, deviations: Array | None) -> Array | None:
        """Each pixel's, given which any image has and their standard deviations. None if all are 1.

        A pixel that does not vary has a deviation of 0, and is not standardized.
        """
        parts = [part for part in (self.mask, is_seen) if part is not None and not part.all()]
        parts = [part.astype(np.uint8) for part in parts]
        if self.weights is not None:
            parts.append(np.sqrt(self.weights))
        if deviations is not None:
            parts.append(1 / np.where(deviations > 0, deviations, 1))
        return np.multiply.reduce(parts, dtype=np.result_type(*parts)) if parts else None

    def foreseen(self, shape: tuple[int, ...]) -> Transform:
        """A transform whose vectors have the same form as those of a fit, which reads no image."""
        deviations = np.ones(int(np.prod(shape))) if self.standardize else None
        return Transform(shape, self.function, self.factors(None, deviations))
