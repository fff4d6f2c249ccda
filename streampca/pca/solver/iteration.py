"""Block Krylov passes on the long side, where the iterate's rows are as long as an image."""

import numpy as np

from streampca.arrays import Array
from streampca.pca.kernels import choice
from streampca.pca.kernels.base import Operand
from streampca.pca.linalg import tall
from streampca.pca.linalg.estimate import residual_sketch
from streampca.pca.linalg.krylov import Krylov
from streampca.pca.solver.iterate import N_AUGMENTATION, Approximation, Iterate
from streampca.pca.solver.scatter import Product
from streampca.pca.solver.start import Start, padded, start
from streampca.pca.solver.state import PrecisionError, SolverState, no_variance
from streampca.pca.solver.stopping import StoppingRule
from streampca.pca.state import PCAState

_QUANTIZED_PASSES = 3  # A fit that needs more may be held back by quantizing, so goes on without.


def solve(state: SolverState) -> tuple[PCAState, float | None]:
    """The state, and for an update `Product.new_explained`."""
    iterate, new_explained = _Iteration(state).run()  # Its Krylov rows are freed here.
    tall.flip_signs(iterate.basis, state.warm.signs if state.warm else None)
    if not (priors := state.scatter.priors):
        return iterate.conclude(0.0), None
    # A stored sketch is of the scatter matrix less the eigenpairs alone, with no background.
    inherited = np.zeros_like(iterate.sketch)
    for pca in priors:
        inherited += residual_sketch(pca.sketch, -pca.background, pca.basis)
    background = sum(pca.background for pca in priors)
    return iterate.conclude(residual_sketch(inherited, background, iterate.basis)), new_explained


class _Iteration:
    def __init__(self, state: SolverState) -> None:
        self._state, self._krylov, self._next = state, state.new_krylov(), start(state)
        self._explained: list[float | None] = []  # Each pass's `Product.new_explained`.
        self._stopping = StoppingRule(state)

    def run(self) -> tuple[Iterate, float | None]:
        """The last iterate, and the first pass's `new_explained`."""
        if checked := self._check_start():
            return checked, None
        while True:
            iterate = self._step()
            if iterate and not self._prepare_next(iterate):
                return iterate, self._explained[0]
            del iterate  # Its basis is not held through the next pass.

    def _check_start(self) -> Iterate | None:
        """A start that should already be the answer, if a pass of the probes alone agrees."""
        state, (rows, _, eigenvalues) = self._state, self._next
        if eigenvalues is None:
            return None
        state.stop_quantizing()  # The probes' codes would get only one plane.
        product = _multiply(state, "Checking", Start(rows[:0]))[2]
        iterate = self._judged(product, eigenvalues, rows)
        return iterate if iterate.error_ratio <= 1 else None

    def _step(self) -> Iterate | None:
        """One pass. None if it found no direction, as the start met only identical images."""
        state, krylov = self._state, self._krylov
        rows, products, product = _multiply(state, f"Pass {len(self._explained) + 1}", self._next)
        krylov.add(rows, products)
        self._explained.append(product.new_explained)
        del self._next, rows, products
        eigenvalues, basis = krylov.finish(state.width)
        if len(eigenvalues):
            return self._judged(product, eigenvalues, basis)
        if product.totals.trace <= 0 or len(self._explained) > 1:
            raise no_variance(state.scatter.n_images)
        augmentation = np.concatenate([product.worst_rows, product.sketch])
        self._next = Start(krylov.next_rows(basis, augmentation, 0))
        return None

    def _judged(self, product: Product, eigenvalues: Array, basis: Array) -> Iterate:
        sketch = residual_sketch(product.sketch, eigenvalues - self._state.background, basis)
        worst_rows = product.worst_rows - product.totals.offset.astype(basis.dtype)
        approximation = Approximation(eigenvalues, basis, sketch, worst_rows)
        return Iterate.of(self._state, product.totals, approximation, self._stopping.history)

    def _prepare_next(self, iterate: Iterate) -> bool:
        """Choose the next pass's rows, or return False if there should be no next pass."""
        state = self._state
        if self._stopping.is_done(iterate.eigenvalues, iterate.totals.trace, iterate.error_ratio):
            return False
        if len(self._explained) == _QUANTIZED_PASSES and state.passes.quantizes:
            state.stop_quantizing()
            self._krylov = state.new_krylov()
        self._next = Start(_next_rows(state, iterate, self._krylov, self._stopping))
        return len(self._next.rows) > 0


def _multiply(state: SolverState, title: str, block: Start) -> tuple[Array, Array, Product]:
    """One pass: the rows that it multiplied, their products, and what else it found."""
    rows, operand = choice.for_pass(state.passes.workload, Operand(block.kernel, block.rows))
    products, product = state.scatter.matmat(state.passes, title, rows, operand)
    state.count_read()
    if not all(
        np.isfinite(found).all() for found in (products, product.sketch, product.totals.trace)
    ):
        raise PrecisionError
    return rows, products, product


def _next_rows(state: SolverState, iterate: Iterate, krylov: Krylov, rule: StoppingRule) -> Array:
    basis, augmentation = iterate.basis, iterate.augmentation
    room = (state.passes.plan.depth - 1) * (state.width + N_AUGMENTATION)
    if not len(krylov) or iterate.seeks_faint:
        room = 0
    if rule.has_just_grown or iterate.seeks_faint:
        noise = padded(basis, state.width, state.rng)[len(basis) :]
        augmentation = np.concatenate([augmentation, noise])
        del noise  # It keeps a copy of the basis alive.
    elif room and rule.is_nearly_done and not state.scatter.priors:
        # What little error is left lies in the components around the last one.
        basis = basis[iterate.k // 3 : iterate.k + max(8, iterate.k // 5)]
    return krylov.next_rows(basis, augmentation, room)
