"""From the last pass on the short side to a state, whose rows are written in the workspace."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import tall
from streampca.pca.linalg.blocks import Coordinates
from streampca.pca.solver.iterate import Iterate
from streampca.pca.solver.wide.operator import RightProduct, WideOperator
from streampca.pca.solver.wide.ritz import Ritz
from streampca.pca.state import Codes, PCAState


class Judged(NamedTuple):
    ritz: Ritz
    iterate: Iterate
    inherited: Array  # The earlier states' sketch, in the iterate's coordinates.


class Solved(NamedTuple):
    pca: PCAState
    new_explained: float | None  # An update's.
    codes: Codes | None  # A fit's.


def finish(operator: WideOperator, judged: Judged, product: RightProduct) -> Solved:
    (ritz, iterate, inherited), scale = judged, operator.state.centering.scale
    pca = iterate.conclude(inherited * scale**2)
    k, signs = pca.k, np.ones(len(ritz.eigenvalues))
    signs[:k] = tall.signs(product.extremes[:k], product.overlaps[:k])
    sketch_of = (ritz.sketch_of + ritz.inherited_of) * scale**2
    codes, new_explained = None, None
    if operator.state.scatter.priors:
        new_explained = _new_explained(operator, product, pca.mean)
    else:
        found = product.images.codes[:, :k] * signs[:k] * scale
        coordinates = Coordinates(found, product.images.squares * scale**2)
        codes = Codes(coordinates, operator.preview.norms * scale)
        pca = pca.with_variances_of(product.rows[:k] @ product.rows[:k].T * scale**2)
        gain = pca.eigenvalues - ritz.eigenvalues * scale**2
        sketch_of -= ritz.probed * gain @ ritz.basis_of
    basis, sketch = operator.passes.write(
        ritz.combined, ritz.basis_of * signs[:, None], k, sketch_of
    )
    return Solved(replace(pca, basis=basis, sketch=sketch), new_explained, codes)


def _new_explained(operator: WideOperator, product: RightProduct, mean: Array) -> float | None:
    """The share of the new images' squares, about the first prior's mean, that it explained."""
    priors, weights = operator.state.scatter.priors, operator.preview.weights
    shifts = [(pca.mean - mean) / operator.state.centering.scale for pca in priors]
    # About the joint mean, the new images sum to the opposite of the earlier ones.
    across = sum(
        pca.weight * (shift @ shifts[0]) for pca, shift in zip(priors, shifts, strict=True)
    )
    squares = weights @ (product.images.squares + shifts[0] @ shifts[0]) + 2 * across
    along = weights @ np.square(product.earlier_codes).sum(axis=1)
    return float(np.clip(along / squares, 0, 1)) if len(weights) and squares > 0 else None
