"""Cutting a store into runs of positions whose points fit the budget, and loading them."""

import threading
from itertools import chain
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128_intdigest

from streampca.arrays import Array
from streampca.runtime.compute import Job
from streampca.search.kdtree import Leaves
from streampca.search.points import PointMap
from streampca.store import Snapshot, vectors
from streampca.store.catalogue import N_COLUMNS
from streampca.store.codes import load_encoder, read_codes
from streampca.store.long_rows import held_bytes

LEAF_ROWS = 512
_NEWEST_ROWS = 8192
# Sorting points into leaves costs about as much as scanning them for this many queries.
_QUERIES_WORTH_SORTING = 16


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


def shard_jobs(snapshot: Snapshot, shard_rows: int) -> list[Job]:
    """Each argument is a snapshot and a shard of it."""
    shards = cut(snapshot, shard_rows)
    return [Job((snapshot.cut(s.start, s.stop), s), s.stop - s.start) for s in shards]


def cut_for_reuse(snapshot: Snapshot, shard_rows: int) -> list[Shard]:
    """As `cut`, but a growing store's newest codes go apart, so that the rest stay in the cache."""
    whole, index = cut(snapshot, shard_rows), snapshot.commit.index
    if index is None or snapshot.store.storage.remote:  # There, a shard costs round trips.
        return whole
    shards = []
    for shard in whole:
        settled = shard.stop - (shard.stop - shard.start) % _NEWEST_ROWS
        growing = (
            shard.coded and shard.stop > index.n_images and shard.stop - shard.start < shard_rows
        )
        if growing and shard.start < settled < shard.stop:
            shards += [shard._replace(stop=settled), shard._replace(start=settled)]
        else:
            shards.append(shard)
    return shards


def compared_values(snapshot: Snapshot, metric: str) -> Array | None:
    """Which values a metric must be confined to. The zeros of masked ones count in no other."""
    is_confined = metric == "correlation" and snapshot.commit.n_masked
    return vectors.unmasked(snapshot) if is_confined else None


def load_point_map(snapshot: Snapshot, metric: str, space: str, k: int | None) -> PointMap | None:
    """None for a store with no index. `k` None means all of the index's components."""
    index = snapshot.commit.index
    if index is None:
        return None
    k = min(k or index.basis.shape[0], index.basis.shape[0])
    return snapshot.store.cache.fetch(
        ("point_map", index.basis.path, metric, space, k),
        lambda: PointMap(
            load_encoder(snapshot, index), metric, space, k, compared_values(snapshot, metric)
        ),
        held_bytes(snapshot.store, index.basis),
    )


class _Slot:
    """A shard's place in the cache. Queries that come together wait for one of them to fill it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.leaves: Leaves | None = None


def fit_cache(snapshot: Snapshot, shard: Shard, n_bytes: int) -> bool:
    """Whether `n_bytes`, for this shard and all before it, fit beside their catalogues.

    Shards are visited in a cycle, so if they do not all fit, each would evict the next needed.
    """
    return n_bytes + shard.stop * 8 * N_COLUMNS <= snapshot.store.cache.capacity_bytes * 0.95


def load_leaves(
    snapshot: Snapshot, shard: Shard, point_map: PointMap, n_queries: int, *, keep: bool = True
) -> Leaves:
    """The shard's live points. They are sorted once that pays: on reuse, or for many queries."""
    commit, point_bytes = snapshot.commit, 4 * point_map.n_columns + 8
    basis = commit.index and commit.index.basis.path
    images = (commit.lineage, shard, removed_digest(snapshot, shard))
    key = (basis, point_map.metric, point_map.space, point_map.k, images)
    size_bytes = snapshot.n_live(shard.start, shard.stop) * point_bytes
    keep = keep and fit_cache(snapshot, shard, shard.stop * point_bytes)
    slot = snapshot.store.cache.fetch(key, _Slot, size_bytes) if keep else _Slot()
    with slot.lock:
        worth_sorting = slot.leaves is not None or n_queries >= _QUERIES_WORTH_SORTING
        slot.leaves = slot.leaves or read_leaf(snapshot, shard, point_map)
        if worth_sorting and slot.leaves.boxes is None and slot.leaves.positions.size > LEAF_ROWS:
            slot.leaves = slot.leaves.sorted(LEAF_ROWS)
        return slot.leaves


def removed_digest(snapshot: Snapshot, shard: Shard) -> int:
    def digest() -> int:
        return xxh3_128_intdigest(snapshot.removed_in(shard.start, shard.stop).data)

    if not snapshot.filters:
        return digest()
    # A filter may hide nearly all, and hashing those would take longer than searching the rest.
    key = ("hidden digest", snapshot.commit.id, snapshot.filters, shard)
    return snapshot.store.cache.fetch(key, digest, 0)


def read_leaf(snapshot: Snapshot, shard: Shard, point_map: PointMap) -> Leaves:
    """The shard's live points as one leaf, in the order of their positions."""
    live = snapshot.live(shard.start, shard.stop)
    positions = np.flatnonzero(live) + shard.start
    points = np.empty((len(positions), point_map.n_columns), np.float32)
    n_read = n_kept = 0
    for codes in read_codes(snapshot, shard.start, shard.stop):
        wanted = live[n_read : n_read + len(codes)]
        n_read += len(codes)
        kept = codes if wanted.all() else codes[wanted]
        point_map.of_codes(kept, points[n_kept : n_kept + len(kept)])
        n_kept += len(kept)
    return Leaves(points[None], positions[None])


def prefetch(snapshot: Snapshot) -> None:
    """Fetch all that a search needs besides pixels in one round trip."""
    commit = snapshot.commit
    of_segments = (ref for s in commit.segments for ref in (s.codes, s.rows, s.strings))
    snapshot.prefetch(chain([commit.removed], commit.index or (), of_segments))
