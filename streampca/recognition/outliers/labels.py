"""The images whose neighbours disagree with their label."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.pca.linalg import slabs
from streampca.recognition.classify.verdicts import labelled_only
from streampca.recognition.outliers import neighbours
from streampca.recognition.outliers.coding import live_blocks
from streampca.recognition.outliers.ranking import highest
from streampca.runtime.budget import CACHE_SHARE, MB
from streampca.runtime.compute import Compute
from streampca.search.shards import Shard, shard_jobs
from streampca.sources.labels.spelling import normal_label
from streampca.store import Snapshot
from streampca.store.catalogue import LABEL
from streampca.store.codes import read_codes
from streampca.store.snapshot import within

N_NEIGHBOURS = 20
_MOST_AXES = 64
_LEAST_VOTERS = 3
_OWN_WEIGHT = 3.0  # How much more a vote for an image's label counts. Calibrated on flipped labels.
_LARGEST = 1e15  # Sums of the squares of such coordinates stay within float32.
_LEAST_PART = 1 << 14
_IMAGE_BYTES = 40  # For every image: its label, its part, and the sorting that finds that.
_READ_BYTES = 32 * MB
_VOTE_ROWS = 4096


class Doubts(NamedTuple):
    positions: Array
    scores: Array  # From 0 to 1, highest first.
    likelier: list[str]


def doubts(snapshot: Snapshot, compute: Compute, n: int, other_bytes: int) -> Doubts:
    """Up to `n` images for which another label wins the vote. The unlabelled play no part."""
    labelled, index = labelled_only(snapshot), snapshot.commit.index
    assert index is not None
    n_axes = min(index.basis.shape[0], _MOST_AXES)
    point_bytes = 4 * n_axes + 8 * N_NEIGHBOURS + 96
    own_bytes = other_bytes + _IMAGE_BYTES * snapshot.commit.n_rows + _READ_BYTES
    least_bytes = point_bytes * min(labelled.n_images, _LEAST_PART)
    local, room_bytes = compute.local.allow(
        "Checking the labels",
        lambda tasks: own_bytes + least_bytes + tasks * neighbours.TASK_BYTES,
        share=0.5,
    )
    own_bytes += local.workers * neighbours.TASK_BYTES
    part_rows = max(_LEAST_PART, int(room_bytes * (1 - CACHE_SHARE) - own_bytes) // point_bytes)
    local.reserve(own_bytes + point_bytes * min(part_rows, labelled.n_images))
    names, numbers = _numbered(labelled)
    counts = np.bincount(numbers[numbers >= 0])
    if 2 * np.count_nonzero(counts == 1) > labelled.n_images:
        raise InputError(
            f"Most labelled images in {snapshot.store.name} have a label of their own, so their "
            "neighbours cannot agree with them. --by label needs several images for each label."
        )
    reading, best = local if compute.is_local else compute, np.empty((0, 3))
    for positions in _parts(labelled, reading, np.flatnonzero(numbers >= 0), part_rows):
        points, own = _points(labelled, reading, positions, n_axes), numbers[positions]
        near = neighbours.nearest(points, min(N_NEIGHBOURS, len(points) - 1), local)
        del points
        votes = [
            _vote(positions[run], own[run], own[near[run]], counts)
            for run in slabs.runs(len(own), _VOTE_ROWS)
        ]
        del near
        best = np.concatenate([best, *votes])
        best = best[highest(best[:, 1], n)]
    return Doubts(best[:, 0].astype(np.int64), best[:, 1], [names[int(i)] for i in best[:, 2]])


def _numbered(labelled: Snapshot) -> tuple[list[str], Array]:
    """The labels, and for each position its label's number or -1."""
    known: dict[str, int] = {}
    numbers = np.empty(labelled.commit.n_rows, np.int32)
    for segment in labelled.segments:
        catalogue = labelled.catalogue(segment)
        own = [known.setdefault(normal_label(label), len(known)) for label in catalogue.labels]
        numbers[segment.start : segment.stop] = np.array([*own, -1])[catalogue.rows[:, LABEL]]
    numbers[labelled.removed] = -1
    return list(known), numbers


def _parts(labelled: Snapshot, compute: Compute, positions: Array, most: int) -> Iterator[Array]:
    """Sorted positions, `most` at a time. Cuts across the first component part few neighbours."""
    if len(positions) <= most:
        return iter([positions])
    order = np.argsort(_points(labelled, compute, positions, 1)[:, 0], kind="stable")
    return map(np.sort, np.array_split(positions[order], -(-len(positions) // most)))


def _points(labelled: Snapshot, compute: Compute, positions: Array, n_axes: int) -> Array:
    """The leading coordinates in the index, which serves even if it is older than the model."""
    jobs = []
    for job in shard_jobs(labelled, _LEAST_PART):
        shard = job.argument[1]
        if len(own := within(positions, shard.start, shard.stop)):
            jobs.append(job._replace(argument=(*job.argument, own)))
    points, n_read = np.empty((len(positions), n_axes), np.float32), 0
    for block in compute.map_jobs("Reading the codes", partial(_read, n_axes), jobs):
        points[n_read : n_read + len(block)] = block
        n_read += len(block)
    return points


def _read(n_axes: int, part: tuple[Snapshot, Shard, Array]) -> Array:
    snapshot, shard, positions = part
    with np.errstate(over="ignore", invalid="ignore"):
        blocks = live_blocks(snapshot, shard.start, read_codes(snapshot, shard.start, shard.stop))
        picked = [codes[np.isin(at, positions, kind="table"), :n_axes] for at, codes in blocks]
    points: Array = np.fmax(np.fmin(np.concatenate(picked), _LARGEST), -_LARGEST)
    return points


def _vote(positions: Array, own: Array, theirs: Array, counts: Array) -> Array:
    """Rows of (position, score, likelier label) where one wins, from (n, n_neighbours) labels."""
    ranks = np.arange(1, theirs.shape[1] + 1)
    # A rare label could never win among many voters, so its images have fewer.
    n_voters = np.maximum(2 * (counts[own] - 1), _LEAST_VOTERS)
    weights = (ranks <= n_voters[:, None]) / ranks
    weights /= weights.sum(axis=1, keepdims=True)
    agrees = theirs == own[:, None]
    support = (weights * agrees).sum(axis=1)
    shares = np.einsum("ijk,ik->ij", theirs[:, :, None] == theirs[:, None], weights * ~agrees)
    rival, winner = shares.max(axis=1), theirs[np.arange(len(own)), shares.argmax(axis=1)]
    scores = (rival + _OWN_WEIGHT * (1 - support)) / (1 + _OWN_WEIGHT)
    table: Array = np.column_stack([positions, scores, winner])[rival > support]
    return table
