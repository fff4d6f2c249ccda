"""Block Krylov passes on the short side, with thick restarts, judged as any others are."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import tall
from streampca.pca.linalg.blocks import Coordinates
from streampca.pca.solver.iterate import N_AUGMENTATION, Approximation, Iterate
from streampca.pca.solver.passes import worst_places
from streampca.pca.solver.scatter import Totals
from streampca.pca.solver.state import PrecisionError
from streampca.pca.solver.stopping import StoppingRule
from streampca.pca.solver.wide.finish import Judged, Solved, finish
from streampca.pca.solver.wide.operator import RightProduct, WideOperator
from streampca.pca.solver.wide.ritz import Ritz
from streampca.pca.solver.wide.start import start
from streampca.pca.solver.wide.state import WideState


def solve(state: WideState) -> Solved:
    with contextlib.ExitStack() as cleanup:
        operator = WideOperator(state, cleanup)
        return finish(operator, *_Iteration(operator).run())


class _Iteration:
    def __init__(self, operator: WideOperator) -> None:
        self._operator, self._state = operator, operator.state
        self._stopping = StoppingRule(self._state)
        # None after a pass that was recalled from a checkpoint, as its combined rows are gone.
        self._last: tuple[Judged, RightProduct] | None = None

    def run(self) -> tuple[Judged, RightProduct]:
        """The last pass."""
        state, weighting, stopping = self._state, self._operator.weighting, self._stopping
        rows = start(state, weighting, self._operator.preview.binned)
        self._operator.preview.binned.clear()
        recall = state.scatter.checkpoint or (lambda _, run: run())
        # A checkpoint holds a verdict, which depends on these too.
        options, is_precise = state.options, state.centering.dtype == "float64"
        asked = np.array([options.fixed_k, options.share, options.tol, options.center, is_precise])
        while True:
            step = functools.partial(self._step, rows, self._last[0].ritz if self._last else None)
            self._last = None
            eigenvalues, trace, error_ratio, kept, new = recall([rows, asked], step)
            if stopping.is_done(eigenvalues, float(trace), float(error_ratio)):
                break
            if not len(new) and not stopping.has_just_grown:
                break
            rows = weighting.widened(np.concatenate([kept, new]), state.width, state.rng)
        if self._last is None:
            stopping.history.pop()
            step()
        assert self._last is not None
        return self._last

    def _step(self, rows: Array, before: Ritz | None) -> Sequence[Any]:
        """One pass with Q = `rows`, whose first rows are those that `before` kept.

        Gives its eigenvalues, the trace, its error ratio, the rows to keep, and rows to add.
        """
        state, operator = self._state, self._operator
        ritz, totals = operator.left(f"Pass {len(self._stopping.history) + 1}", rows, before)
        judged = self._judged(ritz, totals, ritz.combined.gram)
        if judged.iterate.is_short and state.has_fallback:
            raise PrecisionError  # On the long side, fainter components can be told from rounding.
        product = operator.right(ritz.combined, self._to_project(judged), totals)
        worst = self._worst(product.images, judged.iterate.k)
        if len(worst) and not state.plan.is_complete:
            judged = self._judged(ritz, totals, operator.gram_with(worst, ritz.combined, totals))
        self._last = judged, product
        # A row with a single 1 brings that image itself into W.
        of_worst = (worst[:, None] == np.arange(rows.shape[1])).astype(np.float64)
        known = np.concatenate([operator.weighting.units, ritz.kept_rows])
        new = tall.extension(known, np.concatenate([product.rows, of_worst]))
        return ritz.eigenvalues, totals.trace, judged.iterate.error_ratio, ritz.kept_rows, new

    def _judged(self, ritz: Ritz, totals: Totals, gram: Array) -> Judged:
        """`gram` is that of the combined rows, and then of any worst-explained images.

        The estimates need only lengths and angles, so any rows with that Gram matrix will do.
        """
        rows, worst_rows = np.split(tall.gram_root(gram), [len(ritz.combined.gram)])
        found = Approximation(
            ritz.eigenvalues, ritz.basis_of @ rows, ritz.sketch_of @ rows, worst_rows
        )
        iterate = Iterate.of(self._state, totals, found, self._stopping.history)
        return Judged(ritz, iterate, ritz.inherited_of @ rows)

    def _to_project(self, judged: Judged) -> Array:
        """The components if they seem right, and otherwise all that a next pass builds on."""
        (ritz, iterate, _), state = judged, self._state
        if iterate.error_ratio <= 1:
            may_grow = state.options.share and state.scatter.priors  # See `Iterate.conclude`.
            return ritz.basis_of if may_grow else ritz.basis_of[: iterate.k]
        state.count_read()
        sketched = ritz.sketch_of[: N_AUGMENTATION // 2]
        lengths = np.sqrt(ritz.combined.squares(sketched))
        return np.concatenate([ritz.basis_of, sketched[lengths > 0] / lengths[lengths > 0, None]])

    def _worst(self, images: Coordinates, k: int) -> Array:
        """The ranks, in order, of the images that `k` components explain worst."""
        residuals = Coordinates(images.codes[:, :k], images.squares).residuals
        return worst_places(residuals * self._operator.preview.weights)
