"""When passes should stop."""

from itertools import pairwise

from streampca.arrays import Array
from streampca.pca.solver.state import BaseState

MAX_PASSES = 30
MAX_UPDATE_PASSES = 4
_NEARLY = 12  # The `error_ratio` under which one more pass should be enough.


class StoppingRule:
    def __init__(self, state: BaseState) -> None:
        self._state = state
        self.history: list[Array] = []  # Each pass's eigenvalues.
        self._error_ratios: list[float] = []  # Those since the basis last grew.

    def is_done(self, eigenvalues: Array, total: float, error_ratio: float) -> bool:
        """Record a pass, and widen the basis if the choice of k needs that.

        The passes end within the limits, or once four of them gained under 10%, or at the most.
        """
        self.history.append(eigenvalues)
        if self._state.grow(eigenvalues, total):
            self._error_ratios = []
            return False
        self._error_ratios = ratios = [*self._error_ratios, error_ratio]
        most = MAX_UPDATE_PASSES if self._state.scatter.priors else MAX_PASSES
        stalled = len(ratios) > 6 and min(ratios[-4:]) > 0.9 * min(ratios[:-4])
        return error_ratio <= 1 or stalled or len(ratios) >= most

    @property
    def has_just_grown(self) -> bool:
        return not self._error_ratios

    @property
    def is_nearly_done(self) -> bool:
        """Not on a flat spectrum, where a pass fails to halve the error and every row is needed."""
        is_fast = all(later < earlier / 2 for earlier, later in pairwise(self._error_ratios))
        return self._error_ratios[-1] < _NEARLY and is_fast
