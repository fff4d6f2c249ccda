"""A first guess at the groups, in linear time: each image against its likeliest partner nearby."""

import numpy as np

from streampca.arrays import Array
from streampca.recognition.duplicates.near_pairs import NearPairs
from streampca.recognition.duplicates.tree import Points
from streampca.search.points import BASE, REST, SLACK, weights

RUN_ROWS = 256
# Which points of the run before and of its own come earlier than each point of a run.
_EARLIER = np.tri(RUN_ROWS, 2 * RUN_ROWS, RUN_ROWS - 1, bool)
_BARRED = np.where(_EARLIER, np.float32(0), np.float32(np.inf))


def seed_pairs(source: Points, runs: list[Array], pairs: NearPairs, numbers: range) -> None:
    """Offer `pairs` one partner for each image of these runs. That joins most of any crowd."""
    before = _smooth_first(source, runs[max(numbers[0] - 1, 0)])
    for number in numbers:
        own = _smooth_first(source, runs[number])
        n_before = len(before.positions) if number else 0
        both = Points(
            *(np.concatenate([a[:n_before], b]) for a, b in zip(before, own, strict=True))
        )
        guessing = weights(own.points)
        guessing[:, REST] = 0  # Two images' residuals are usually near right angles, not parallel.
        guesses = guessing @ both.points.T
        guesses += _BARRED[: len(guesses), RUN_ROWS - n_before : RUN_ROWS + len(guesses)]
        _offer(pairs, own, both.pick(guesses.argmin(axis=1)))
        before = own


def _smooth_first(source: Points, run: Array) -> Points:
    """Images with little residual are nearest to everything, so they make the best partners."""
    return source.pick(run[np.argsort(source.points[run, REST])])


def _offer(pairs: NearPairs, left: Points, right: Points) -> None:
    """Join pairs that are near even if their residuals point opposite ways; hold the doubtful."""
    ours, theirs = left.points, right.points
    lower: Array = np.vecdot(weights(ours), theirs) + ours[:, BASE]
    lengths = ours[:, BASE] + theirs[:, BASE]
    # For residuals of lengths r and s, the lower bound has (r - s)^2 and the upper (r + s)^2.
    upper = lower + 4 * ours[:, REST] * theirs[:, REST] + 4 * SLACK * lengths
    sure = (upper < pairs.reach * 0.999) & (ours[:, BASE] > 0) & (theirs[:, BASE] > 0)
    doubtful = (lower <= pairs.reach) & ~sure
    pairs.groups.join(left.positions[sure], right.positions[sure])
    pairs.hold(left.positions[doubtful], right.positions[doubtful])
