"""`outliers`: the stored images that the model explains worst."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from streampca.arrays import Array
from streampca.errors import check_choice, checked_count
from streampca.io.records import Record
from streampca.pca.encoding import RESIDUAL, Encoder
from streampca.pca.linalg.projection import Decomposition
from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute, Job
from streampca.search import shards
from streampca.store import Snapshot, vectors
from streampca.store.codes import encode_stored, load_encoder, read_codes
from streampca.store.long_rows import held_bytes
from streampca.store.models import load_model

if TYPE_CHECKING:
    from streampca.search.sheet import Sheet

MEASURES = ("residual", "distance")
_SHARD_ROWS = 1 << 16
_TASK_BYTES = 48 * MB
_RECORD_BYTES = 600
_EXACT_BYTES = 4 * MB
_ROUNDING = 1e-5  # Of a squared length: how far off its residual in the codes may be.


@dataclass(frozen=True)
class Outlier(Record):
    """`score` is one of the two measures.

    `residual` is the sum of squared differences between the image and its reconstruction.
    `distance` is its Mahalanobis distance from the mean, within the subspace.
    """

    name: str
    label: str | None
    score: float
    residual: float
    distance: float
    position: int

    python_only = ("position",)


def outliers(
    snapshot: Snapshot, compute: Compute, n: int, by: str = "residual", sheet: "Sheet | None" = None
) -> list[Outlier]:
    """The `n` images with the highest score under the current model, worst first."""
    checked_count("-n", n)
    check_choice("--by", by, MEASURES)
    model, commit = load_model(snapshot), snapshot.commit
    n = min(int(n), snapshot.n_images)
    own_bytes = (
        4 * held_bytes(snapshot.store, commit.model and commit.model.basis) + _RECORD_BYTES * n
    )
    compute, _ = compute.allow("Finding outliers", lambda tasks: own_bytes + tasks * _TASK_BYTES)
    index = commit.index
    assert index is not None
    # After an update the codes are in an earlier basis, so the pixels have to be read.
    current = index.version == model.version
    if current:
        encoder = load_encoder(snapshot, index)
    else:
        mean = model.mean.astype(index.mean.dtype)
        encoder = Encoder(mean, model.basis, index.scale)
    deviations = np.sqrt(model.explained_variance)
    cut = [s._replace(coded=s.coded and current) for s in shards.cut(snapshot, _SHARD_ROWS)]
    jobs = [Job((snapshot.cut(s.start, s.stop), s), s.stop - s.start) for s in cut]
    column, worst = 1 + MEASURES.index(by), np.empty((0, 3))
    for scored in compute.map_jobs(
        "Scoring", partial(_score, encoder, deviations, column, n), jobs
    ):
        worst = _highest(np.concatenate([worst, scored]), column, n)
    images = snapshot.describe(worst[:, 0].astype(np.int64))
    found = [
        Outlier(*image, row[column], row[1], row[2], int(row[0]))
        for image, row in zip(images, worst.tolist(), strict=True)
    ]
    if sheet:
        from streampca.search.sheet import number

        captions = [f"{one.name}\n{number(one.score)}" for one in found]
        sheet.compare(snapshot, model, [one.position for one in found], captions)
    return found


def _score(
    encoder: Encoder, deviations: Array, column: int, n: int, part: tuple[Snapshot, shards.Shard]
) -> Array:
    """Rows of (position, residual, distance) for the shard's `n` worst images."""
    snapshot, shard = part
    table = np.empty((shard.stop - shard.start, 3))
    table[:, 0] = np.arange(shard.start, shard.stop)
    first, rounding = 0, np.empty(len(table))
    if shard.coded:
        blocks = read_codes(snapshot, shard.start, shard.stop)
    else:
        blocks = encode_stored(snapshot, encoder, shard.start, shard.stop)
    with np.errstate(over="ignore", invalid="ignore"):
        for codes in blocks:
            own = table[first : first + len(codes)]
            whitened = codes[:, :RESIDUAL] * (encoder.scale / deviations)
            own[:, 1] = (codes[:, RESIDUAL] * np.float64(encoder.scale)) ** 2
            own[:, 2] = np.sqrt(np.vecdot(whitened, whitened))
            length = np.linalg.norm(codes[:, : RESIDUAL + 1], axis=1) * np.float64(encoder.scale)
            rounding[first : first + len(codes)] = _ROUNDING * length**2
            first += len(codes)
        doubtful = _doubtful(table, rounding, snapshot.live(shard.start, shard.stop), column, n)
    step = max(1, _EXACT_BYTES // (8 * len(encoder.mean)))
    for rows in (doubtful[at : at + step] for at in range(0, len(doubtful), step)):
        images = vectors.take(snapshot, shard.start + rows)
        parts = Decomposition(images, encoder.mean.astype(np.float64), np.asarray(encoder.basis))
        table[rows, 1] = parts.residuals()
        table[rows, 2] = np.linalg.norm(parts.codes / deviations, axis=1)
    return _highest(table[snapshot.live(shard.start, shard.stop)], column, n)


def _doubtful(table: Array, rounding: Array, live: Array, column: int, n: int) -> Array:
    """The rows that float32 codes cannot score.

    Those too large for them, and those that may be among the worst with a residual that is lost in
    rounding, as that of a bright image is where no mean was taken out.
    """
    is_finite = np.isfinite(table).all(axis=1)
    slack = rounding if column == 1 else 0
    least = np.sort((table[:, column] - slack)[live & is_finite])[-n:].min(initial=np.inf)
    is_lost = (table[:, 1] < 100 * rounding) & (table[:, column] + slack >= least)
    return np.flatnonzero(live & (is_lost | ~is_finite))


def _highest(table: Array, column: int, n: int) -> Array:
    highest: Array = table[np.argsort(-table[:, column], kind="stable")[:n]]
    return highest
