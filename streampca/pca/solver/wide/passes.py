"""The wide solver's products. Each is one Dask graph, with a task for each band of columns."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streampca.arrays import Array, Rows
from streampca.pca.linalg import slabs, tall
from streampca.pca.linalg.blocks import Centering, Centred
from streampca.pca.linalg.estimate import N_PROBES
from streampca.pca.solver.wide.matrix import Term, tiles
from streampca.pca.solver.wide.state import WideState
from streampca.runtime.compute import Job

T = TypeVar("T", bound=tuple[Any, ...])
_GRAM_COLUMNS = 1024  # So many of each row stay in the processor's cache, in float64.
_AMPLIFYING = 4  # Chosen. Rows that cancel more than so many times are combined in float64.


class Combined(NamedTuple):
    """Rows of D values that a pass made. Others are given by their coefficients in these."""

    rows: Rows  # In the workspace.
    gram: Array  # In float64.

    def squares(self, coefficients: Array) -> Array:
        """The squared lengths of `coefficients @ rows`."""
        squares: Array = np.maximum(np.vecdot(coefficients @ self.gram, coefficients), 0)
        return squares

    def in_precision(self, coefficients: Array) -> Array:
        """`coefficients`, in the least precision that leaves their rows all their digits."""
        parts = np.square(coefficients) @ np.diag(self.gram)
        cancels = parts > _AMPLIFYING**2 * self.squares(coefficients)
        return coefficients if cancels.any() else coefficients.astype(self.rows.dtype)


class _Reader(NamedTuple):
    """A task gets the origin apart from this, as it is too large to go in the graph."""

    terms: Sequence[Term]
    scale: float
    dtype: str
    height: int

    def tiles(self, origin: Array, run: slice) -> Iterator[tuple[slice, Centred]]:
        return tiles(self.terms, Centering(origin, self.scale, self.dtype), run, self.height)


class WidePasses:
    """X is the matrix of some terms' rows. Working rows are discarded when `cleanup` closes."""

    def __init__(self, state: WideState, cleanup: contextlib.ExitStack) -> None:
        self._state, self._cleanup = state, cleanup

    def _working_rows(self, n_rows: int, dtype: str) -> Rows:
        workspace = self._state.workspace
        rows = workspace.empty([n_rows], self._state.n_values, dtype, lasting=False)
        if not workspace.is_in_memory:  # There the callback would keep them alive.
            self._cleanup.callback(workspace.discard, rows)
        return rows

    def for_tasks(self, rows: Rows) -> Rows:
        """`rows` in a form that is small to send to a cluster."""
        if self._state.compute.is_local or not isinstance(rows, np.ndarray):
            return rows
        copy = self._working_rows(len(rows), rows.dtype.name)
        copy[:, 0:] = rows
        return copy

    def _reader(self, terms: Sequence[Term]) -> _Reader:
        _, scale, dtype = self._state.centering
        return _Reader(terms, scale, dtype, self._state.plan.tile_rows)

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
        coefficients: Array,
        kept: tuple[Array, Rows] | None,
        sketches: Sequence[Rows],
    ) -> tuple[Combined, Array]:
        """New combined rows, and the last row of `coefficients @ X`, summed in float64.

        The rows are, in order: those `kept` from the last pass, which are given as coefficients
        and its rows; the other rows of `coefficients @ X`; and the sum of any `sketches`.
        """
        origin, _, dtype = self._state.centering
        of_earlier, earlier = kept or (np.empty((0, 0)), None)
        n_rows = len(of_earlier) + len(coefficients) - 1 + (N_PROBES if sketches else 0)
        rows = self._working_rows(n_rows, dtype)
        task = functools.partial(_combine, self._reader(terms), earlier, sketches, rows)
        arrays = [origin, of_earlier.astype(dtype), coefficients.astype(dtype)]
        gram, sums = self._over_bands(title, task, arrays, max(n_rows, of_earlier.shape[1]))
        if earlier is not None:
            self._state.workspace.discard(earlier)
        return Combined(rows, gram), np.concatenate(sums)

    def project(
        self,
        terms: Sequence[Term],
        origin: Array,
        combined: Combined,
        coefficients: Array,
        more: Rows | None,
    ) -> tuple[Array, Array, Array]:
        """X's codes about `origin`, in V = `coefficients @ combined.rows` and then in `more`.

        Also X's sums of squares, and the `tall.extremes` of V in each band, (len(V), bands).
        """
        task = functools.partial(_project, self._reader(terms), combined.rows, more)
        arrays = [origin, combined.in_precision(coefficients)]
        codes, squares, extremes = self._over_bands("Projecting", task, arrays, len(combined.rows))
        return codes, squares, np.column_stack(extremes)

    def gram_with(self, few: Term, origin: Array, combined: Combined) -> Array:
        """The Gram matrix of the combined rows followed by a few images less `origin`."""
        task = functools.partial(_overlaps, self._reader([few]), combined.rows)
        (last,) = self._over_bands("Estimating", task, [origin], len(combined.rows))
        return np.block([[combined.gram, last[:, : len(combined.gram)].T], [last]])

    def write(self, combined: Combined, basis: Array, k: int, sketch: Array) -> tuple[Rows, Rows]:
        """A basis of `k` components and a sketch, to last, from their coefficients."""
        state, (_, scale, dtype) = self._state, self._state.centering
        empty = functools.partial(state.workspace.empty, n_values=state.n_values, lasting=True)
        # In the pixels' units, a sketch may be outside float32's range.
        sketch_dtype = dtype if scale == 1 else "float64"
        made = empty([k, len(basis) - k], dtype=dtype), empty([N_PROBES], dtype=sketch_dtype)
        arrays = [combined.in_precision(basis), sketch.astype(sketch_dtype)]
        task = functools.partial(_write, combined.rows, made)
        self._over_bands("Writing", task, arrays, len(combined.rows))
        for rows in made:
            state.workspace.seal(rows)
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
    of_earlier: Array,
    coefficients: Array,
) -> tuple[Array, list[Array]]:
    sums = np.zeros(run.stop - run.start)
    # Not `zeros`: its pages would fault twice, once for reading and once for writing.
    band = np.full((len(rows), len(sums)), 0, rows.dtype)
    if earlier is not None:
        band[: len(of_earlier)] = of_earlier @ earlier[:, run]
    new = band[len(of_earlier) :][: len(coefficients) - 1]
    for places, images in reader.tiles(origin, run):
        for columns, slab in images.slabs():
            products = coefficients[:, places] @ slab
            new[:, columns] += products[:-1]
            sums[columns] += products[-1]
    for sketch in sketches:
        band[-N_PROBES:] += sketch[:, run].astype(np.float64) / reader.scale**2
    rows[:, run] = band
    return _inner(band, band), [sums]


def _project(
    reader: _Reader, rows: Rows, more: Rows | None, run: slice, origin: Array, coefficients: Array
) -> tuple[Array, Array, list[Array]]:
    onto = (coefficients @ rows[:, run]).astype(rows.dtype, copy=False)
    extremes = tall.extremes(onto)
    if more is not None:
        onto = np.concatenate([onto, more[:, run]], dtype=rows.dtype)
    found = [images.project(onto, "float64") for _, images in reader.tiles(origin, run)]
    codes, squares = map(np.concatenate, zip(*found, strict=True))
    return codes, squares, [extremes]


def _overlaps(reader: _Reader, rows: Rows, run: slice, origin: Array) -> tuple[Array]:
    blocks = [images.take(np.arange(len(images.rows))) for _, images in reader.tiles(origin, run)]
    few = np.concatenate(blocks)
    return (np.hstack([_inner(few, rows[:, run]), _inner(few, few)]),)


def _write(rows: Rows, made: Sequence[Rows], run: slice, *coefficients: Array) -> tuple[()]:
    band = rows[:, run]
    for out, own in zip(made, coefficients, strict=True):
        out[:, run] = own @ band
    return ()
