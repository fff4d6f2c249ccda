"""Cutting a store into runs of positions whose points fit the budget, and loading them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128_intdigest

from streampca.arrays import Array
from streampca.codes import Encoder
from streampca.search.leaves import Leaves
from streampca.search.points import Embedding
from streampca.store import pixels
from streampca.store.chunks import ArrayRef
from streampca.store.snapshot import Snapshot

LEAF_ROWS = 512
# Sorting points into leaves costs about as much as scanning them for this many queries.
_QUERIES_WORTH_SORTING = 32


class Shard(NamedTuple):
    start: int
    stop: int
    coded: bool  # False for images that came after the last fit or update.


def cut(snapshot: Snapshot, shard_rows: int) -> list[Shard]:
    """Shards that cover the store. Adding images leaves all but the last few as they were."""
    runs: list[Shard] = []
    for segment in snapshot.segments:
        coded = segment.codes is not None and snapshot.commit.index is not None
        if runs and runs[-1].coded == coded:
            runs[-1] = runs[-1]._replace(stop=segment.stop)
        else:
            runs.append(Shard(segment.start, segment.stop, coded))
    return [
        Shard(start, min(start + shard_rows, run.stop), run.coded)
        for run in runs
        for start in range(run.start, run.stop, shard_rows)
    ]


def load_embedding(snapshot: Snapshot, metric: str, space: str, k: int | None) -> Embedding | None:
    """None for a store with no index. `k` None means all of the index's components."""
    index = snapshot.commit.index
    if index is None:
        return None
    k = min(k or index.basis.shape[0], index.basis.shape[0])
    return snapshot.store.cache.fetch(
        ("embedding", index.basis.path, metric, space, k),
        lambda: Embedding(Encoder.load(snapshot, index), metric, space, k),
        index.basis.n_bytes,
    )


def load_leaves(snapshot: Snapshot, shard: Shard, embedding: Embedding, n_queries: int) -> Leaves:
    """The shard's live points. They are sorted once that pays: on reuse, or for many queries."""
    cache, index = snapshot.store.cache, snapshot.commit.index
    segments = snapshot.overlapping(shard.start, shard.stop)
    key = (
        (index and index.basis.path, embedding.metric, embedding.space, embedding.k),
        (shard, tuple((segment.codes or segment.rows).path for segment in segments)),
        xxh3_128_intdigest(snapshot.removed_in(shard.start, shard.stop).data),
    )
    held: list[Leaves] | None = cache.get(key)  # A list, so that sorting can replace its item.
    worth_sorting = held is not None or n_queries >= _QUERIES_WORTH_SORTING
    if held is None:
        held = [read_leaf(snapshot, shard, embedding)]
        cache.put(key, held, held[0].n_bytes)
    leaves = held[0]
    if worth_sorting and leaves.boxes is None and leaves.positions.size > LEAF_ROWS:
        held[0] = leaves = leaves.sorted(LEAF_ROWS)
    return leaves


def read_leaf(snapshot: Snapshot, shard: Shard, embedding: Embedding) -> Leaves:
    """The shard's live points as one leaf, in the order of their positions."""
    live = snapshot.live(shard.start, shard.stop)
    positions = np.flatnonzero(live) + shard.start
    points = np.empty((len(positions), embedding.n_columns), np.float32)
    n_read = n_kept = 0
    for codes in shard_codes(snapshot, shard, embedding.encoder):
        wanted = live[n_read : n_read + len(codes)]
        n_read += len(codes)
        kept = codes if wanted.all() else codes[wanted]
        embedding.of_codes(kept, points[n_kept : n_kept + len(kept)])
        n_kept += len(kept)
    return Leaves(points[None], positions[None])


def shard_codes(snapshot: Snapshot, shard: Shard, encoder: Encoder) -> Iterator[Array]:
    """The codes of all the shard's positions, removed images included, in blocks."""
    if not shard.coded:
        return encoder.encode_stored(snapshot, shard.start, shard.stop)
    spans = [
        (s.codes, max(shard.start - s.start, 0), min(shard.stop, s.stop) - s.start)
        for s in snapshot.overlapping(shard.start, shard.stop)
        if s.codes is not None
    ]
    if all(snapshot.store.cache.get(ref.path) is not None for ref, _, _ in spans):
        return (snapshot.load(ref)[0][low:high] for ref, low, high in spans)
    return pixels.fetch_ahead(snapshot, [p for span in spans for p in pixels.pieces_of(*span)])


def prefetch(snapshot: Snapshot) -> None:
    """Fetch all that a search needs besides pixels in one round trip, if the cache can hold it."""
    commit, cache = snapshot.commit, snapshot.store.cache
    refs = [commit.removed, *(commit.index or ())]
    refs += [ref for s in commit.segments for ref in (s.codes, s.rows, s.strings)]
    arrays = [ref for ref in refs if isinstance(ref, ArrayRef)]
    if sum(ref.n_bytes for ref in arrays) <= cache.capacity_bytes // 2:
        snapshot.load(*arrays)
