"""The few stored images that stand for all of them while a scene is swept.

A small archive is its own exemplars. A large one gives an even sample, and the images that are
least like that sample and each other, so that a rare kind of object is not lost.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array, has_gaps
from streampca.errors import InputError, NoVarianceError
from streampca.recognition.locate.features import Look
from streampca.runtime.compute import Compute, Job
from streampca.store import Snapshot, pixels
from streampca.store.chunks import CHUNK_BYTES

MAX_EXEMPLARS = 512
_N_UNUSUAL = 128
_COVERED = 0.95  # An image that correlates this well with an exemplar adds nothing.
_BLOCK_ROWS = 1024
_JOB_BYTES = 16 * CHUNK_BYTES


class Described(NamedTuple):
    positions: Array
    features: Array  # Unit rows.


class Choice(NamedTuple):
    """Exemplars for the positions below `stop`, of which `n_removed` were removed."""

    look: Look
    positions: Array  # The even sample, then the unusual images.
    n_typical: int
    n_sampled: int  # The images in the archive when the sample was drawn.
    stop: int
    n_removed: int

    def holds_for(self, snapshot: Snapshot) -> bool:
        """Whether this is still a choice for the snapshot's positions below `stop`."""
        return (
            self.stop <= snapshot.commit.n_rows
            and len(snapshot.removed_in(0, self.stop)) >= self.n_removed
            and not np.isin(self.positions, snapshot.removed).any()
        )


def choose(snapshot: Snapshot, compute: Compute, earlier: Choice | None) -> tuple[Choice, Array]:
    """Exemplars and their features. Given an `earlier` choice, only new images are read."""
    n_images, n_rows = snapshot.n_images, snapshot.commit.n_rows
    # A sample is drawn again when the archive has doubled, as it may no longer be typical.
    if not (earlier and MAX_EXEMPLARS < earlier.n_sampled > n_images / 2):
        count = n_images if n_images <= MAX_EXEMPLARS else MAX_EXEMPLARS - _N_UNUSUAL
        sample = snapshot.spread(count)
        look = compute.call(functools.partial(_measure, snapshot, sample))
        earlier = Choice(look, sample, count, n_images, n_rows if count == n_images else 0, 0)
    look, positions, n_typical = earlier[:3]
    features = compute.call(functools.partial(describe, snapshot, look, positions))
    typical = features[:n_typical]
    unusual = Described(positions[n_typical:], features[n_typical:])
    if earlier.stop < n_rows:
        found = _scan(snapshot, compute, look, typical, earlier.stop)
        unusual = _least_alike(typical, itertools.chain([unusual], found))
    features = np.concatenate([typical, unusual.features])
    if not features.any():
        raise NoVarianceError(
            f"Every image in {snapshot.store.name} is flat, so there is nothing to look for."
        )
    positions = np.concatenate([positions[:n_typical], unusual.positions])
    choice = earlier._replace(positions=positions, stop=n_rows, n_removed=len(snapshot.removed))
    return choice, features


def describe(snapshot: Snapshot, look: Look, positions: Array) -> Array:
    """The unit rows of the stored images at `positions`."""
    blocks = (_whole(snapshot, rows) for rows in pixels.batches(snapshot, positions))
    return np.concatenate([look.describe_stored(rows, snapshot.recipe) for rows in blocks])


def _whole(snapshot: Snapshot, rows: Array) -> Array:
    """Every image passes here once, so a store whose gaps were all removed is not refused."""
    if snapshot.commit.has_gaps and has_gaps(rows):
        raise InputError(
            f"{snapshot.store.name} has images with missing pixels, which `locate` cannot use. "
            "Remove those images."
        )
    return rows


def _measure(snapshot: Snapshot, positions: Array) -> Look:
    """The look that makes the usual brightness of these images 0, and their contrast 1."""
    levels, spreads = [], []
    for rows in pixels.batches(snapshot, positions):
        for row in _whole(snapshot, rows):
            levels.append(row.mean(dtype=np.float64))
            if row.min() < row.max():
                spreads.append(np.abs(row - levels[-1]).mean())
    return Look.of(snapshot.recipe, float(np.median(levels)), float(np.median(spreads or [1])))


def _scan(
    snapshot: Snapshot, compute: Compute, look: Look, typical: Array, start: int
) -> Iterator[Described]:
    """The unusual images of each run of positions from `start` on."""
    stop, step = snapshot.commit.n_rows, max(1, _JOB_BYTES // snapshot.recipe.row_bytes)
    runs = [(first, min(first + step, stop)) for first in range(start, stop, step)]
    jobs = [Job((snapshot.cut(first, last), first, last), last - first) for first, last in runs]
    return compute.map_jobs("Choosing exemplars", functools.partial(_scan_run, look, typical), jobs)


def _scan_run(look: Look, typical: Array, job: tuple[Snapshot, int, int]) -> Described:
    def blocks() -> Iterator[Described]:
        for positions, rows in pixels.live_stream(*job):
            _whole(job[0], rows)
            for first in range(0, len(rows), _BLOCK_ROWS):
                some = slice(first, first + _BLOCK_ROWS)
                yield Described(positions[some], look.describe_stored(rows[some], job[0].recipe))

    return _least_alike(typical, blocks())


def _least_alike(typical: Array, blocks: Iterable[Described]) -> Described:
    """Farthest-first traversal (Gonzalez, 1985) away from `typical`, a block at a time."""
    held, level = Described(np.empty(0, np.int64), typical[:0]), _COVERED
    for block in blocks:
        # What is nearer to the sample than the last pick was cannot displace any pick.
        fresh = (_cover(block.features, typical) < level) & block.features.any(axis=1)
        if not fresh.any():
            continue
        positions = np.concatenate([held.positions, block.positions[fresh]])
        features = np.concatenate([held.features, block.features[fresh]])
        cover, alike = _cover(features, typical), features @ features.T
        picks: list[int] = []
        while len(picks) < _N_UNUSUAL and (least := float(cover.min())) < _COVERED:
            picks.append(int(cover.argmin()))
            np.maximum(cover, alike[picks[-1]], out=cover)
        held, level = Described(positions[picks], features[picks]), min(least, _COVERED)
    return held


def _cover(features: Array, others: Array) -> Array:
    cover: Array = (features @ others.T).max(axis=1)
    return cover
