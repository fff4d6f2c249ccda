"""One pass over the codes, which keeps the highest images under a measure."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streampca.arrays import Array
from streampca.recognition.outliers.coding import Coder, residuals, rounding
from streampca.recognition.outliers.flatness import Flatness
from streampca.runtime.compute import Compute
from streampca.search.shards import Shard, shard_jobs
from streampca.store import Snapshot

# The columns of a table of images. LEFT is the residual, in the square of the index's scale.
POSITION, LEFT, DISTANCE, SCORE, BLANK, NOISE = range(6)
N_COLUMNS = 6
_SHARD_ROWS = 1 << 16
# From positions, codes and (..., n) residuals to scores.
Measure = Callable[[Array, Array, Array], Array]


@dataclass(frozen=True)
class Ranking:
    """Keeps the `n` highest scores and, with `flatness`, as many likely blanks and noise images."""

    coder: Coder
    measure: Measure
    n: int
    flatness: Flatness | None = None

    def table(self, snapshot: Snapshot, compute: Compute) -> Array:
        """The highest score comes first, and ties go to the earlier image."""
        table = np.empty((0, N_COLUMNS))
        for part in compute.map_jobs("Scoring", self._of_shard, shard_jobs(snapshot, _SHARD_ROWS)):
            table = self._best(np.concatenate([table, part]))
        return table[np.argsort(-table[:, SCORE], kind="stable")]

    def exact(self, snapshot: Snapshot, positions: Array) -> Array:
        """The columns up to SCORE for these images, from their pixels."""
        table = np.empty((len(positions), SCORE + 1))
        for run, codes in self.coder.exact(snapshot, positions):
            at, left = positions[run], residuals(codes)
            columns = at, left, self.coder.distances(codes), self.measure(at, codes, left)
            table[run] = np.column_stack(columns)
        return table

    def _of_shard(self, part: tuple[Snapshot, Shard]) -> Array:
        """Pixels are read for the images that float32 codes cannot score.

        Those are too large for them, or may be among the highest with a residual that is lost in
        rounding, as that of a bright image is where no mean was taken out.
        """
        snapshot, shard = part
        with np.errstate(over="ignore", invalid="ignore"):
            blocks = [self._of_block(*block) for block in self.coder.blocks(snapshot, shard)]
            table, lowest, highest, is_lost = map(np.concatenate, zip(*blocks, strict=True))
            is_finite = np.isfinite(table[:, LEFT] + table[:, DISTANCE] + highest)
            is_lost &= highest >= _least_of_highest(lowest[is_finite], self.n)
        doubtful = np.flatnonzero(is_lost | ~is_finite)
        exact = self.exact(snapshot, table[doubtful, POSITION].astype(np.int64))
        table[doubtful, : SCORE + 1] = exact
        return self._best(table)

    def _of_block(self, positions: Array, codes: Array) -> tuple[Array, Array, Array, Array]:
        """A table, the bounds on its scores, and whose residuals are lost in rounding."""
        table, left, slack = np.zeros((len(codes), N_COLUMNS)), residuals(codes), rounding(codes)
        three = np.stack([np.maximum(left - slack, 0), left, left + slack])
        scores = np.broadcast_to(self.measure(positions, codes, three), three.shape)
        table[:, POSITION], table[:, LEFT], table[:, SCORE] = positions, left, scores[1]
        table[:, DISTANCE] = self.coder.distances(codes)
        if self.flatness:
            for column, values in zip((BLANK, NOISE), self.flatness(codes), strict=True):
                table[:, column] = np.fmax(values, -np.inf)  # It replaces NaN.
        return table, scores.min(axis=0), scores.max(axis=0), left < 100 * slack

    def _best(self, table: Array) -> Array:
        """The rows that are among the highest in any column that counts, in their order."""
        is_kept = np.zeros(len(table), bool)
        for column in (SCORE, BLANK, NOISE) if self.flatness else (SCORE,):
            is_kept[highest(table[:, column], self.n)] = True
        best: Array = table[is_kept]
        return best


def highest(values: Array, n: int) -> Array:
    """The places of the `n` highest values, highest first. Ties go to the earlier."""
    places = np.flatnonzero(values >= _least_of_highest(values, n))
    return places[np.argsort(-values[places], kind="stable")[:n]]


def _least_of_highest(values: Array, n: int) -> float:
    return float(np.partition(values, -n)[-n]) if len(values) > n else -np.inf
