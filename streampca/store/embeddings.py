"""Images' embeddings in a store: writing them, and finding those that it holds already."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from streampca.arrays import Array, is_among
from streampca.embedding import Embed
from streampca.io.storage import Storage
from streampca.recipe import Recipe
from streampca.store import pixels
from streampca.store.catalogue import digests
from streampca.store.chunks import image_writer, write_array
from streampca.store.commit import Segment
from streampca.store.layers import EMBEDDINGS, OF_INPUT
from streampca.store.snapshot import Snapshot


class Embedded(NamedTuple):
    vectors: Array  # (n, d) float32
    input_digests: Array  # (n,) int64, of the pictures that the network was given.

    @classmethod
    def empty(cls, recipe: Recipe) -> "Embedded":
        return cls(np.empty((0, recipe.raw_form.n_values), np.float32), np.empty(0, np.int64))

    @classmethod
    def join(cls, blocks: Sequence["Embedded"]) -> "Embedded":
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))


def embedded(snapshot: Snapshot, embed: Embed, inputs: Sequence[Array]) -> Embedded:
    """The inputs' embeddings. An input that the store has met gets the very one that it holds.

    That saves running the network. It also puts a stored image at distance 0 from itself, though
    the network's rounding depends on the device, the precision and the rest of the batch.
    """
    assert snapshot.recipe.embedding is not None
    own = np.array([_digest(one) for one in inputs], np.uint64).view(np.int64)
    distinct, firsts, places = np.unique(own, return_index=True, return_inverse=True)
    positions = _positions_of(snapshot, distinct)
    vectors = np.empty((len(distinct), snapshot.recipe.embedding.n_values), np.float32)
    if (is_held := positions >= 0).any():
        vectors[is_held] = pixels.take(snapshot, positions[is_held], layer=EMBEDDINGS)
    if len(new := np.flatnonzero(~is_held)):
        vectors[new] = embed([inputs[first] for first in firsts[new].tolist()])
    return Embedded(vectors[places], own)


def _digest(picture: Array) -> int:
    return xxh3_64_intdigest(np.ascontiguousarray(picture).data, seed=picture.shape[1])


def _positions_of(snapshot: Snapshot, wanted: Array) -> Array:
    """For each of the sorted digests, the last image with that input, removed or not, or -1."""
    snapshot.prefetch(segment.embedding_digests for segment in snapshot.segments)
    positions = np.full(len(wanted), -1)
    for segment in snapshot.segments:
        if segment.embedding_digests:  # It has none while a network is being added to its store.
            held = input_digests(snapshot, segment)
            rows = np.flatnonzero(is_among(held, wanted))
            positions[wanted.searchsorted(held[rows])] = segment.start + rows
    return positions


def input_digests(snapshot: Snapshot, segment: Segment) -> Array:
    return snapshot.load(EMBEDDINGS.digests(segment))[0][:, OF_INPUT]


def with_same_inputs(
    ours: Snapshot, positions: Array, same: Array, theirs: Snapshot, segment: Segment
) -> Array:
    """Narrow what `find_by_name` says of their segment: any network must have seen the same too."""
    if not (segment.embeddings and same.any()):
        return same
    rows, same, inputs = np.flatnonzero(same), same.copy(), input_digests(theirs, segment)
    for own, places in ours.by_segment(positions[rows]):
        at = rows[places]
        same[at] = input_digests(ours, own)[positions[at] - own.start] == inputs[at]
    return same


class EmbeddingWriter:
    """Streams one segment's embeddings into the store."""

    def __init__(self, storage: Storage, recipe: Recipe, n_rows: int | None) -> None:
        self._storage, self._digests = storage, list[Array]()
        self._writer = image_writer(storage, recipe.raw_form, n_rows, compressed=False)

    def append(self, vectors: Array) -> None:
        self._writer.append(vectors)
        self._digests.append(digests(vectors))

    def close(self, input_digests: Array) -> dict[str, Any]:
        """The fields of a `Segment` that they make."""
        table = np.column_stack([np.concatenate(self._digests), input_digests])
        return {
            "embeddings": self._writer.close(),
            "embedding_digests": write_array(self._storage, "catalogue", table),
        }

    def write_all(self, blocks: Iterable[Array], input_digests: Array) -> dict[str, Any]:
        for vectors in blocks:
            self.append(vectors)
        return self.close(input_digests)
