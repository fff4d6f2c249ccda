"""Writing the index: a basis, and every image's code in it."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.encoding import N_NORMS, Encoder, as_codes, block_rows
from streampca.pca.kernels.base import Workload
from streampca.pca.kernels.choice import choose
from streampca.pca.linalg.blocks import Coordinates
from streampca.pca.solver.passes import weighted_gram
from streampca.pca.solver.plan import reading_bytes
from streampca.pca.state import Codes, PCAState, index_centering
from streampca.recipe import Recipe
from streampca.runtime import budget
from streampca.runtime.compute import Compute, Job
from streampca.store import ArrayRef, Segment, Snapshot, Store, vectors
from streampca.store.chunks import ArrayWriter, write_array
from streampca.store.codes import encode_stored, load_encoder
from streampca.store.commit import StoredIndex
from streampca.store.datasets import weights_at
from streampca.store.long_rows import held_bytes, write_rows

_TASK_BYTES = 16 << 20


SegmentCodes = dict[tuple[int, int], ArrayRef]  # By each segment's first position and its stop.


class Encoded(NamedTuple):
    codes: SegmentCodes
    weight: float
    sums: Array  # Weighted, of the codes of the images that are not removed, or 0 with no mean.
    squares: Array  # Likewise, of their outer products.

    @property
    def scatter(self) -> Array:
        scatter: Array = self.squares - np.outer(self.sums, self.sums / self.weight)
        return scatter


def write_index(snapshot: Snapshot, pca: PCAState) -> StoredIndex:
    """An index in the components of `pca`. Its version is still to be set."""
    store, dtype = snapshot.store, vectors.form(snapshot).dtype
    origin, scale, _ = index_centering(pca.mean, pca.total, pca.weight, dtype)
    mean = write_array(store.storage, "models", origin)
    (basis,) = write_rows(store, pca.components, "float32")
    return StoredIndex(0, pca.n_images, mean, basis, scale)


def for_encoding(store: Store, recipe: Recipe, basis_bytes: int, compute: Compute) -> Compute:
    """With as many tasks at once as fit the budget."""
    task_bytes = (
        reading_bytes(store.storage.batch_bytes, recipe.row_bytes)
        + 2 * block_rows(recipe.n_values) * recipe.row_bytes
        + basis_bytes  # A kernel's own form of the basis.
        + 8 * budget.MB
    )
    own_bytes = 5 * basis_bytes  # With the model's own, which is wider.
    return compute.allow("Writing the codes", lambda tasks: own_bytes + tasks * task_bytes).compute


def write_codes(snapshot: Snapshot, index: StoredIndex, found: Codes) -> SegmentCodes:
    """Write the codes that a fit found for all the snapshot's images. Removed ones get zeros."""
    (coordinates, squares), norms = found
    scaled = Coordinates(coordinates / index.scale, squares / index.scale**2)
    live = snapshot.live(0, snapshot.commit.n_rows)
    codes = np.zeros((len(live), coordinates.shape[1] + N_NORMS), np.float32)
    codes[live] = as_codes(scaled, norms / index.scale)
    spans = [(segment.start, segment.stop) for segment in snapshot.segments]
    return {
        span: write_array(snapshot.store.storage, "codes", codes[slice(*span)]) for span in spans
    }


def encode(
    snapshot: Snapshot,
    segments: Sequence[Segment],
    index: StoredIndex,
    weights: Array | None,
    compute: Compute,
) -> Encoded:
    """Write the codes of `segments`, and measure them in the pixels' units."""
    groups: list[list[Segment]] = []
    for segment in segments:
        joins = groups and groups[-1][-1].stop == segment.start
        if (
            joins
            and (segment.stop - groups[-1][0].start) * vectors.form(snapshot).row_bytes
            < _TASK_BYTES
        ):
            groups[-1].append(segment)
        else:
            groups.append([segment])
    jobs = [Job(snapshot.cut(g[0].start, g[-1].stop), g[-1].stop - g[0].start) for g in groups]
    store = snapshot.store
    compute = for_encoding(store, vectors.form(snapshot), held_bytes(store, index.basis), compute)
    shared = functools.partial(_load_encoder, snapshot.cut(0, 0), index)
    return compute.reduce("Encoding", functools.partial(_encode, weights), jobs, _add, shared)


def _load_encoder(snapshot: Snapshot, index: StoredIndex) -> Encoder:
    form = vectors.form(snapshot)
    kernel = choose(Workload(form.dtype, form.n_values, scale=index.scale))
    return replace(load_encoder(snapshot, index), kernel=kernel)


def _encode(weights: Array | None, encoder: Encoder, snapshot: Snapshot) -> Encoded:
    k = len(encoder.basis)
    refs, gram = {}, np.zeros((k + 1, k + 1))
    for segment in snapshot.segments:
        writer = ArrayWriter(
            snapshot.store.storage, "codes", [k + N_NORMS], "float32", expected_rows=segment.n_rows
        )
        for codes in encode_stored(snapshot, encoder, segment.start, segment.stop):
            start = segment.start + writer.n_rows
            writer.append(codes)
            live = np.flatnonzero(snapshot.live(start, start + len(codes)))
            with_ones = codes[live, : k + 1]
            with_ones[:, k] = 1
            gram += weighted_gram(with_ones, weights_at(weights, live + start))
        refs[segment.start, segment.stop] = writer.close()
    # A mean of exactly zero, as where none is taken out, has no rounding to make up for.
    sums = gram[k, :k] * encoder.scale * bool(encoder.mean.any())
    return Encoded(refs, gram[k, k], sums, gram[:k, :k] * encoder.scale**2)


def _add(a: Encoded, b: Encoded) -> Encoded:
    return Encoded(a.codes | b.codes, a.weight + b.weight, a.sums + b.sums, a.squares + b.squares)
