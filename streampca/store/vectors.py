"""The one door through which the solver, the codes, search and recognition read images.

They see each image as a vector: its raw vector, through the store's transform. The raw vector is
the image's embedding if the store has a network, and otherwise its pixels. Only what shows or
copies images reads `store.pixels` itself.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from streampca.arrays import Array, has_gaps
from streampca.errors import NoModelError
from streampca.pca.linalg import slabs
from streampca.pca.linalg.blocks import Pieces
from streampca.pca.linalg.deferred import made
from streampca.pca.transforms.gap_model import GapModel
from streampca.pca.transforms.transform import Transform
from streampca.recipe import Recipe
from streampca.store import columns, pixels
from streampca.store.chunks import CHUNK_BYTES
from streampca.store.commit import StoredTransform
from streampca.store.layers import Layer, raw_layer
from streampca.store.snapshot import Snapshot
from streampca.store.transforms import load_gap_model, load_stand_in, load_transform, load_unfilled


def transform_of(snapshot: Snapshot) -> Transform:
    """As the last fit froze it. It has a gap model only if that fit met gaps outside the mask."""
    if not can_fill(snapshot):
        raise _cannot_fill(snapshot)
    return load_transform(snapshot)


def can_fill(snapshot: Snapshot) -> bool:
    """False where there are gaps, and no fit has yet found what to put in them."""
    commit = snapshot.commit
    has_mean = commit.model or commit.index or (commit.transform and commit.transform.gap_mean)
    return not commit.has_gaps or bool(has_mean)


def _cannot_fill(snapshot: Snapshot) -> NoModelError:
    if snapshot.commit.transform and snapshot.commit.target and not snapshot.commit.model:
        cure = "Leave out `--space pixels`, or run `streampca fit` once the store has such images."
    else:
        cure = "Run `streampca fit` on it."
    return NoModelError(
        f"A missing pixel is filled from a model, and {snapshot.store.name} has none for that "
        f"yet. {cure}"
    )


def form(snapshot: Snapshot) -> Recipe:
    """The shape and type of one vector."""
    return load_unfilled(snapshot).form(snapshot.recipe.raw_form)


def image_form(snapshot: Snapshot) -> Recipe:
    """The form in whose units reconstructions are."""
    return load_unfilled(snapshot).image_form(snapshot.recipe.raw_form)


def is_transformed(snapshot: Snapshot) -> bool:
    """Whether the vectors differ from the pixels by more than their filled gaps."""
    stored = snapshot.commit.transform
    return bool(snapshot.recipe.embedding or (stored and stored.is_asked_for))


def untransformed(snapshot: Snapshot) -> Snapshot:
    """A view whose vectors are the stored pixels. It has no codes, if they are of other vectors."""
    if not is_transformed(snapshot):
        return snapshot
    stored, recipe = snapshot.commit.transform, snapshot.recipe.without_embedding
    plain = stored and StoredTransform(n_masked=stored.n_unseen, gap_mean=stored.pixel_means)
    return snapshot.changed(recipe=recipe, transform=plain, model=None, index=None, extras={})


def unmasked(snapshot: Snapshot) -> Array:
    """Which of a vector's values are not those of masked pixels."""
    factors = load_unfilled(snapshot).factors
    return np.ones(form(snapshot).n_values, bool) if factors is None else factors[:] != 0


def _raw(snapshot: Snapshot) -> Layer:
    return raw_layer(snapshot.recipe)


def take_raw(snapshot: Snapshot, positions: Array, *, check: bool = True) -> Array:
    return pixels.take(snapshot, positions, check=check, layer=_raw(snapshot))


def of_raw(snapshot: Snapshot, rows: Array) -> Array:
    """The vectors of queries, or of other rows in the form of the store's raw vectors."""
    return _Reader(snapshot.changed(has_gaps=has_gaps(rows)))(None, rows)


def stream(snapshot: Snapshot, start: int, stop: int) -> Iterator[Array]:
    """Blocks of the vectors at positions `start` to `stop`, removed images included."""
    return map(made, deferred_stream(snapshot, start, stop))


def deferred_stream(snapshot: Snapshot, start: int, stop: int) -> Iterator[Any]:
    """As `stream`, but the blocks may be `Deferred`."""
    blocks = pixels.stream(snapshot, start, stop, _raw(snapshot))
    placed = ((np.arange(first, first + len(rows)), rows) for first, rows in blocks)
    return (rows for _, rows in _Reader(snapshot).pieces(placed))


def live_stream(snapshot: Snapshot, start: int, stop: int) -> Pieces:
    """(positions, vectors) of the images there that are not removed. They may be `Deferred`."""
    return _Reader(snapshot).pieces(pixels.live_stream(snapshot, start, stop, _raw(snapshot)))


