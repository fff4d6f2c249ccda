"""The pairs of images that are worth aligning, found from the stored pixels alone.

An inverted file gives each image its nearest by the keys of their signatures. Of those,
it keeps the few whose whole signatures agree under some crop.
"""

import threading
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from streampca.arrays import Array
from streampca.recognition.copies import inverted_file
from streampca.recognition.copies.inverted_file import InvertedFile
from streampca.recognition.copies.likeness import likeness, turned_each
from streampca.recognition.copies.nearest import N_NEAREST, Nearest
from streampca.recognition.copies.signatures import SIDE, signatures, work_bytes
from streampca.runtime.compute import Compute, Job
from streampca.store import Snapshot
from streampca.store.catalogue import digests
from streampca.store.chunks import CHUNK_BYTES
from streampca.store.pixels import live_stream

MOST_PAIRS = 3  # That one stored image proposes.
# A simple picture, such as one of a horizon, resembles many. So a pair must pass Lowe's ratio test:
# its distance, 1 - likeness, is at most _RATIO of that to the neighbour of rank _RIVAL. Above
# _SURE it need not, as the neighbours may all be copies. Calibrated on benchmarks/copies_scale.py.
_LEAST, _SURE, _RATIO, _RIVAL = 0.6, 0.85, 0.7, 5
_JOB_ROWS = 2048
_PROBES_AT_ONCE = 512
# For each image: its signature, position, digest and place by digest; then its lists while they
# are made, or else the lists, its nearest, and two copies of its pairs.
_ROW_BYTES = (
    SIDE * SIDE
    + 3 * 8
    + max(
        inverted_file.FILING_BYTES,
        inverted_file.LIST_BYTES + Nearest.ROW_BYTES + 2 * 21 * MOST_PAIRS,
    )
)


class Pairs(NamedTuple):
    left: Array
    right: Array
    turns: Array  # Each makes the right picture look like the left one.
    scores: Array  # How alike the signatures are, up to 1.

    def pick(self, which: Array) -> "Pairs":
        return Pairs(*(field[which] for field in self))


class _Stored(NamedTuple):
    """The images of a store, in rows. Of those with equal pixels, only the first is in `file`."""

    positions: Array
    digests: Array
    by_digest: Array  # The rows, in a stable order of their digests.
    file: InvertedFile
    n_threads: int  # As many as fit.

    def places(self, digests: Array, side: Literal["left", "right"] = "left") -> Array:
        """Where those digests start or stop in `by_digest`."""
        return self.digests.searchsorted(digests, side, self.by_digest)


_searched: WeakKeyDictionary[Snapshot, _Stored] = WeakKeyDictionary()
_searched_lock = threading.Lock()


def among_stored(snapshot: Snapshot, compute: Compute) -> Pairs:
    """Pairs of positions. The right one is the earlier, and no pair comes twice.

    An image whose pixels equal those of an earlier one is paired with the first of them alone.
    """
    stored = _read(snapshot, compute)
    threads, own = Compute(workers=stored.n_threads), stored.file.signatures
    parts = _likeliest(own, own, stored.file.among_members(threads), MOST_PAIRS, threads)
    firsts = stored.by_digest[stored.places(stored.digests)]
    repeats = np.flatnonzero(firsts != np.arange(len(firsts)))
    pairs = _joined([_equal(repeats, firsts[repeats]), *parts])
    return pairs._replace(left=stored.positions[pairs.left], right=stored.positions[pairs.right])


def for_queries(snapshot: Snapshot, compute: Compute, pixels: Array) -> Pairs:
    """Pairs of a row of (n, D) `pixels` and a position. No pair comes twice.

    A query gets up to N_NEAREST different pictures besides its exact equal, and of each as many
    repeats. The store is read on the first call; what that gives lasts as long as `snapshot`.
    """
    with _searched_lock:
        if (stored := _searched.get(snapshot)) is None:
            stored = _searched[snapshot] = _read(snapshot, compute)
    threads, queries = Compute(workers=stored.n_threads), signatures(pixels, snapshot.recipe)
    nearest, own = stored.file.near(queries, threads), digests(pixels)
    alike = _joined(_likeliest(queries, stored.file.signatures, nearest, N_NEAREST, threads))
    alike = alike._replace(right=stored.digests[alike.right])
    pairs = _joined([_equal(np.arange(len(own)), own), alike.pick(alike.right != own[alike.left])])
    starts = stored.places(pairs.right)
    counts = np.minimum(stored.places(pairs.right, "right") - starts, N_NEAREST)
    which, repeats = np.nonzero(np.arange(N_NEAREST) < counts[:, None])
    rows = stored.by_digest[starts[which] + repeats]
    return pairs.pick(which)._replace(right=stored.positions[rows])


