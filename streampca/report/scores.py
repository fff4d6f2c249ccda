"""The first components' scores in the images' own arrangement: time courses, or maps of a scan."""

import math
from functools import partial

import numpy as np

from streampca.arrays import Array
from streampca.grids import Dimension
from streampca.pca.encoding import Encoder
from streampca.pca.model import Model
from streampca.pictures import figures
from streampca.pictures.axes import axis_of, ordered_coordinate, rises_north
from streampca.pictures.markup import Markup, tag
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
_MAP_CELLS = 256  # Along a side. A larger scan is averaged.
_N_LABELLED = 64  # So many images are asked for their labels.
_LEAST_CORRELATION, _LEAST_SIGMAS = 0.3, 4


def scores_bytes(snapshot: Snapshot) -> int:
    """The sources' order, the scores twice over, and one component's float64 forms."""
    return order_bytes(snapshot) + (8 * N_SHOWN + 48) * snapshot.commit.n_rows + _TASK_BYTES


def score_figures(snapshot: Snapshot, model: Model, compute: Compute) -> Markup | None:
    """None where the images' order means nothing."""
    labels = {image.label for image in snapshot.describe(snapshot.spread(_N_LABELLED))}
    if snapshot.n_images < 3 or (len(labels) > 1 and not snapshot.commit.grids):
        return None
    arrangement = arrange(snapshot)
    axes = [axis for axis in whole_grid(arrangement, snapshot.recipe).counting if axis.size > 1]
    scores, scale = _scores(snapshot, model, compute)
    courses = (one[arrangement.positions] * np.float64(scale) for one in scores)
    titled = ((f"Score {i + 1}", course) for i, course in enumerate(courses))
    if len(axes) > 1:
        *outer, down, across = axes
        maps = [_map(arrangement.slots, course, down, across, title) for title, course in titled]
        note = "Each image's score, at its place in the scan. Places with no image are grey."
        if outer:
            names = " and ".join(axis.name or "the outer axis" for axis in outer)
            note += f" The maps are of the first place on {names}."
        return tag("div", tag("p", note), figures.row(maps, figures.CHART_PX))
    (axis,) = axes
    is_known = ordered_coordinate(axis) is not None or axis.name.lower() in ("t", "time")
    if not is_known and (
        len(labels) > 1 or not any(_is_serial(s[arrangement.positions]) for s in scores)
    ):
        return None
    along = axis_of(axis, "image", _frame_numbers(arrangement))
    lines = (figures.line(along, _with_holes(arrangement, one), title) for title, one in titled)
    note = "Each image's score, in the sources' order."
    return tag("div", tag("p", note), figures.row(lines, figures.CHART_PX))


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


def _frame_numbers(arrangement: Arrangement) -> Array | None:
    """Those of a single file, which stay as they are when some frames are removed."""
    places = arrangement.outer_places
    is_one_run = not arrangement.inner_spans and (places[1:] > places[:-1]).all()
    return places if is_one_run else None


def _with_holes(arrangement: Arrangement, course: Array) -> Array:
    return np.concatenate(list(arrangement.with_holes([course])))


def _map(slots: Array, course: Array, down: Dimension, across: Dimension, title: str) -> Markup:
    n_rows, n_columns = min(down.size, _MAP_CELLS), min(across.size, _MAP_CELLS)
    is_shown = (slots < down.size * across.size) & ~np.isnan(course)
    rows, columns = np.divmod(slots[is_shown], across.size)
    cells = rows * n_rows // down.size * n_columns + columns * n_columns // across.size
    sums, counts = (np.bincount(cells, w, n_rows * n_columns) for w in (course[is_shown], None))
    plane = (sums / np.where(counts, counts, np.nan)).reshape(n_rows, n_columns)
    vertical = axis_of(down, "row")
    if rises_north(down):
        plane, vertical = plane[::-1], vertical._replace(values=vertical.values[::-1])
    return figures.score_map(plane, vertical, axis_of(across, "column"), title)
