"""A sample of the stored images, placed by two of their first components."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.pca.encoding import N_NORMS
from streampca.store import Segment, Snapshot
from streampca.store.catalogue import LABEL
from streampca.store.codes import read_codes
from streampca.store.models import load_model

N_AXES = 8
N_POINTS = 2000
N_IN_LEGEND = 40
_COLORS = (
    "3b78e7",
    "e8710a",
    "1e9e5a",
    "d93a4a",
    "9460d8",
    "9c6b4e",
    "e264b4",
    "a3a112",
    "17aebf",
    "454a8c",
)

Box = tuple[float, float, float, float]  # left, bottom, right, top


class ScatterPlot(NamedTuple):
    positions: Array  # (n,)
    points: Array  # (n, 2), in the pixels' own units.
    box: Box
    n_inside: int  # Images in the box, of which these are a sample.

    def shares(self) -> Array:
        """(n, 2): each point's place in the box, from 0 at the top left to 1."""
        left, bottom, right, top = self.box
        shares: Array = (self.points - (left, top)) / (right - left, bottom - top)
        return shares

    def spread(self, n_columns: int, n_rows: int) -> list[int]:
        """The points to show as pictures: in each cell of a grid, the one nearest its middle."""
        places = self.shares() * (n_columns, n_rows)
        cells = np.clip(places, 0, (n_columns - 1, n_rows - 1)).astype(int)
        offsets = np.abs(places - cells - 0.5).max(axis=1)
        # A picture near its cell's edge would cover its neighbour's.
        order = np.argsort(offsets, kind="stable")[: np.count_nonzero(offsets < 0.3)]
        firsts = np.unique(cells[order] @ (1, n_columns), return_index=True)[1]
        chosen: list[int] = order[firsts].tolist()
        return chosen


def n_axes(snapshot: Snapshot) -> int:
    index = snapshot.commit.index
    return min(N_AXES, index.basis.shape[0]) if index else 0


def label_colors(snapshot: Snapshot, given: Iterable[str | None]) -> dict[str, str]:
    """A CSS colour for each given label, commonest first. There are none if the store has one.

    A label's colour comes from its rank among all of the store's, so it is the same in any view.
    """
    ranks = snapshot.store.cache.fetch(
        ("labels", snapshot.commit.id), partial(_label_ranks, snapshot), 1 << 16
    )
    counts = Counter(label for label in given if label and len(ranks) > 1)
    return {label: _color(ranks[label]) for label, _ in counts.most_common()}


def _label_ranks(snapshot: Snapshot) -> dict[str, int]:
    labels: set[str] = set()
    for segment in snapshot.segments:
        used = snapshot.load(segment.rows)[0][snapshot.live(segment.start, segment.stop), LABEL]
        if len(numbers := np.flatnonzero(np.bincount(used + 1)[1:])):
            labels.update(map(snapshot.catalogue(segment).labels.__getitem__, numbers.tolist()))
    return {label: rank for rank, label in enumerate(sorted(labels))}


def _color(rank: int) -> str:
    """After the chosen ten, each hue is a golden angle on from the last, and far from others."""
    if rank < len(_COLORS):
        return f"#{_COLORS[rank]}"
    return f"hsl({rank * 137.508 % 360:.1f} 70% {(35, 50, 68)[rank % 3]}%)"


def sample(snapshot: Snapshot, axes: tuple[int, int], box: Box | None = None) -> ScatterPlot:
    """At most N_POINTS of the images in `box`, or of all. `axes` count components from 0.

    The coordinates are the stored codes, which are in the index's basis. A point that is chosen
    for one box is chosen for every box inside it, so zooming only adds points.
    """
    load_model(snapshot)  # Without a model, this says what to do.
    index = snapshot.commit.index
    assert index is not None
    if len(axes) != 2 or min(axes) < 0 or max(axes) >= n_axes(snapshot):
        raise InputError(f"The scatter's axes are two of the first {n_axes(snapshot)} components.")
    positions, points, n_inside = np.empty(0, np.int64), np.empty((0, 2)), 0
    for segment in snapshot.segments:
        leading = leading_codes(snapshot, segment)
        x, y = (leading[axis] * np.float64(index.scale) for axis in axes)
        inside = snapshot.live(segment.start, segment.stop) & np.isfinite(x + y)
        if box:
            inside &= (box[0] <= x) & (x <= box[2]) & (box[1] <= y) & (y <= box[3])
        rows = np.flatnonzero(inside)
        n_inside += len(rows)
        positions = np.concatenate([positions, rows + segment.start])
        points = np.concatenate([points, np.stack([x[rows], y[rows]], axis=1)])
        if len(positions) > N_POINTS:
            kept = np.sort(np.argpartition(_priority(positions), N_POINTS)[:N_POINTS])
            positions, points = positions[kept], points[kept]
    return ScatterPlot(positions, points, box or _around(points), n_inside)


def leading_codes(snapshot: Snapshot, segment: Segment) -> Array:
    """(n_axes, n_rows), in units of the index's scale."""
    assert snapshot.commit.index is not None
    key = ("leading", segment.rows.path, snapshot.commit.index.basis.path)
    read = partial(_leading, snapshot, segment)
    return snapshot.store.cache.fetch(key, read, 4 * N_AXES * segment.n_rows)


def _leading(snapshot: Snapshot, segment: Segment) -> Array:
    blocks = read_codes(snapshot, segment.start, segment.stop)
    return np.concatenate([codes[:, :-N_NORMS][:, :N_AXES].T.copy() for codes in blocks], axis=1)


def _priority(positions: Array) -> Array:
    """Fibonacci hashing, which spreads the lowest values evenly over any run of positions."""
    return positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)


def _around(points: Array) -> Box:
    low, high = (points.min(axis=0), points.max(axis=0)) if len(points) else np.zeros((2, 2))
    margin = np.where(high > low, (high - low) * 0.05, np.abs(high) + 1)
    left, bottom, right, top = np.concatenate([low - margin, high + margin]).tolist()
    return left, bottom, right, top
