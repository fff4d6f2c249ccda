"""Choosing a gap model's rank and ridge by how well it restores values that were hidden from it.

Components beyond the images' own rank learn the errors of the last fill, and then repeat them.
Only values that the fit never saw show that, as in the DINEOF of Beckers and Rixen (2003).
"""

from typing import NamedTuple

import numpy as np

from streampca.arrays import Array, Rows
from streampca.pca.linalg import slabs
from streampca.pca.transforms.gap_model import normal_equations, ridges_for

# These are chosen.
_FEW_HIDDEN, _LEAST_PART, _MOST_PART = 16, 16, 3  # Values; and parts of those that an image has.
# Noise variances to try, in the last round's squared errors. The larger suit images whose
# neighbouring pixels leave alike residuals, and so say less than their count suggests.
_NOISE_FACTORS = np.array([0.25, 2, 16, 128])
_STEEP = 1.3  # The error at half a rank, over that at the whole.
_NEARLY_BEST = 1.005  # The least rank within this factor of the best is taken.


class Choice(NamedTuple):
    rank: int
    noise_variance: float
    squared_error: float  # The mean over the hidden values.
    is_steep: bool  # Whether the later half of those components took much off the error.


def to_hide(is_seen: Array, is_gap_elsewhere: Array, rng: np.random.Generator) -> Array:
    """Which of an image's values to hide: those under another's gaps, or else a band."""
    seen, places = np.flatnonzero(is_seen), np.flatnonzero(is_seen & is_gap_elsewhere)
    count, band = min(len(places), len(seen) // _MOST_PART), max(len(seen) // _LEAST_PART, 1)
    if count < min(_FEW_HIDDEN, band):
        places, count = seen, band
    is_hidden = np.zeros(len(is_seen), bool)
    is_hidden[np.roll(places, rng.integers(len(places) + 1))[:count]] = True
    return is_hidden


class Candidates(NamedTuple):
    """The gap models of a fit's leading components, at each rank and a few levels of noise."""

    mean: Array
    basis: Rows
    variances: Array
    n_images: int
    last_error: float

    @property
    def noise_variances(self) -> Array:
        """Those to try.

        A component can be one image's own noise with the error of its fill. That image's code
        then repeats D / (D + N * factor) of the error, so no factor is under D / N.
        """
        factors = np.maximum(_NOISE_FACTORS, len(self.mean) / self.n_images)
        variances: Array = np.unique(factors) * self.last_error
        return variances

    def errors(self, vectors: Array, is_hidden: Array) -> Array:
        """(levels, k + 1) sums of squared errors at the hidden values, for the ranks from 0."""
        grams, sums = normal_equations(np.where(is_hidden, np.nan, vectors), self.mean, self.basis)
        hidden_grams, hidden_sums, of_mean = np.zeros_like(grams), np.zeros_like(sums), 0.0
        for run in slabs.runs(len(self.mean)):  # Unrounded, as a small error is their difference.
            piece = np.array(self.basis[:, run].T, np.float64, order="C")
            for row, which in enumerate(is_hidden[:, run]):
                part, values = piece[which], (vectors[row, run] - self.mean[run])[which]
                hidden_grams[row] += part.T @ part
                hidden_sums[row] += values @ part
                of_mean += values @ values
        errors = np.full((len(self.noise_variances), len(self.variances) + 1), of_mean)
        for level, noise_variance in enumerate(self.noise_variances):
            ridged = grams + np.diag(ridges_for(noise_variance, self.variances))
            # A leading block of a Cholesky factor is that of the block, so one serves all ranks.
            inverses = np.linalg.inv(np.linalg.cholesky(ridged))
            codes = np.cumsum(inverses @ sums[..., None] * inverses, axis=1)  # (n, rank, k)
            gains = np.vecdot(codes, 2 * hidden_sums[:, None] - codes @ hidden_grams)
            errors[level, 1:] -= gains.sum(axis=0)
        return errors

    def best(self, mean_errors: Array) -> Choice:
        least = np.maximum(mean_errors.min(axis=0), 0)
        rank = int(np.argmax(least <= _NEARLY_BEST * least.min()))
        noise_variance = self.noise_variances[mean_errors[:, rank].argmin()]
        is_steep = bool(least[rank // 2] > _STEEP * least[rank])
        return Choice(rank, float(noise_variance), float(least[rank]), is_steep)