def gathered(snapshot: Snapshot, positions: Array, *, check: bool) -> Pieces:
    """Likewise those at `positions`."""
    step = max(1, snapshot.store.storage.batch_bytes // snapshot.recipe.raw_form.row_bytes)
    runs = (positions[run] for run in slabs.runs(len(positions), step))
    return _Reader(snapshot).pieces((at, take_raw(snapshot, at, check=check)) for at in runs)


def take(snapshot: Snapshot, positions: Sequence[int] | Array, *, check: bool = True) -> Array:
    """The vectors at `positions`, in that order."""
    at = np.asarray(positions, np.int64)
    return _Reader(snapshot)(at, take_raw(snapshot, at, check=check))


def least_run(snapshot: Snapshot, transform: Transform) -> int:
    """The fewest of a vector's values that are worth a read: all, if they cannot be read apart."""
    if snapshot.commit.aids.codes:
        transform = replace(transform, gap_model=None)
    is_apart = transform.is_pixelwise and not snapshot.recipe.embedding
    return columns.least_run(snapshot) if is_apart else snapshot.recipe.raw_form.n_values


def take_run(snapshot: Snapshot, positions: Array, run: slice) -> Any:
    """A run of the values of each vector, where `least_run` is less than all.

    It is unchecked, and may be `Deferred`.
    """
    return _Reader(snapshot).deferring(run)(positions, pixels.take_run(snapshot, positions, run))


def take_unfilled(snapshot: Snapshot, positions: Array) -> Array:
    """As `take`, but with the gaps still open, for a fit to learn from."""
    return _Reader(snapshot).unfilled(positions, take_raw(snapshot, positions))


def read_unfilled(snapshot: Snapshot, start: int, stop: int) -> Array:
    """Likewise those from `start` to `stop`, removed images included."""
    rows = np.concatenate(
        [rows for _, rows in pixels.stream(snapshot, start, stop, _raw(snapshot))]
    )
    return _Reader(snapshot).unfilled(np.arange(start, stop), rows)


def hidden(snapshot: Snapshot, positions: Array) -> Array:
    """(n, D): which values a fit is hiding from itself, in images that have any such."""
    at, ref, _ = snapshot.commit.aids
    assert ref is not None
    bits = snapshot.load(ref)[0][np.searchsorted(at, positions)]
    return np.unpackbits(bits, axis=1, count=snapshot.recipe.n_values).view(bool)


class _Reader:
    """Turns the raw vectors at some positions into vectors. Queries have no positions."""

    def __init__(self, snapshot: Snapshot) -> None:
        if not can_fill(snapshot):
            raise _cannot_fill(snapshot)
        self._snapshot, self._transform = snapshot, load_unfilled(snapshot)

    @cached_property
    def _gap_model(self) -> GapModel:
        found = load_gap_model(self._snapshot) or load_stand_in(self._snapshot)
        assert found is not None
        return found

    def __call__(self, positions: Array | None, rows: Array, run: slice = slice(None)) -> Array:
        snapshot = self._snapshot
        if not snapshot.commit.has_gaps:
            return self._transform(rows, run)
        vectors = self.unfilled(positions, rows, run)
        if not has_gaps(vectors):
            return vectors
        codes, is_whole = self._known_codes(positions), rows.shape[1] == snapshot.recipe.n_values
        if not (is_whole or codes is not None or self._gap_model.is_pixelwise):
            assert positions is not None  # These gaps came after the fit, which foresaw none.
            return np.stack([take(snapshot, one)[0, run].copy() for one in positions[:, None]])
        vectors = vectors.copy() if vectors is rows else vectors
        self._gap_model.fill(vectors, run, codes)
        return vectors

    def deferring(self, run: slice = slice(None)) -> Callable[[Array, Array], Any]:
        """What does as a call does, but leaves the work for later unless there are gaps to fill."""
        if self._snapshot.commit.has_gaps:
            return partial(self, run=run)
        defer = self._transform.deferring(np.dtype(self._snapshot.recipe.raw_form.dtype), run)
        return lambda _, rows: defer(rows)

    def pieces(self, placed: Pieces) -> Pieces:
        """Vectors may be wider than pixels, so the pieces are cut to the size of a chunk."""
        convert, height = self.deferring(), max(1, CHUNK_BYTES // form(self._snapshot).row_bytes)
        for at, rows in placed:
            for run in slabs.runs(len(rows), height):
                yield at[run], convert(at[run], rows[run])

    def unfilled(self, positions: Array | None, rows: Array, run: slice = slice(None)) -> Array:
        vectors, at = self._transform.unfilled(rows, run), self._snapshot.commit.aids.hidden_at
        if at and positions is not None and len(which := np.flatnonzero(np.isin(positions, at))):
            vectors = vectors.copy() if vectors is rows else vectors
            for row in which:
                vectors[row, hidden(self._snapshot, positions[[row]])[0, run]] = np.nan
        return vectors

    def _known_codes(self, positions: Array | None) -> Array | None:
        if positions is None or (ref := self._snapshot.commit.aids.codes) is None:
            return None
        codes, chunks = np.empty((len(positions), ref.shape[1])), positions // ref.chunk_rows
        for chunk in np.unique(chunks).tolist():
            first, is_in = chunk * ref.chunk_rows, chunks == chunk
            rows = self._snapshot.load_run(ref, slice(first, first + ref.chunk_rows))
            codes[is_in] = rows[positions[is_in] - first]
        return codes
