"""`duplicates --threshold`: the groups of images within an RMS pixel difference of each other."""

import math
from dataclasses import replace
from functools import partial
from numbers import Real

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.pca.encoding import Encoder
from streampca.pca.linalg.blocks import make_centering
from streampca.recognition.duplicates.slabs import SlabJoin
from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute, blas_threads
from streampca.search import shards
from streampca.search.points import PointMap
from streampca.store import Snapshot, vectors

_COMPONENTS = 126
_SAMPLE_BYTES = 16 * MB  # As float64.
_PAIRS_BYTES = 100 * MB  # For pairs that wait to be measured, and their pixels.
_LEAST_POINTS_BYTES = 30 * MB
_IMAGE_BYTES = 72  # For each stored image: its group, its slab and its row of the catalogue.
_TREE_BYTES = 224  # For each point that is held, beside the point itself.
_THREAD_BYTES = 32 * MB
_MOST_THREADS = 4  # Much of the work holds the GIL.


def near_groups(snapshot: Snapshot, compute: Compute, threshold: float) -> list[Array]:
    """Each group's positions, largest first. Two images within `threshold` are always in one.

    `threshold` is a root-mean-square difference in the pixels' own units.
    """
    if not (isinstance(threshold, Real) and 0 <= threshold < math.inf):
        raise InputError(f"--threshold must be an RMS difference of 0 or more, not {threshold!r}.")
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
    all_points_bytes = snapshot.n_images * (4 * (_COMPONENTS + 2) + _TREE_BYTES)
    spare_bytes = min(room_bytes - fixed_bytes, max(all_points_bytes, _LEAST_POINTS_BYTES))
    compute.reserve(fixed_bytes + spare_bytes)
    return compute.call(partial(_find, snapshot, threshold, spare_bytes, local))


def _find(snapshot: Snapshot, threshold: float, spare_bytes: int, compute: Compute) -> list[Array]:
    n_values = vectors.form(snapshot).n_values
    n_sampled = min(256, max(2, _SAMPLE_BYTES // (8 * n_values)))
    sample = vectors.take(snapshot, snapshot.spread(n_sampled))
    unmasked = vectors.unmasked(snapshot)  # The others' zeros are not in the RMS.
    point_map = shards.load_point_map(snapshot, "ssd", "full", _COMPONENTS) or _fit_map(sample)
    n_held = spare_bytes // (4 * point_map.n_columns + _TREE_BYTES)
    limit = float(threshold) * float(threshold) * int(unmasked.sum())
    join = SlabJoin(snapshot, point_map, limit, compute.workers)
    with compute.progress("Comparing", snapshot.n_images) as advance, blas_threads(1):
        for n_done in join.run(n_held):
            advance(n_done)
    return sorted(join.groups.members(), key=len, reverse=True)


def _fit_map(sample: Array) -> PointMap:
    """For a store with no index. Any orthonormal basis gives the same groups."""
    mean = sample.mean(axis=0, dtype=np.float64)
    centred = sample - mean
    centering = make_centering(mean, float(np.abs(centred).max()), sample.dtype.name, "float32")
    basis = np.linalg.svd(centred / centering.scale, full_matrices=False)[2][:_COMPONENTS]
    encoder = Encoder(centering.origin, basis.astype(np.float32), centering.scale)
    return PointMap(encoder, "ssd", "full", len(basis))
