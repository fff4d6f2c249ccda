"""Block Krylov passes on the short side, with thick restarts, judged as any others are."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import tall
from streampca.pca.linalg.blocks import Coordinates
from streampca.pca.linalg.estimate import N_PROBES
from streampca.pca.solver.iterate import N_AUGMENTATION, Approximation, Iterate
from streampca.pca.solver.plan import N_WORST_ROWS
from streampca.pca.solver.scatter import Product
from streampca.pca.solver.state import PrecisionError, no_variance
from streampca.pca.solver.stopping import StoppingRule
from streampca.pca.solver.wide.matrix import Earlier, Images, Term, Weighting
from streampca.pca.solver.wide.passes import Projection, WidePasses
from streampca.pca.solver.wide.plan import WideState, fits_long_side
from streampca.pca.solver.wide.ritz import Ritz
from streampca.pca.solver.wide.start import start
from streampca.pca.solver.wide.survey import survey
from streampca.pca.state import Codes, PCAState, index_centering


class _Pass(NamedTuple):
    ritz: Ritz
    iterate: Iterate
    inherited: Array  # The sum of the earlier states' sketches, in the iterate's coordinates.
    projection: Projection


class WideIteration:
    def __init__(self, state: WideState, cleanup: contextlib.ExitStack) -> None:
        self._state, self._passes = state, WidePasses(state, cleanup)
        self._stopping = StoppingRule(state)
        self._last: _Pass | None = None
        scatter, for_tasks = state.scatter, self._passes.for_tasks
        self._bases = [for_tasks(pca.basis) for pca in scatter.priors]
        self._sketches = [for_tasks(pca.sketch) for pca in scatter.priors]
        self._terms: list[Term] = [Images(scatter.added)] if scatter.added else []
        self._terms += [Earlier(for_tasks(pca.mean[None]), is_mean=True) for pca in scatter.priors]
        self._terms += map(Earlier, self._bases)
        # The rows whose signs to follow are projected where the first earlier basis would be.
        signs = state.warm.signs if state.warm else None
        is_apart = signs is not None and not scatter.priors
        self._followed = [Earlier(for_tasks(signs))] if signs is not None and is_apart else []
        self._n_followed = 0 if signs is None else len(signs)

    def run(self) -> tuple[PCAState, Codes | None, float | None]:
        """The state; for a fit, its images' codes; and for an update, `new_explained`."""
        state, rows = self._state, self._start()
        recall = state.scatter.checkpoint or (lambda _, run: run())
        while True:
            # A pass that is recalled leaves no long rows, so the next one multiplies all of Q.
            step, self._last = partial(self._step, rows, self._last and self._last.ritz), None
            values, total, error_ratio, kept, new = recall([rows], step)
            if self._stopping.is_done(values, float(total), float(error_ratio)) or not len(new):
                break
            rows = self._weighting.widened(np.concatenate([kept, new]), state.width, state.rng)
        if self._last is None:
            self._stopping.history.pop()
            step()
        assert self._last is not None
        return self._finish(self._last)

    def _start(self) -> Array:
        state, priors = self._state, self._state.scatter.priors
        if state.scatter.n_images < 2:
            raise no_variance(1)
        found = survey(state, self._terms)
        if not np.isfinite(found.squares).all():
            raise PrecisionError
        weights = np.concatenate([found.weights, [pca.weight for pca in priors]])
        eigenvalues = [pca.eigenvalues / state.centering.scale**2 for pca in priors]
        roots = np.sqrt(np.concatenate([weights, *eigenvalues]))
        unit = np.pad(np.sqrt(weights / weights.sum()), (0, len(roots) - len(weights)))
        self._weighting, self._survey = Weighting(roots, unit), found._replace(binned=[])
        return start(state, self._weighting, found.binned)

    def _step(self, rows: Array, before: Ritz | None) -> Sequence[Any]:
        """One pass with Q = `rows`, whose first rows are those that `before` said to keep.

        Gives its eigenvalues, the trace, its error ratio, the rows to keep, and rows to add.
        """
        state, n_images = self._state, self._state.scatter.n_added
        ritz, product = self._combine(rows, before)
        iterate, inherited = self._judged(ritz, product, ritz.long.gram)
        if iterate.is_short and fits_long_side(state.plan.sizes, state.compute, "float64"):
            raise PrecisionError  # On the long side, fainter components can be told from rounding.
        projection = self._project(ritz, iterate)
        codes, squares = projection.codes[:n_images, : iterate.k], projection.squares[:n_images]
        residuals = Coordinates(codes, squares).residuals * self._survey.weights
        worst = np.sort(np.argsort(-residuals, kind="stable")[:N_WORST_ROWS])
        if state.scatter.added and not state.plan.is_complete:
            images = Images(state.scatter.added.sample(worst))
            gram = self._passes.gram_with(images, self._mean(product), ritz.long)
            roots = np.concatenate([np.ones(len(ritz.long.gram)), self._weighting.roots[worst]])
            iterate, inherited = self._judged(ritz, product, gram * np.outer(roots, roots))
        self._last = _Pass(ritz, iterate, inherited, projection)
        kept = ritz.kept_rows
        products = projection.codes[: rows.shape[1], : len(projection.extremes[0])]
        promising = np.zeros((len(worst), rows.shape[1]))
        promising[np.arange(len(worst)), worst] = 1
        promising = np.concatenate([self._weighting.centred(products), promising])
        new = tall.extension(np.concatenate([self._weighting.unit[None], kept]), promising)
        return ritz.eigenvalues, product.total, iterate.error_ratio, kept, new

    def _combine(self, rows: Array, before: Ritz | None) -> tuple[Ritz, Product]:
        """W = `rows` @ M, with the sketch of what it leaves of M, and the exact sums."""
        state, weighting, found = self._state, self._weighting, self._survey
        probed = weighting.centred(found.probed)
        left = probed - probed @ rows.T @ rows
        weights = np.pad(found.weights, (0, rows.shape[1] - len(found.weights)))
        n_kept = len(before.kept_rows) if before else 0
        shares = np.vstack([weighting.shares(rows[n_kept:]), weighting.shares(left), weights])
        kept = (before.kept_weights, before.long.rows) if before else None
        title = f"Pass {len(self._stopping.history) + 1}"
        long, sums = self._passes.combine(title, self._terms, shares, kept, self._sketches)
        state.count_read()
        if not np.isfinite(long.gram).all():
            raise PrecisionError
        ritz, product = Ritz.of(rows, long, probed, state.width), self._totals(sums)
        if product.total <= 0 or not len(ritz.eigenvalues):
            raise no_variance(state.scatter.n_images)
        return ritz, product

    def _totals(self, sums: Array) -> Product:
        """From the weighted sum of the images. Its sketch and its worst rows are left empty."""
        (origin, scale, _), found = self._state.centering, self._survey
        weight, squares = found.weights.sum(), found.weights @ found.squares[: len(found.weights)]
        for pca in self._state.scatter.priors:
            shift = (pca.mean - origin) / scale
            weight, sums = weight + pca.weight, sums + pca.weight * shift
            squares += pca.total / scale**2 + pca.weight * (shift @ shift)
        offset = sums / weight
        total = float(squares - weight * (offset @ offset))
        return Product(np.empty(0), float(weight), offset, total, np.empty(0), None)

    def _mean(self, product: Product) -> Array:
        origin, scale, _ = self._state.centering
        mean: Array = origin + product.offset * scale
        return mean

    def _judged(self, ritz: Ritz, product: Product, gram: Array) -> tuple[Iterate, Array]:
        """`gram` is that of the long rows, and then of any worst-explained images.

        The estimates need only lengths and angles, so short rows with that Gram matrix will do.
        """
        long, worst = np.split(tall.gram_root(gram), [len(ritz.long.gram)])
        approximation = Approximation(
            ritz.eigenvalues, ritz.basis @ long, ritz.sketch @ long, worst
        )
        inherited = long[-N_PROBES:] * bool(self._sketches)
        return Iterate.of(self._state, product, approximation, self._stopping.history), inherited

    def _project(self, ritz: Ritz, iterate: Iterate) -> Projection:
        """Onto the components if they seem right, and otherwise onto all that a next pass needs."""
        state, product, priors = self._state, iterate.product, self._state.scatter.priors
        weights = ritz.basis
        if iterate.error_ratio > 1:
            sketched = ritz.sketch[: N_AUGMENTATION // 2]
            lengths = np.sqrt(np.abs(np.vecdot(sketched @ ritz.long.gram, sketched)))
            weights = np.concatenate([weights, sketched[lengths > 0] / lengths[lengths > 0, None]])
        elif state.options.k >= 1 or not priors:  # An update's share may yet take more of them.
            weights = weights[: iterate.k]
        total = product.total * state.centering.scale**2
        origin = index_centering(
            self._mean(product), total, product.weight, state.data.dtype
        ).origin
        old = self._bases[0][: priors[0].k] if priors and state.scatter.added else None
        state.count_read(iterate.error_ratio > 1)
        return self._passes.project(
            [*self._terms, *self._followed], origin, weights, ritz.long, old
        )

    def _finish(self, last: _Pass) -> tuple[PCAState, Codes | None, float | None]:
        (ritz, iterate, inherited, projection), state = last, self._state
        scale, priors, n_images = state.centering.scale, state.scatter.priors, state.scatter.n_added
        pca = iterate.conclude(inherited * scale**2)
        overlaps = projection.codes[n_images + len(priors) :][: self._n_followed, : pca.k].T
        signs = np.ones(len(ritz.basis))
        signs[: pca.k] = tall.signs(np.column_stack(projection.extremes)[: pca.k], overlaps)
        # From here until they are written, the basis and the sketch are weights of the long rows.
        sketch = ritz.sketch + np.eye(len(ritz.long.gram))[-N_PROBES:] * bool(priors)
        pca = replace(pca, basis=ritz.basis * signs[:, None], sketch=sketch * scale**2)
        codes, explained = None, None
        if not priors:
            found = projection.codes[:n_images, : pca.k] * signs[: pca.k] * scale
            coordinates = Coordinates(found, projection.squares[:n_images] * scale**2)
            codes, centred = (
                Codes(coordinates, self._survey.norms * scale),
                self._weighting.centred(found),
            )
            pca = pca.measured(centred @ centred.T, (ritz.probed * signs)[:, : pca.k])
        elif n_images:
            explained = self._new_explained(projection, pca.mean)
        basis, long_sketch = self._passes.write(
            ritz.long, np.asarray(pca.basis), pca.k, np.asarray(pca.sketch)
        )
        return replace(pca, basis=basis, sketch=long_sketch), codes, explained

    def _new_explained(self, projection: Projection, mean: Array) -> float | None:
        """The share of the new images' squares, about the first state's mean, that it explained."""
        scale, priors, weights = (
            self._state.centering.scale,
            self._state.scatter.priors,
            self._survey.weights,
        )
        codes = projection.codes[: len(weights) + 1, -priors[0].k :]  # The last is that mean's.
        along = weights @ np.square(codes[:-1] - codes[-1]).sum(axis=1)
        # About the joint mean, the new images sum to the opposite of the earlier ones.
        shift = (priors[0].mean - mean) / scale
        across = sum(pca.weight * ((pca.mean - mean) / scale @ shift) for pca in priors)
        squares = weights @ (projection.squares[: len(weights)] + shift @ shift) + 2 * across
        return float(np.clip(along / squares, 0, 1)) if squares > 0 else None
