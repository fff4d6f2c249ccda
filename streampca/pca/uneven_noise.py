"""Telling components from noisy pixels, which the spectrum alone cannot do.

A component is shared between pixels, and noise is not. So a component still stands out once the
noisier pixels are scaled down. docs/method-fitting.md describes the test.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streampca.arrays import RUN_VALUES, Array, Rows
from streampca.pca.linalg import slabs
from streampca.pca.noise import FLAT, N_BULK, ROUNDING, SIGNAL_PART, white_edge
from streampca.pca.state import PCAState

# Noise gives a component so many times the floor only from a few pixels, which the components then
# span for the most part: their leverage is 2/3 or more. The limit on it is chosen.
_CLEAR, _LOW_LEVERAGE = 3, 0.25
# The others are chosen.
_MOST_CAPS = 12  # Up to so many, each is about half of the one before.
_LOWEST_CAP = 0.05  # The quantile of the pixels' variances.
_LEAST_FREEDOM = 1e-3  # A pixel that the components span more fully has only rounding left.
_SAMPLING_MARGIN = 3  # In standard errors of a variance.


class Recount(NamedTuple):
    k: int
    noise_floor: float  # A variance.


def is_in_doubt(pca: PCAState) -> bool:
    """Whether the last of the components that `-k auto` took may be a noisy pixel's."""
    if pca.noise_floor == 0:
        return False
    if pca.noise_floor is None or pca.variances[-1] < _CLEAR * pca.noise_floor:
        return True
    return any(squares.sum(axis=0).max() > _LOW_LEVERAGE for _, squares in _squares(pca.components))


def recount(pca: PCAState, diagonal: Array) -> Recount | None:
    """Up to the last component that is not noise, given the scatter matrix's (D,) diagonal.

    None where the count from the spectrum stands.
    """
    scores = _scores_once_settled(pca, diagonal)
    k = int(np.flatnonzero(scores[: pca.k] > 1).max(initial=-1)) + 1
    if pca.noise_floor is None:
        rank = min(pca.n_free, int(np.count_nonzero(diagonal)))
        if k + N_BULK > pca.k or k * SIGNAL_PART > rank:
            return None
    # Very many equal components pass for noise too, but then the true noise lies far under them.
    elif k == pca.k or FLAT * scores[-1] < scores[pca.k - 1]:
        return None
    variances = pca.eigenvalues / pca.divisor
    floor = variances[k] * (1 + _SAMPLING_MARGIN * np.sqrt(2 / pca.n_free))
    return Recount(k, float(min(floor, np.sqrt(variances[k - 1] * variances[k])) if k else floor))


def _scores_once_settled(pca: PCAState, diagonal: Array) -> Array:
    """Of the components and the next direction: over 1 for those that noise cannot give.

    At first all of a pixel's variance counts as noise. Taking out the components that pass even so
    lowers that, and lets weaker ones pass.
    """
    values, basis = pca.eigenvalues[: pca.k + 1], pca.basis[: pca.k + 1]
    is_signal = np.zeros(len(values), bool)
    while True:
        n_free = max(pca.n_free - int(is_signal.sum()), 1)
        noise, freedom = _left(values, basis, is_signal, diagonal)
        if not noise.any():  # Rounding has left nothing to judge by.
            return np.full(len(values), np.inf)
        scores = values * _reach(basis, is_signal, noise / (n_free * freedom), freedom, n_free)
        scores[is_signal] = np.inf
        if not (passed := np.flatnonzero((scores > 1)[: pca.k] & ~is_signal[: pca.k])).size:
            return scores
        is_signal[passed] = True


def _left(values: Array, basis: Rows, is_signal: Array, diagonal: Array) -> tuple[Array, Array]:
    """(D,) twice: what those components leave of the diagonal, and 1 less their leverage."""
    taken, weights = np.empty((2, len(diagonal))), np.stack([values * is_signal, is_signal])
    for run, squares in _squares(basis):
        taken[:, run] = weights @ squares
    return np.maximum(diagonal - taken[0], 0), np.maximum(1 - taken[1], _LEAST_FREEDOM)


def _reach(basis: Rows, is_signal: Array, variances: Array, freedom: Array, n_free: int) -> Array:
    """For each row, one over the largest eigenvalue that noise of these variances could give it.

    Divide each pixel by the root of max(variance, cap). An eigenpair (e, v) then shows an
    eigenvalue of at least e |u|^2, where u is the scaled v less its part along the scaled signal.
    By Chevet's inequality, the noise reaches no higher than white noise in
    sum(min(variance / cap, 1)) pixels. That holds for any cap. A low one suits a faint, broad
    component, and a high one a bright, small one.
    """
    caps, n_signal = _caps(variances), int(is_signal.sum())
    lengths, n_pixels = np.zeros((len(caps), len(basis))), np.zeros(len(caps))
    overlaps = np.zeros((len(caps), n_signal, len(basis)))
    for run in slabs.runs(len(variances), RUN_VALUES):
        rows, scales = np.asarray(basis[:, run], float), 1 / np.maximum(variances[run], caps)
        lengths += scales @ np.square(rows).T
        n_pixels += scales @ (freedom[run] * variances[run])
        for own, scale in zip(overlaps, scales, strict=True):
            own += (rows[is_signal] * scale) @ rows.T
    lengths -= (overlaps * np.linalg.solve(overlaps[:, :, is_signal], overlaps)).sum(axis=1)
    best: Array = (lengths / white_edge(n_free, np.maximum(n_pixels, 1))[:, None]).max(axis=0)
    return best


def _caps(variances: Array) -> Array:
    """(m, 1), over the range of the variances."""
    most = variances.max()
    least = max(np.quantile(variances[variances > 0], _LOWEST_CAP), ROUNDING * most)
    return np.geomspace(most, least, min(2 + int(np.log2(most / least)), _MOST_CAPS))[:, None]


def _squares(basis: Rows) -> Iterator[tuple[slice, Array]]:
    """By runs of columns, as a wide basis is not held in memory."""
    for run in slabs.runs(basis.shape[1], RUN_VALUES):
        yield run, np.square(basis[:, run])
