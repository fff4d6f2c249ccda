"""The matrix M of one solve, as an operator: its products from the left and from the right."""

import contextlib
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg.blocks import Coordinates
from streampca.pca.solver.scatter import Totals
from streampca.pca.solver.state import PrecisionError, no_variance
from streampca.pca.solver.wide.matrix import Earlier, Images, Term, Weighting
from streampca.pca.solver.wide.passes import Combined, WidePasses
from streampca.pca.solver.wide.preview import preview
from streampca.pca.solver.wide.ritz import Ritz
from streampca.pca.solver.wide.state import WideState
from streampca.pca.state import index_centering


class RightProduct(NamedTuple):
    """What multiplying by some rows V of D values shows, in working coordinates."""

    rows: Array  # `V @ M.T`.
    images: Coordinates  # The added images in V, about the origin of `index_centering`.
    extremes: Array  # Those of each row of V, in each band.
    overlaps: Array  # V's products with the rows whose signs to follow.
    earlier_codes: Array  # The added images in the first prior's components, about its mean.


class WideOperator:
    """M's rows are the added images, then each prior's mean, then each prior's directions."""

    def __init__(self, state: WideState, cleanup: contextlib.ExitStack) -> None:
        """Reads the images once. Working rows are discarded when `cleanup` closes."""
        self.state, self.passes, scatter = state, WidePasses(state, cleanup), state.scatter
        priors, for_tasks = scatter.priors, self.passes.for_tasks
        if scatter.n_free < 1:
            raise no_variance(1)
        self._bases = [for_tasks(pca.basis) for pca in priors]
        self._sketches = [for_tasks(pca.sketch) for pca in priors]
        self._terms: list[Term] = [Images(scatter.added)] if scatter.added else []
        self._terms += [Earlier(for_tasks(pca.mean[None]), is_mean=True) for pca in priors]
        self._terms += map(Earlier, self._bases)
        # An update follows the signs of its first prior's directions. A refit has those to follow
        # projected after M's own rows, and so in the same place.
        signs, first = state.warm.signs if state.warm else None, scatter.n_added + len(priors)
        self._followed = slice(first, first + (0 if signs is None else len(signs)))
        self._after = [] if signs is None or priors else [Earlier(for_tasks(signs))]

        self.preview = preview(state, self._terms)
        if not np.isfinite(self.preview.squares).all():
            raise PrecisionError
        weights = np.concatenate([self.preview.weights, [pca.weight for pca in priors]])
        eigenvalues = [pca.eigenvalues / state.centering.scale**2 for pca in priors]
        roots = np.sqrt(np.concatenate([weights, *eigenvalues]))
        unit = np.pad(np.sqrt(weights / weights.sum()), (0, len(roots) - len(weights)))
        self.weighting = Weighting(roots, unit[None][: int(scatter.center)])

    def left(self, title: str, rows: Array, before: Ritz | None) -> tuple[Ritz, Totals]:
        """W = `rows @ M`, and the exact sums. The first rows are those that `before` kept."""
        state, weighting, weights = self.state, self.weighting, self.preview.weights
        probed = weighting.centred(self.preview.probed)
        new = rows[len(before.kept_rows) :] if before else rows
        coefficients = np.vstack(
            [
                weighting.coefficients(new),
                weighting.coefficients(probed - probed @ rows.T @ rows),
                np.pad(weights, (0, rows.shape[1] - len(weights))),
            ]
        )
        kept = (before.kept_of, before.combined.rows) if before else None
        combined, sums = self.passes.combine(title, self._terms, coefficients, kept, self._sketches)
        state.count_read()
        if not np.isfinite(combined.gram).all():
            raise PrecisionError
        squares = float(weights @ self.preview.squares[: len(weights)])
        totals = state.scatter.totals(state.centering, weights.sum(), sums, squares)
        ritz = Ritz.of(rows, combined, probed, state.width)
        if totals.trace <= 0 or not len(ritz.eigenvalues):
            raise no_variance(state.scatter.n_images)
        return ritz, totals

    def right(self, combined: Combined, coefficients: Array, totals: Totals) -> RightProduct:
        """For V = `coefficients @ combined.rows`."""
        state, priors, n_images = self.state, self.state.scatter.priors, self.state.scatter.n_added
        mean, total = totals.mean(state.centering), totals.trace * state.centering.scale**2
        origin = index_centering(mean, total, totals.weight, state.data.dtype).origin
        earlier = self._bases[0][: priors[0].k] if priors and n_images else None
        terms = [*self._terms, *self._after]
        both, squares, extremes = self.passes.project(
            terms, origin, combined, coefficients, earlier
        )
        codes, earlier_codes = np.hsplit(both, [len(coefficients)])
        return RightProduct(
            self.weighting.centred(codes[: len(self.weighting.roots)]),
            Coordinates(codes[:n_images], squares[:n_images]),
            extremes,
            codes[self._followed].T,
            earlier_codes[:n_images] - earlier_codes[n_images] if priors else earlier_codes,
        )

    def gram_with(self, ranks: Array, combined: Combined, totals: Totals) -> Array:
        """The Gram matrix of the combined rows, followed by M's rows for the images of `ranks`."""
        state = self.state
        images = Images(state.data.sample(ranks))
        gram = self.passes.gram_with(images, totals.mean(state.centering), combined)
        roots = np.concatenate([np.ones(len(combined.gram)), self.weighting.roots[ranks]])
        weighted: Array = gram * np.outer(roots, roots)
        return weighted
