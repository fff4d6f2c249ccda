"""`duplicates`: the groups of images that lie within an RMS pixel difference of each other."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement, product
from numbers import Real
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.budget import MB
from streampca.codes import Encoder
from streampca.compute import Compute, blas_threads
from streampca.errors import InputError
from streampca.linalg.blocks import make_frame
from streampca.recognition.linking import LEAF_ROWS, Linker
from streampca.recognition.near_pairs import NearPairs
from streampca.search import shards
from streampca.search.leaves import Leaves
from streampca.search.points import Embedding
from streampca.store import links, pixels
from streampca.store.snapshot import Snapshot

DEFAULT_SHARE = 0.04  # Of the range of the pixels' values.
_COMPONENTS = 62
_SAMPLE_BYTES = 16 * MB  # As float64.
_IMAGE_BYTES = 40  # For each stored image: its place in the forest, and the sorting of groups.


@dataclass(frozen=True)
class Group:
    """Images that a chain of differences of at most `threshold` joins, in the store's order."""

    names: list[str]
    positions: list[int]
    threshold: float

    def to_json(self) -> dict[str, Any]:
        return {"names": self.names, "threshold": self.threshold}


def duplicates(
    snapshot: Snapshot, compute: Compute, *, threshold: float | None = None
) -> list[Group]:
    """Every group, largest first. Two images within `threshold` are always in the same one.

    `threshold` is a root-mean-square difference in the pixels' own units. The default suits
    re-saved and resized copies; 0 finds identical images.
    """
    if threshold is not None and not (isinstance(threshold, Real) and 0 <= threshold < math.inf):
        raise InputError(f"--threshold must be an RMS difference of 0 or more, not {threshold!r}.")
    if not snapshot.commit.n_images:
        raise snapshot.empty()
    least_bytes = 130 * MB + 64 * snapshot.recipe.n_values + _IMAGE_BYTES * snapshot.commit.n_rows
    spare_bytes = compute.budget_for("Finding duplicates", least_bytes) - least_bytes
    local = compute if compute.client is None else Compute(workers=1)
    threshold, found = compute.call(partial(_find, snapshot, threshold, spare_bytes, local))
    found.sort(key=lambda group: -len(group))
    names = iter(snapshot.describe(np.concatenate(found) if found else []))
    return [Group([next(names).name for _ in group], group.tolist(), threshold) for group in found]


def _find(
    snapshot: Snapshot, threshold: float | None, spare_bytes: int, compute: Compute
) -> tuple[float, list[Array]]:
    links.check(snapshot)
    sample = _sample(snapshot)
    if threshold is None:
        threshold = DEFAULT_SHARE * (float(sample.max()) - float(sample.min()))
    embedding = shards.load_embedding(snapshot, "ssd", "pixels", _COMPONENTS) or _rough(sample)
    # A shard is held twice while it is sorted, and four times while it meets an earlier one.
    n_rows, copy_bytes = snapshot.commit.n_rows, 4 * embedding.n_columns + 64
    shard_rows = (
        n_rows if 2 * copy_bytes * n_rows <= spare_bytes else spare_bytes // (4 * copy_bytes)
    )
    if 4 * copy_bytes * n_rows > spare_bytes:
        snapshot.store.cache.clear()  # Its part of the budget is needed here.
    block_rows = max(2, 64 * MB // snapshot.recipe.row_bytes)
    limit = float(threshold) * float(threshold) * snapshot.recipe.n_values
    pairs = NearPairs(snapshot, limit, block_rows)
    linker = Linker(pairs, limit / embedding.unit)
    cut = [
        s
        for s in shards.cut(snapshot, max(shard_rows, 1 << 14))
        if snapshot.live(s.start, s.stop).any()
    ]

    def leaves(shard: shards.Shard) -> Leaves:
        return shards.read_leaf(snapshot, shard, embedding).sorted(LEAF_ROWS)

    def link(number: int) -> None:
        own = leaves(cut[number])
        linker.chain(own)
        parts = linker.split(own)
        del own
        for pair in combinations_with_replacement(parts, 2):
            linker.link(*pair)
        for earlier in cut[:number]:
            for pair in product(parts, linker.split(leaves(earlier))):
                linker.link(*pair)

    with (
        compute.progress("Comparing", snapshot.commit.n_rows) as advance,
        blas_threads(compute.workers),
    ):
        for number, shard in enumerate(cut):
            link(number)
            advance(shard.stop - shard.start)
    return float(threshold), list(pairs.groups.members())


def _sample(snapshot: Snapshot) -> Array:
    n_images = snapshot.commit.n_images
    count = min(n_images, 256, max(2, _SAMPLE_BYTES // (8 * snapshot.recipe.n_values)))
    return pixels.take(snapshot, snapshot.live_positions(np.arange(count) * n_images // count))


def _rough(sample: Array) -> Embedding:
    """For a store with no index. Any orthonormal basis gives the same groups."""
    mean = sample.mean(axis=0, dtype=np.float64)
    centred = sample - mean
    frame = make_frame(mean, float(np.abs(centred).max()), sample.dtype.name, "float32")
    basis = np.linalg.svd(centred / frame.scale, full_matrices=False)[2][:_COMPONENTS]
    encoder = Encoder(frame.origin, basis.astype(np.float32), frame.scale)
    return Embedding(encoder, "ssd", "pixels", len(basis))
