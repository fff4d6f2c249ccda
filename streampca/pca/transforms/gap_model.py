"""What an image's missing values become."""

from dataclasses import dataclass

import numpy as np

from streampca.arrays import Array, Values


@dataclass(frozen=True, eq=False)
class GapModel:
    """A missing value of a vector takes the mean of that value."""

    mean: Values

    @property
    def is_pixelwise(self) -> bool:
        """Whether it can fill a run of the columns alone."""
        return True

    def fill(self, vectors: Array, run: slice = slice(None)) -> None:
        """Overwrite the NaNs of that run of (n, D) vectors."""
        np.copyto(vectors, self.mean[run], where=np.isnan(vectors), casting="same_kind")

    def in_memory(self) -> "GapModel":
        return GapModel(self.mean[:])