def _read(snapshot: Snapshot, compute: Compute) -> _Stored:
    n_images, n_rows = snapshot.n_images, snapshot.commit.n_rows
    task_bytes = max(3 * CHUNK_BYTES + work_bytes(snapshot.recipe), inverted_file.WORK_BYTES)

    def need(n_tasks: int) -> int:
        return n_images * _ROW_BYTES + n_tasks * task_bytes

    local = compute.local.allow("Finding copies", need).compute
    positions, hashes = np.empty((2, n_images), np.int64)
    found, n_read = np.empty((n_images, SIDE, SIDE), np.int8), 0
    runs = [(at, min(at + _JOB_ROWS, n_rows)) for at in range(0, n_rows, _JOB_ROWS)]
    jobs = [Job((snapshot.cut(*run), *run), int(snapshot.live(*run).sum())) for run in runs]
    for parts in (local if compute.is_local else compute).map_jobs("Scanning", _sign, jobs):
        for part in parts:
            some = slice(n_read, n_read := n_read + len(part[0]))
            positions[some], hashes[some], found[some] = part
    rows = np.sort(np.unique(hashes, return_index=True)[1])
    rows = rows[np.any(found, axis=(1, 2))[rows]]  # A blank picture resembles nothing.
    file = InvertedFile.of(found, rows, Compute(workers=local.local_threads))
    return _Stored(positions, hashes, np.argsort(hashes, kind="stable"), file, local.local_threads)


def _sign(job: tuple[Snapshot, int, int]) -> list[tuple[Array, Array, Array]]:
    """The positions, digests and signatures of a run of images, in parts."""
    recipe = job[0].recipe
    return [(at, digests(rows), signatures(rows, recipe)) for at, rows in live_stream(*job)]


def _likeliest(
    probes: Array, stored: Array, nearest: Nearest, most: int, compute: Compute
) -> list[Pairs]:
    """Pairs of rows of the two arrays of signatures: at `most` so many for each probe."""

    def choose(at: int) -> Pairs:
        rows, turns = (held[at : at + _PROBES_AT_ONCE] for held in (nearest.rows, nearest.turns))
        scores, used = np.zeros(rows.shape, np.float32), np.nonzero(rows >= 0)
        scores[used] = likeness(probes[at + used[0]], turned_each(stored[rows[used]], turns[used]))
        order = np.arange(len(rows))[:, None], np.argsort(-scores, kind="stable")
        rows, turns, scores = rows[order], turns[order], scores[order]
        # A symmetric picture comes under several turns. Only its best one counts.
        is_first = ~np.tril(rows[:, :, None] == rows[:, None], -1).any(axis=2)
        ranks = is_first.cumsum(axis=1) - 1
        rivals = (scores * (is_first & (ranks == _RIVAL))).sum(axis=1, keepdims=True)
        floors = np.clip(1 - _RATIO * (1 - rivals), _LEAST, _SURE)
        kept = np.nonzero(is_first & (ranks < most) & (scores >= floors))
        return Pairs(at + kept[0], rows[kept], turns[kept], scores[kept].clip(max=1))

    return list(compute.map(choose, range(0, len(probes), _PROBES_AT_ONCE)))


def _equal(left: Array, right: Array) -> Pairs:
    return Pairs(left, right, np.zeros(len(left), np.uint8), np.ones(len(left), np.float32))


def _joined(parts: list[Pairs]) -> Pairs:
    nothing = _equal(*np.empty((2, 0), np.int64))
    return Pairs(*map(np.concatenate, zip(nothing, *parts, strict=True)))
