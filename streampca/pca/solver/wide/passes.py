"""The wide solver's products. Each is one Dask graph, with a task for each band of columns."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streampca.arrays import Array, Rows
from streampca.pca.linalg import slabs, tall
from streampca.pca.linalg.blocks import Centering
from streampca.pca.linalg.estimate import N_PROBES
from streampca.pca.solver.wide.matrix import Term, tiles
from streampca.pca.solver.wide.plan import WideState
from streampca.runtime.compute import Job

T = TypeVar("T", bound=tuple[Any, ...])
_GRAM_COLUMNS = 1024  # So many of each row stay in the processor's cache, in float64.
_AMPLIFYING = 4  # Chosen. Rows that cancel more than so many times are combined in float64.


class Long(NamedTuple):
    """Rows of D values in the workspace."""

    rows: Rows
    gram: Array  # In float64.

    def in_precision(self, weights: Array) -> Array:
        """`weights`, in the least precision that leaves `weights @ rows` its own digits."""
        parts = np.square(weights) @ np.diag(self.gram)
        cancels = parts > _AMPLIFYING**2 * np.vecdot(weights @ self.gram, weights)
        return weights if cancels.any() else weights.astype(self.rows.dtype)


class Projection(NamedTuple):
    """Of the terms' rows, onto some rows V."""

    codes: Array
    squares: Array
    extremes: list[Array]  # For each band, the first of the largest entries of each row of V.


class _Reader(NamedTuple):
    terms: Sequence[Term]
    centering: Centering  # A task puts in the origin, which is too large to go in the graph.
    height: int

    def tiles(self, origin: Array, run: slice) -> Any:
        return tiles(self.terms, self.centering._replace(origin=origin), run, self.height)


class WidePasses:
    """What it puts in the workspace is discarded when `cleanup` closes."""

    def __init__(self, state: WideState, cleanup: contextlib.ExitStack) -> None:
        self._state, self._cleanup = state, cleanup

    def _scratch(self, n_rows: int, dtype: str) -> Rows:
        workspace = self._state.workspace
        rows = workspace.empty([n_rows], self._state.n_values, dtype, lasting=False)
        if not workspace.is_in_memory:  # There the callback would keep them alive.
            self._cleanup.callback(workspace.discard, rows)
        return rows

    def for_tasks(self, rows: Rows) -> Rows:
        """`rows` in a form that is small to send to a cluster."""
        if self._state.compute.is_local or not isinstance(rows, np.ndarray):
            return rows
        copy = self._scratch(len(rows), rows.dtype.name)
        copy[:, 0:] = rows
        return copy

    def _reader(self, terms: Sequence[Term]) -> _Reader:
        centering = self._state.centering._replace(origin=np.empty(0))
        return _Reader(terms, centering, self._state.plan.tile_rows)

    def _over_bands(
        self, title: str, task: Callable[..., T], arrays: Sequence[Array], n_rows: int
    ) -> T:
        """The sum, field by field, of `task(run, *arrays)` over the bands."""
        state, bands = self._state, self._state.plan.bands
        counts = np.diff(np.linspace(0, state.scatter.n_added, len(bands) + 1, dtype=np.int64))
        jobs = list(map(Job, bands, counts.tolist()))
        with state.compute.broadcast(arrays) as shared:
            leaf = functools.partial(_leaf, task)
            total: T = state.for_pass(n_rows).reduce(title, leaf, jobs, _add, shared)
        return total

    def combine(
        self,
        title: str,
        terms: Sequence[Term],
        shares: Array,
        kept: tuple[Array, Rows] | None,
        sketches: Sequence[Rows],
    ) -> tuple[Long, Array]:
        """New long rows, and the last row of `shares @ X` summed in float64.

        They are, in order: some weights times earlier long rows, if any are `kept`; the other
        rows of `shares @ X`; and the sum of the `sketches`, if there are any.
        """
        origin, _, dtype = self._state.centering
        weights, earlier = kept or (np.empty((0, 0)), None)
        n_rows = len(weights) + len(shares) - 1 + N_PROBES * bool(sketches)
        rows = self._scratch(n_rows, dtype)
        task = functools.partial(_combine, self._reader(terms), earlier, sketches, rows)
        arrays = [origin, weights.astype(dtype), shares.astype(dtype)]
        gram, sums = self._over_bands(title, task, arrays, max(n_rows, weights.shape[1]))
        if earlier is not None:
            self._state.workspace.discard(earlier)
        return Long(rows, gram), np.concatenate(sums)

    def project(
        self, terms: Sequence[Term], origin: Array, weights: Array, long: Long, more: Rows | None
    ) -> Projection:
        """Onto `weights @ long.rows` and then `more`, about `origin`."""
        task = functools.partial(_project, self._reader(terms), long.rows, more)
        arrays = [origin, long.in_precision(weights)]
        return Projection(*self._over_bands("Projecting", task, arrays, len(long.rows)))

    def gram_with(self, term: Term, origin: Array, long: Long) -> Array:
        """The Gram matrix of the long rows followed by a few images less `origin`."""
        task = functools.partial(_overlaps, self._reader([term]), long.rows)
        (last,) = self._over_bands("Checking", task, [origin], len(long.rows))
        return np.block([[long.gram, last[:, : len(long.gram)].T], [last]])

    def write(self, long: Long, basis: Array, k: int, sketch: Array) -> tuple[Rows, Rows]:
        """Those two combinations of the long rows, to last."""
        state, (_, scale, dtype) = self._state, self._state.centering
        empty = functools.partial(state.workspace.empty, n_values=state.n_values, lasting=True)
        # In the pixels' units, a sketch may be outside float32's range.
        made = (
            empty([k, len(basis) - k], dtype=dtype),
            empty([N_PROBES], dtype=dtype if scale == 1 else "float64"),
        )
        with contextlib.ExitStack() as on_failure:
            for rows in made:
                on_failure.callback(state.workspace.discard, rows)
            task = functools.partial(_write, long.rows, made)
            arrays = [long.in_precision(basis), sketch.astype(made[1].dtype)]
            self._over_bands("Writing", task, arrays, len(long.rows))
            for rows in made:
                state.workspace.keep(rows)
            on_failure.pop_all()
        return made


