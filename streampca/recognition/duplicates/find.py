"""`duplicates`: the groups of images that lie within an RMS pixel difference of each other."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io.records import Record
from streampca.pca.encoding import Encoder
from streampca.pca.linalg.blocks import make_centering
from streampca.ranges import common_range, robust_range
from streampca.recognition.duplicates.slabs import SlabJoin
from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute, blas_threads
from streampca.search import shards
from streampca.search.points import PointMap
from streampca.store import Snapshot, vectors

if TYPE_CHECKING:
    from streampca.search.sheet import Sheet

DEFAULT_SHARE = 0.04  # Of the range of the pixels' values, hot pixels aside.
_N_GROUPS_DRAWN, _N_MEMBERS_DRAWN = 100, 10
_COMPONENTS = 126
_SAMPLE_BYTES = 16 * MB  # As float64.
_PAIRS_BYTES = 100 * MB  # For pairs that wait to be measured, and their pixels.
_LEAST_POINTS_BYTES = 30 * MB
_IMAGE_BYTES = 72  # For each stored image: its group, its slab and its row of the catalogue.
_TREE_BYTES = 224  # For each point that is held, beside the point itself.
_THREAD_BYTES = 32 * MB
_MOST_THREADS = 4  # Much of the work holds the GIL.


@dataclass(frozen=True)
class Group(Record):
    """Images that a chain of differences of at most `threshold` joins, in the store's order."""

    names: list[str]
    positions: list[int]
    threshold: float

    python_only = ("positions",)


def duplicates(
    snapshot: Snapshot, compute: Compute, threshold: float | None, sheet: "Sheet | None" = None
) -> list[Group]:
    """Every group, largest first. Two images within `threshold` are always in the same one.

    `threshold` is a root-mean-square difference in the pixels' own units. The default suits
    re-saved and resized copies; 0 finds identical images. The largest are drawn in `sheet`.
    """
    threshold, found = find_groups(snapshot, compute, snapshot.n_images, threshold)
    names = _names(snapshot, np.concatenate(found)) if found else iter(())
    groups = [Group(list(islice(names, len(group))), group.tolist(), threshold) for group in found]
    if sheet:
        sheet.draw(snapshot, [_sheet_row(group) for group in groups[:_N_GROUPS_DRAWN]])
    return groups


def _sheet_row(group: Group) -> tuple[list[int], list[str]]:
    captions = group.names[:_N_MEMBERS_DRAWN]
    if n_more := len(group.names) - len(captions):
        captions[-1] += f"\nand {n_more:,} more"
    return group.positions[:_N_MEMBERS_DRAWN], captions


def find_groups(
    snapshot: Snapshot, compute: Compute, n_images: int, threshold: float | None = None
) -> tuple[float, list[Array]]:
    """The threshold used, and each group's positions, among the `n_images` added last."""
    if threshold is not None and not (isinstance(threshold, Real) and 0 <= threshold < math.inf):
        raise InputError(f"--threshold must be an RMS difference of 0 or more, not {threshold!r}.")
    if not snapshot.n_images:
        raise snapshot.empty()
    snapshot = vectors.untransformed(snapshot)
    fixed_bytes = _PAIRS_BYTES + 64 * vectors.form(snapshot).n_values
    fixed_bytes += _IMAGE_BYTES * snapshot.commit.n_rows
    # On a cluster the job is one task, which is held to the same budget.
    n_threads = min(compute.inside_task.local_threads, _MOST_THREADS)
    local, room_bytes = replace(compute.inside_task, workers=n_threads).allow(
        "Finding duplicates",
        # A further thread is worth its memory only if three times as much is left for points.
        lambda threads: fixed_bytes + _LEAST_POINTS_BYTES + (threads - 1) * 4 * _THREAD_BYTES,
    )
    fixed_bytes += (local.workers - 1) * _THREAD_BYTES
    all_points_bytes = n_images * (4 * (_COMPONENTS + 2) + _TREE_BYTES)
    spare_bytes = min(room_bytes - fixed_bytes, max(all_points_bytes, _LEAST_POINTS_BYTES))
    compute.reserve(fixed_bytes + spare_bytes)
    return compute.call(partial(_find, snapshot, n_images, threshold, spare_bytes, local))


def _find(
    snapshot: Snapshot, n_images: int, threshold: float | None, spare_bytes: int, compute: Compute
) -> tuple[float, list[Array]]:
    n_values = vectors.form(snapshot).n_values
    n_sampled = min(256, max(2, _SAMPLE_BYTES // (8 * n_values)))
    sample = vectors.take(snapshot, snapshot.spread(n_sampled))
    unmasked = vectors.unmasked(snapshot)  # The others' zeros are in neither the range nor the RMS.
    if threshold is None:
        low, high = common_range(robust_range(row[unmasked]) for row in sample)
        threshold = DEFAULT_SHARE * (high - low)
    point_map = shards.load_point_map(snapshot, "ssd", "full", _COMPONENTS) or _fit_map(sample)
    n_held = spare_bytes // (4 * point_map.n_columns + _TREE_BYTES)
    limit = float(threshold) * float(threshold) * int(unmasked.sum())
    start = int(snapshot.live_positions(np.array(snapshot.n_images - n_images)))
    join = SlabJoin(snapshot, start, point_map, limit, compute.workers)
    with compute.progress("Comparing", n_images) as advance, blas_threads(1):
        for n_done in join.run(n_held):
            advance(n_done)
    return float(threshold), sorted(join.groups.members(), key=len, reverse=True)


def _names(snapshot: Snapshot, positions: Array) -> Iterator[str]:
    """For many images, this takes a fraction of the time and memory of `snapshot.describe`."""
    names = np.empty(len(positions), object)
    for segment, places in snapshot.by_segment(positions):
        rows = (positions[places] - segment.start).tolist()
        names[places] = list(map(snapshot.catalogue(segment).name, rows))
    return iter(names)


def _fit_map(sample: Array) -> PointMap:
    """For a store with no index. Any orthonormal basis gives the same groups."""
    mean = sample.mean(axis=0, dtype=np.float64)
    centred = sample - mean
    centering = make_centering(mean, float(np.abs(centred).max()), sample.dtype.name, "float32")
    basis = np.linalg.svd(centred / centering.scale, full_matrices=False)[2][:_COMPONENTS]
    encoder = Encoder(centering.origin, basis.astype(np.float32), centering.scale)
    return PointMap(encoder, "ssd", "full", len(basis))
