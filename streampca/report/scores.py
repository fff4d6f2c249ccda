"""The first components' scores in the images' own arrangement: time courses, or maps of a scan."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.grids import Dimension
from streampca.pca.encoding import Encoder
from streampca.pca.model import Model
from streampca.pictures.axes import ordered_coordinate
from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute
from streampca.search import shards
from streampca.store import Snapshot
from streampca.store.arrangement import Arrangement, arrange
from streampca.store.codes import encode_stored, is_indexed_in, model_encoder, read_codes
from streampca.store.order import order_bytes
from streampca.store.whole_grid import whole_grid

N_SHOWN = 6
_SHARD_ROWS, _TASK_BYTES = 1 << 16, 48 * MB
_N_LABELLED = 64  # So many images are asked for their labels.
_LEAST_CORRELATION, _LEAST_SIGMAS = 0.3, 4


def scores_bytes(snapshot: Snapshot) -> int:
    """The sources' order, the scores twice over, and one component's float64 forms."""
    return order_bytes(snapshot) + (8 * N_SHOWN + 48) * snapshot.commit.n_rows + _TASK_BYTES


class Scores(NamedTuple):
    values: Array  # (n_components, n_images) float32, in the arrangement's order,
    scale: float  # and in this unit.
    arrangement: Arrangement
    axes: list[Dimension]  # Those that count images, and have more than one place.

    def course(self, number: int) -> Array:
        course: Array = self.values[number] * np.float64(self.scale)
        return course


def scores_of(snapshot: Snapshot, model: Model, compute: Compute) -> Scores | None:
    """None where the images' order means nothing."""
    labels = {image.label for image in snapshot.describe(snapshot.spread(_N_LABELLED))}
    if snapshot.n_images < 3 or (len(labels) > 1 and not snapshot.commit.grids):
        return None
    values, scale = _scores(snapshot, model, compute)
    arrangement = arrange(snapshot)
    values = values[:, arrangement.positions]
    axes = [axis for axis in whole_grid(arrangement, snapshot.recipe).counting if axis.size > 1]
    is_known = (
        len(axes) > 1
        or ordered_coordinate(axes[0]) is not None
        or axes[0].name.lower() in ("t", "time")
    )
    is_ordered = is_known or (len(labels) <= 1 and any(map(_is_serial, values)))
    return Scores(values, scale, arrangement, axes) if is_ordered else None


def _scores(snapshot: Snapshot, model: Model, compute: Compute) -> tuple[Array, float]:
    """(n, n_rows) float32 scores in the model's own basis, and their unit."""
    index, n = snapshot.commit.index, min(N_SHOWN, model.n_components)
    assert index is not None
    own_bytes = scores_bytes(snapshot) - _TASK_BYTES
    compute, _ = compute.allow("Drawing the scores", lambda tasks: own_bytes + tasks * _TASK_BYTES)
    encoder = None if is_indexed_in(snapshot, model) else model_encoder(model, index)
    jobs = shards.shard_jobs(snapshot, _SHARD_ROWS)
    scores = np.full((n, snapshot.commit.n_rows), np.nan, np.float32)
    for start, block in compute.map_jobs("Scores", partial(_leading, encoder, n), jobs):
        scores[:, start : start + len(block)] = np.where(np.isfinite(block), block, np.nan).T
    return scores, index.scale


def _leading(
    encoder: Encoder | None, n: int, part: tuple[Snapshot, shards.Shard]
) -> tuple[int, Array]:
    snapshot, shard = part
    if encoder is None:
        blocks = read_codes(snapshot, shard.start, shard.stop)
    else:
        blocks = encode_stored(snapshot, encoder, shard.start, shard.stop)
    return shard.start, np.concatenate([codes[:, :n].copy() for codes in blocks])


def _is_serial(course: Array) -> bool:
    """Whether neighbours are more alike than those of a shuffled set, as a movie's frames are."""
    centred = np.nan_to_num(course).astype(np.float64)
    centred -= centred.mean()
    least = max(_LEAST_CORRELATION, _LEAST_SIGMAS / math.sqrt(len(course)))
    return bool(centred[1:] @ centred[:-1] > least * (centred @ centred))
