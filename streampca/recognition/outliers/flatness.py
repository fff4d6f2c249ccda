"""Which images may be blank or noise, judged from their codes.

Both have nearly the coordinates of some flat image. A blank has that image's residual too, while
noise has a larger one. Neither need be far from the mean, so no score would find them all.
"""

from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.encoding import LEVEL, RESIDUAL, Encoder
from streampca.pca.linalg import slabs
from streampca.pca.transforms.transform import Transform
from streampca.recognition.outliers.coding import residuals, squared_lengths

_MAX_COLORS = 4  # With more channels, only the images that are flat across them are looked for.


class Flatness(NamedTuple):
    """The vectors of flat images are the combinations of one template for each colour."""

    origin: Array  # (k,): the coordinates of the zero vector.
    templates: Array  # (n_colors, k): what one of each adds to them.
    fitting: Array  # (k + 1, n_colors): from coordinates and LEVEL to the best combination.
    gram: Array  # Of what the basis leaves of the templates and, last, of minus the mean.

    @classmethod
    def of(cls, encoder: Encoder, transform: Transform) -> "Flatness":
        n_values, k = len(encoder.mean), len(encoder.basis)
        n_channels = transform.shape[2] if len(transform.shape) == 3 else 1
        n_colors = n_channels if n_channels <= _MAX_COLORS else 1
        inner, gram = np.zeros((n_colors + 1, k + 1)), np.zeros((n_colors + 1, n_colors + 1))
        for run in slabs.runs(n_values):
            colors = np.arange(*run.indices(n_values)) % n_colors
            rows = np.empty((n_colors + 1, len(colors)))
            rows[:-1] = colors == np.arange(n_colors)[:, None]
            rows[:-1] *= 1 if transform.factors is None else transform.factors[run]
            rows[-1] = encoder.mean[run] / -np.float64(encoder.scale)
            inner[:, :k] += rows @ encoder.basis[:, run].T
            inner[:, k] += rows.sum(axis=1) / n_values**0.5
            gram += rows @ rows.T
        gram -= inner[:, :k] @ inner[:, :k].T
        # Templates of length about 1, so that the combinations fit float32 whatever the factors.
        units = np.append(1 / (np.abs(inner[:-1, k]).max() or 1), 1).repeat([n_colors, 1])
        inner, gram = inner * units[:, None], gram * np.outer(units, units)
        origin, templates = inner[-1, :k].astype(np.float32), inner[:-1, :k].astype(np.float32)
        return cls(origin, templates, np.linalg.pinv(inner[:-1]).astype(np.float32), gram)

    def __call__(self, codes: Array) -> tuple[Array, Array]:
        """How much each image is like a blank, and like noise. Only the order means anything."""
        shifted = codes[:, :RESIDUAL] - self.origin
        amounts = np.ones((len(codes), len(self.gram)))
        amounts[:, :-1] = fitted = shifted @ self.fitting[:-1] + np.outer(
            codes[:, LEVEL], self.fitting[-1]
        )
        shifted -= np.dot(fitted, self.templates)
        misfit, flat = squared_lengths(shifted), np.abs(np.vecdot(amounts @ self.gram, amounts))
        blank = -misfit - (codes[:, RESIDUAL] - np.sqrt(flat)) ** 2
        return blank, (residuals(codes) - flat) / (misfit + np.finfo(np.float32).tiny)
