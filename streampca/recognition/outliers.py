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
    first = 0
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
            first += len(codes)
    for row in np.flatnonzero(~np.isfinite(table).all(axis=1)).tolist():
        # Too large for float32 codes.
        image = vectors.take(snapshot, [shard.start + row])
        parts = Decomposition(image, encoder.mean.astype(np.float64), np.asarray(encoder.basis))
        table[row, 1:] = parts.residuals()[0], np.linalg.norm(parts.codes / deviations)
    return _highest(table[snapshot.live(shard.start, shard.stop)], column, n)


def _highest(table: Array, column: int, n: int) -> Array:
    highest: Array = table[np.argsort(-table[:, column], kind="stable")[:n]]
    return highest
