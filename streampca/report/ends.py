"""The images at the two ends of each component: all there is to see of a model of embeddings."""

import numpy as np

from streampca.arrays import Array
from streampca.report.scatter import leading_codes, n_axes
from streampca.store import Snapshot

N_AT_EACH_END = 6


def ends(snapshot: Snapshot) -> list[tuple[Array, Array]]:
    """For each leading component, the positions of its lowest and highest images, in order."""
    positions: Array = np.empty((n_axes(snapshot), 0), np.int64)
    scores: Array = np.empty(positions.shape, np.float32)
    n = min(N_AT_EACH_END, max(1, snapshot.n_images // 2))
    for segment in snapshot.segments:
        live = np.flatnonzero(snapshot.live(segment.start, segment.stop))
        scores = np.hstack([scores, leading_codes(snapshot, segment)[:, live]])
        positions = np.hstack([positions, np.tile(live + segment.start, (len(scores), 1))])
        order = np.argsort(scores, axis=1, kind="stable")
        order = np.delete(order, np.s_[n:-n], axis=1)
        scores, positions = (np.take_along_axis(a, order, axis=1) for a in (scores, positions))
    return [(row[:n], row[-n:]) for row in positions]
