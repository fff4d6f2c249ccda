"""The codes of stored images in a store's index."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from streampca.arrays import Array
from streampca.pca.encoding import Encoder
from streampca.store import vectors
from streampca.store.commit import StoredIndex
from streampca.store.long_rows import load_rows
from streampca.store.pieces import pieces_of, read_pieces
from streampca.store.snapshot import Snapshot

if TYPE_CHECKING:
    from streampca.pca.model import Model


def is_indexed_in(snapshot: Snapshot, model: "Model") -> bool:
    """Whether the index has the model's basis. After an update it has an earlier one."""
    index = snapshot.commit.index
    return index is not None and index.version == model.version


def has_all_codes(snapshot: Snapshot, model: "Model") -> bool:
    """Whether every image of the snapshot has a stored code in the model's basis."""
    return is_indexed_in(snapshot, model) and all(segment.codes for segment in snapshot.segments)


def model_encoder(model: "Model", index: StoredIndex) -> Encoder:
    """For codes in the model's basis, in the units and the precision of the index."""
    return Encoder(model.mean.astype(index.mean.dtype), model.basis, index.scale)


def load_encoder(snapshot: Snapshot, index: StoredIndex) -> Encoder:
    snapshot.prefetch(index)
    return Encoder(snapshot.load(index.mean)[0], load_rows(snapshot, index.basis), index.scale)


def encode_stored(snapshot: Snapshot, encoder: Encoder, start: int, stop: int) -> Iterator[Array]:
    return encoder.encode(vectors.deferred_stream(snapshot, start, stop), stop - start)


def read_codes(snapshot: Snapshot, start: int, stop: int) -> Iterator[Array]:
    """Blocks of the codes of positions `start` to `stop`, removed images included.

    Where some of those images have no code yet, all are encoded now. The store must have an index.
    """
    segments, index = snapshot.overlapping(start, stop), snapshot.commit.index
    assert index is not None
    spans = [
        (s.codes, max(start, s.start) - s.start, min(stop, s.stop) - s.start)
        for s in segments
        if s.codes
    ]
    if len(spans) < len(segments):
        return encode_stored(snapshot, load_encoder(snapshot, index), start, stop)
    if all(snapshot.store.cache.get(ref.path) is not None for ref, _, _ in spans):
        return (snapshot.load(ref)[0][low:high] for ref, low, high in spans)
    return read_pieces(snapshot.store.storage, [p for span in spans for p in pieces_of(*span)])
