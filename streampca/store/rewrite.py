"""Copying segments: to join small ones, to leave out removed images, or into another store."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from streampca.arrays import Array
from streampca.pca.encoding import N_NORMS
from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute
from streampca.store import embeddings, pixels
from streampca.store.catalogue import Catalogue
from streampca.store.chunks import ArrayRef, ArrayWriter, image_writer
from streampca.store.codes import read_codes
from streampca.store.commit import Commit, Segment
from streampca.store.layers import EMBEDDINGS, PIXELS, Layer
from streampca.store.log import Store
from streampca.store.long_rows import held_bytes
from streampca.store.snapshot import Snapshot

_LEAST_JOINED = 4
_ALWAYS_JOINED_BYTES = 1 << 20
_LEAST_ROW_BYTES = 512  # A tiny image still has its name and its code.


def _row_bytes(commit: Commit) -> int:
    forms = (commit.recipe, commit.recipe.raw_form) if commit.recipe else ()
    return max([_LEAST_ROW_BYTES, *(form.row_bytes for form in forms)])


def full_rows(commit: Commit) -> int:
    """The length from which a segment is left as it is."""
    row_bytes = _row_bytes(commit)
    return max(1, min(max(commit.n_rows * row_bytes // 64, 8 << 20), 64 << 20) // row_bytes)


def home(segment: Segment) -> str | None:
    """The linked array that holds its pixels, if any. Only segments of one home can be joined."""
    return None if segment.images else segment.first[0]


def small_tail(commit: Commit) -> Sequence[Segment]:
    """The last segments, if they are now worth joining.

    A segment only joins others that add up to a fair part of its size, so an image is copied a
    logarithmic number of times, and about as many small segments remain.
    """
    full, always = full_rows(commit), _ALWAYS_JOINED_BYTES // _row_bytes(commit)
    segments, first, n_rows = commit.segments, len(commit.segments), 0
    while first and n_rows < 4 * full:
        segment = segments[first - 1]
        limit = min(max(2 * n_rows, always), full) if n_rows else full
        if home(segment) != home(segments[-1]) or segment.n_rows >= limit:
            break
        first, n_rows = first - 1, n_rows + segment.n_rows
    return segments[first:] if len(segments) - first >= _LEAST_JOINED else ()


def for_copying(snapshot: Snapshot, compute: Compute) -> Compute:
    """With as many `copier` tasks at once as fit the budget."""
    commit = snapshot.commit
    # A task holds chunks on their way in and out, and its segments' names in Python's form.
    names_bytes = max(
        (8 * (s.strings.n_bytes + s.rows.n_bytes) for s in commit.segments), default=0
    )
    task_bytes = 40 * MB + 4 * _row_bytes(commit) + names_bytes
    if commit.index and not all(segment.codes for segment in commit.segments):
        task_bytes += held_bytes(snapshot.store, commit.index.basis)  # It may encode some images.
    return compute.allow("Copying the images", lambda tasks: tasks * task_bytes).compute


def copier(
    snapshot: Snapshot,
    segments: Sequence[Segment],
    left_out: Array | None = None,
    into: tuple[Store, bool] | None = None,
) -> Callable[[], Segment]:
    """A task that writes neighbouring segments as one, without the positions `left_out`.

    Something must be left. `into` is another store, and whether it is compressed. The codes do
    not go there.
    """
    part = snapshot.cut(segments[0].start, segments[-1].stop)
    return functools.partial(_copy, part, np.empty(0) if left_out is None else left_out, into)


def _copy(snapshot: Snapshot, left_out: Array, into: tuple[Store, bool] | None) -> Segment:
    masks = ((s, ~np.isin(np.arange(s.start, s.stop), left_out)) for s in snapshot.segments)
    used = {segment: keep for segment, keep in masks if keep.any()}
    catalogue = Catalogue.join(snapshot.catalogue(s).select(keep) for s, keep in used.items())
    store, compressed = into or (snapshot.store, snapshot.commit.compressed)
    start, index, images, codes = snapshot.segments[0].start, snapshot.commit.index, None, None
    if any(segment.images for segment in used):
        pieces = _kept(used, functools.partial(_rows, snapshot, PIXELS))
        writer = image_writer(store.storage, snapshot.recipe, len(catalogue), compressed)
        images = writer.write_all(pieces)
    if into is None and index and any(segment.codes for segment in used):
        shape = [index.basis.shape[0] + N_NORMS]
        writer = ArrayWriter(store.storage, "codes", shape, "float32", expected_rows=len(catalogue))
        codes = writer.write_all(_kept(used, lambda s: read_codes(snapshot, s.start, s.stop)))
    more = _embeddings(snapshot, used, store, len(catalogue)) if snapshot.recipe.embedding else {}
    stamps = {segment.link_stamp for segment in used}
    stamp = stamps.pop() if len(stamps) == 1 else None
    return catalogue.write(
        store.storage, images, start=start, codes=codes, link_stamp=stamp, **more
    )


def _embeddings(
    snapshot: Snapshot, used: dict[Segment, Array], into: Store, n_rows: int
) -> dict[str, ArrayRef]:
    inputs = np.concatenate(
        [embeddings.input_digests(snapshot, s)[keep] for s, keep in used.items()]
    )
    writer = embeddings.EmbeddingWriter(into.storage, snapshot.recipe, n_rows)
    return writer.write_all(_kept(used, functools.partial(_rows, snapshot, EMBEDDINGS)), inputs)


def _rows(snapshot: Snapshot, layer: Layer, segment: Segment) -> Iterator[Array]:
    return (rows for _, rows in pixels.stream(snapshot, segment.start, segment.stop, layer))


def _kept(
    masks: dict[Segment, Array], read: Callable[[Segment], Iterable[Array]]
) -> Iterator[Array]:
    for segment, keep in masks.items():
        for rows in read(segment):
            yield rows[keep[: len(rows)]]
            keep = keep[len(rows) :]