def _leaf(task: Callable[..., T], shared: Sequence[Array], run: slice) -> T:
    # Overflow shows in the sums, and the solver then starts again in float64.
    with np.errstate(over="ignore", invalid="ignore"):
        return task(run, *shared)


def _add(a: Any, b: Any) -> Any:
    """Arrays add, and lists join in the order of the bands."""
    return tuple(left + right for left, right in zip(a, b, strict=True))


def _inner(a: Array, b: Array) -> Array:
    """`a @ b.T`, multiplied in float64: the basis is only as orthonormal as this is right."""
    out = np.zeros((len(a), len(b)))
    for run in slabs.runs(a.shape[1], _GRAM_COLUMNS):
        left = a[:, run].astype(np.float64)
        out += left @ (left if b is a else b[:, run].astype(np.float64)).T
    return out


def _combine(
    reader: _Reader,
    earlier: Rows | None,
    sketches: Sequence[Rows],
    rows: Rows,
    run: slice,
    origin: Array,
    weights: Array,
    shares: Array,
) -> tuple[Array, list[Array]]:
    band, sums = (
        np.full((len(rows), run.stop - run.start), 0, rows.dtype),
        np.zeros(run.stop - run.start),
    )
    if earlier is not None:
        band[: len(weights)] = weights @ earlier[:, run]
    new = band[len(weights) :][: len(shares) - 1]
    for places, images in reader.tiles(origin, run):
        for columns, slab in images.slabs():
            products = shares[:, places] @ slab
            new[:, columns] += products[:-1]
            sums[columns] += products[-1]
    for sketch in sketches:
        band[-N_PROBES:] += sketch[:, run].astype(np.float64) / reader.centering.scale**2
    rows[:, run] = band
    return _inner(band, band), [sums]


def _project(
    reader: _Reader, rows: Rows, more: Rows | None, run: slice, origin: Array, weights: Array
) -> tuple[Array, Array, list[Array]]:
    onto = (weights @ rows[:, run]).astype(rows.dtype, copy=False)
    extremes = tall.extremes(onto)
    if more is not None:
        onto = np.concatenate([onto, more[:, run]], dtype=rows.dtype)
    found = [images.project(onto, "float64") for _, images in reader.tiles(origin, run)]
    codes, squares = map(np.concatenate, zip(*found, strict=True))
    return codes, squares, [extremes]


def _overlaps(reader: _Reader, rows: Rows, run: slice, origin: Array) -> tuple[Array]:
    tiles = reader.tiles(origin, run)
    few = np.concatenate([images.take(np.arange(len(images.rows))) for _, images in tiles])
    return (np.hstack([_inner(few, rows[:, run]), _inner(few, few)]),)


def _write(rows: Rows, made: Sequence[Rows], run: slice, *weights: Array) -> tuple[()]:
    band = rows[:, run]
    for out, own in zip(made, weights, strict=True):
        out[:, run] = own @ band
    return ()
