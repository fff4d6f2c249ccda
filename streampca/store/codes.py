"""Encoding stored images in a store's index."""

from collections.abc import Iterator

from streampca.arrays import Array
from streampca.pca.encoding import Encoder
from streampca.store import vectors
from streampca.store.commit import StoredIndex
from streampca.store.snapshot import Snapshot


def load_encoder(snapshot: Snapshot, index: StoredIndex) -> Encoder:
    mean, basis = snapshot.load(index.mean, index.basis)
    return Encoder(mean, basis, index.scale)


def encode_stored(snapshot: Snapshot, encoder: Encoder, start: int, stop: int) -> Iterator[Array]:
    """Blocks of the codes of positions `start` to `stop`, removed images included."""
    return encoder.encode(vectors.stream(snapshot, start, stop), stop - start)
