"""The wide solver's first read. It is the only one of whole images, and so checks their bytes."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array, Rows, aligned
from streampca.pca.datasets import split
from streampca.pca.linalg import slabs
from streampca.pca.linalg.blocks import Centering, regrouped, row_squares
from streampca.pca.linalg.estimate import N_PROBES, probes
from streampca.pca.linalg.norms import norms
from streampca.pca.solver.wide.binning import Binning
from streampca.pca.solver.wide.matrix import Earlier, Images, Term
from streampca.pca.solver.wide.state import WideState
from streampca.runtime.compute import Job

_SLAB_VALUES = 1 << 18  # So many stay in the processor's cache, with what is made of them.


class Preview(NamedTuple):
    """For each row of the terms, in working coordinates."""

    binned: list[Array]  # Blocks of (n, bins). Joining them would double their memory.
    probed: Array  # (n, N_PROBES): its products with the probes.
    squares: Array  # Its sum of squares.
    weights: Array  # These two are for the images alone.
    norms: Array  # `linalg.norms`.


def preview(state: WideState, terms: Sequence[Term]) -> Preview:
    plan, centering, jobs = state.plan, state.centering, []
    for term in terms:
        if isinstance(term, Images):
            jobs += [Job(Images(part), part.n_images) for part in split(term.data, plan.n_parts)]
        else:
            jobs.append(Job(term, 0))
    binning = Binning.of(state.data.shape, plan.n_bins, centering.dtype)
    task = functools.partial(_task, binning, centering.scale, centering.dtype, plan.preview_rows)
    with state.compute.broadcast([centering.origin]) as shared:
        found = state.for_preview().reduce("Previewing", task, jobs, _joined, shared)
    state.count_read()
    return found


def _joined(a: Preview, b: Preview) -> Preview:
    return Preview(a.binned + b.binned, *map(np.concatenate, zip(a[1:], b[1:], strict=True)))


def _task(
    binning: Binning, scale: float, dtype: str, height: int, shared: Sequence[Array], term: Term
) -> Preview:
    centering = term.centering(Centering(shared[0], scale, dtype))
    # Overflow shows in the sums, and the solver then starts again in float64.
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(term, Earlier):
            return Preview(*_block(binning, centering, term.rows), np.empty(0), np.empty((0, 2)))
        blocks = (
            Preview(*_block(binning, centering, rows), weights, norms(rows, scale))
            for weights, rows in regrouped(term.data.stream(), min(height, term.data.n_images))
        )
        return functools.reduce(_joined, blocks)


def _block(binning: Binning, centering: Centering, rows: Rows) -> tuple[list[Array], Array, Array]:
    """The rows' bins, products with the probes and squares, from one conversion of each slab."""
    (n_rows, n_values), signs = rows.shape, probes(len(centering.origin))
    binned = np.empty((n_rows, binning.n_bins(n_values)), centering.dtype)
    probed, squares = np.zeros((n_rows, N_PROBES)), np.zeros(n_rows)
    width = binning.strip * max(1, _SLAB_VALUES // max(n_rows, N_PROBES) // binning.strip)
    buffer = aligned((n_rows * width,), centering.dtype)
    for run in slabs.runs(n_values, width):
        own, stored = centering._replace(origin=centering.origin[run]), rows[:, run]
        slab = own.centred(stored, out=buffer[: stored.size].reshape(stored.shape))
        probed += slab @ signs[:, run].astype(slab.dtype).T
        squares += row_squares(slab)
        binned[:, binning.n_bins(run.start) : binning.n_bins(run.stop)] = binning.sums(slab)
    return [binned], probed, squares
