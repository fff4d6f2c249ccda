"""The pairs of images that are worth aligning, found from the stored pixels alone.

An inverted file gives each image its nearest by the coarsest part of their signatures. Of those,
it keeps the few whose whole signatures agree under some crop.
"""

import threading
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from streampca.arrays import Array
from streampca.recognition.copies import inverted_file
from streampca.recognition.copies.inverted_file import InvertedFile, Nearest
from streampca.recognition.copies.signatures import (
    SIDE,
    likeness,
    signatures,
    turned_each,
    work_bytes,
)
from streampca.runtime.compute import Compute, Job
from streampca.store import Snapshot
from streampca.store.catalogue import digests
from streampca.store.chunks import CHUNK_BYTES
from streampca.store.pixels import live_stream

MOST_PAIRS = 3  # That one image or query proposes.
_LEAST_LIKENESS = 0.65
_JOB_ROWS = 2048
_PROBES_AT_ONCE = 1024
# For each image: its signature, position and digest, what sorts the digests, and its pairs twice.
_ROW_BYTES = SIDE * SIDE + 16 + 32 + inverted_file.ROW_BYTES + 2 * 21 * MOST_PAIRS


class Pairs(NamedTuple):
    left: Array
    right: Array
    turns: Array  # Each makes the right picture look like the left one.
    scores: Array  # How alike the signatures are, up to 1.


class _Stored(NamedTuple):
    """Images with equal pixels are filed once, under the first of them."""

    positions: Array
    digests: Array
    firsts: Array  # For each row, the first that has its digest.
    file: InvertedFile
    compute: Compute  # With no more threads than fit.


_searched: WeakKeyDictionary[Snapshot, _Stored] = WeakKeyDictionary()
_searched_lock = threading.Lock()


def among_stored(snapshot: Snapshot, compute: Compute) -> Pairs:
    """Pairs of positions. The right one is the earlier, and no pair comes twice.

    An image whose pixels equal those of an earlier one is paired with the first of them alone.
    """
    positions, _, firsts, file, compute = _read(snapshot, compute)
    repeats = np.flatnonzero(firsts != np.arange(len(firsts)))
    alike = _likeliest(file.signatures, file.signatures, file.among_members(compute), compute)
    pairs = _joined([_equal(repeats, firsts[repeats]), *alike])
    return pairs._replace(left=positions[pairs.left], right=positions[pairs.right])


def for_queries(snapshot: Snapshot, compute: Compute, pixels: Array) -> Pairs:
    """Pairs of a row of (n, D) `pixels` and a position.

    The store is read on the first call, and what that gives is kept as long as `snapshot` is.
    """
    with _searched_lock:
        if snapshot not in _searched:
            _searched[snapshot] = _read(snapshot, compute)
        positions, _, firsts, file, compute = _searched[snapshot]
    queries = signatures(pixels, snapshot.recipe)
    pairs = _joined(_likeliest(queries, file.signatures, file.near(queries, compute), compute))
    return pairs._replace(right=positions[pairs.right])


def _read(snapshot: Snapshot, compute: Compute) -> _Stored:
    recipe, n_images, n_rows = snapshot.recipe, snapshot.n_images, snapshot.commit.n_rows
    task_bytes = max(3 * CHUNK_BYTES + work_bytes(recipe), inverted_file.WORK_BYTES)

    def need(n_tasks: int) -> int:
        return n_images * _ROW_BYTES + max(n_tasks, 1) * task_bytes

    compute = compute.allow("Finding copies", need).compute
    positions, hashes = np.empty((2, n_images), np.int64)
    found, n_read = np.empty((n_images, SIDE, SIDE), np.int8), 0
    runs = [(at, min(at + _JOB_ROWS, n_rows)) for at in range(0, n_rows, _JOB_ROWS)]
    jobs = [Job((snapshot.cut(*run), *run), int(snapshot.live(*run).sum())) for run in runs]
    for parts in compute.map_jobs("Looking for copies", _sign, jobs):
        for part in parts:
            some = slice(n_read, n_read := n_read + len(part[0]))
            positions[some], hashes[some], found[some] = part
    _, firsts, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    local = compute.local.allow("Finding copies", need).compute if not compute.is_local else compute
    rows = np.sort(firsts)
    file = InvertedFile.of(found, rows[found.any(axis=(1, 2))[rows]], local)
    return _Stored(positions, hashes, firsts[inverse], file, local)


def _sign(job: tuple[Snapshot, int, int]) -> list[tuple[Array, Array, Array]]:
    """The positions, digests and signatures of a run of images, in parts."""
    recipe = job[0].recipe
    return [(at, digests(rows), signatures(rows, recipe)) for at, rows in live_stream(*job)]


def _likeliest(probes: Array, stored: Array, nearest: Nearest, compute: Compute) -> list[Pairs]:
    """Pairs of rows of the two arrays of signatures."""

    def choose(at: int) -> Pairs:
        left, ranks = np.nonzero(nearest.rows[at : at + _PROBES_AT_ONCE] >= 0)
        left += at
        right, turns = nearest.rows[left, ranks], nearest.turns[left, ranks]
        scores = likeness(probes[left], turned_each(stored[right], turns))
        order = np.lexsort((-scores, left))
        order = order[scores[order] >= _LEAST_LIKENESS]
        # A symmetric picture may come under several turns.
        order = order[np.sort(np.unique((left * len(stored) + right)[order], return_index=True)[1])]
        order = order[np.arange(len(order)) - left[order].searchsorted(left[order]) < MOST_PAIRS]
        return Pairs(left[order], right[order], turns[order], scores[order])

    return list(compute.map(choose, range(0, len(probes), _PROBES_AT_ONCE)))


def _equal(left: Array, right: Array) -> Pairs:
    return Pairs(left, right, np.zeros(len(left), np.uint8), np.ones(len(left), np.float32))


def _joined(parts: list[Pairs]) -> Pairs:
    nothing = _equal(*np.empty((2, 0), np.int64))
    return Pairs(*map(np.concatenate, zip(nothing, *parts, strict=True)))
