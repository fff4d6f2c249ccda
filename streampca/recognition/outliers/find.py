"""`outliers`: from a measure to records and a sheet."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from streampca.arrays import Array
from streampca.errors import check_choice, checked_count
from streampca.pca.model import Model
from streampca.recognition.outliers.coding import Coder
from streampca.recognition.outliers.flatness import Flatness
from streampca.recognition.outliers.kinds import kinds
from streampca.recognition.outliers.ranking import POSITION, SCORE, Ranking
from streampca.recognition.outliers.records import Outlier
from streampca.recognition.outliers.reference import Reference, reference_bytes, sample_size
from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute, blas_threads
from streampca.search.rms import n_compared, rms
from streampca.store import Snapshot
from streampca.store.long_rows import held_bytes
from streampca.store.models import load_model

if TYPE_CHECKING:
    from streampca.search.sheet import Sheet

MEASURES = ("overall", "residual", "distance", "label")
_TASK_BYTES = 48 * MB
_RECORD_BYTES = 1000
_LEAST_SHORTLIST = 32

# A table as in `ranking`, worst first, with each row's kind and likelier label.
Listed = tuple[Array, list[tuple[str | None, str | None]]]


def outliers(
    snapshot: Snapshot, compute: Compute, n: int, by: str = "overall", sheet: "Sheet | None" = None
) -> list[Outlier]:
    """The `n` worst images under the current model, worst first.

    "overall" puts blank and noise images before the rest. "label" lists only images for which
    another label is likelier, which may be fewer than `n`.
    """
    checked_count("-n", n)
    check_choice("--by", by, MEASURES)
    model, stored = load_model(snapshot), snapshot.commit.model
    if not (n := min(int(n), snapshot.n_images)):
        return []
    own_bytes = 4 * held_bytes(snapshot.store, stored and stored.basis) + _RECORD_BYTES * n
    if by == "overall":
        own_bytes += reference_bytes(snapshot.n_images, model.n_components)
    allowed, _ = compute.allow("Finding outliers", lambda tasks: own_bytes + tasks * _TASK_BYTES)
    coder = Coder.of(snapshot, model)
    unit = coder.encoder.scale**2
    if by == "overall":
        table, fields = _overall(snapshot, allowed, model, coder, n)
    elif by == "label":
        table, fields = _by_label(snapshot, allowed, coder, n, own_bytes)
    else:
        measure = partial(_residual, unit) if by == "residual" else partial(_distance, coder)
        table, fields = Ranking(coder, measure, n).table(snapshot, allowed), [(None, None)] * n
    images, n_values = snapshot.describe(table[:, POSITION].astype(np.int64)), n_compared(snapshot)
    found = [
        Outlier(*image, score, left * unit, distance, int(at), rms(left * unit, n_values), *more)
        for image, (at, left, distance, score), more in zip(
            images, table[:, : SCORE + 1].tolist(), fields, strict=True
        )
    ]
    if sheet:
        _draw(snapshot, model, found, by, sheet)
    return found


def _residual(unit: float, _positions: Array, _codes: Array, left: Array) -> Array:
    return left * unit


def _distance(coder: Coder, _positions: Array, codes: Array, _left: Array) -> Array:
    return coder.distances(codes)


def _overall(snapshot: Snapshot, compute: Compute, model: Model, coder: Coder, n: int) -> Listed:
    assert snapshot.commit.model is not None
    stop = snapshot.commit.model.stop
    # Later images had no say in the basis, and in the sample they would seem to explain the rest.
    n_offered = snapshot.n_live(0, stop)
    n_offered = n_offered if 2 * n_offered > model.n_images else snapshot.n_images
    sample = coder.sample(snapshot, compute, n_offered, sample_size(n_offered, model.n_components))
    with blas_threads(1):  # The matrices are small.
        reference = Reference.of(*sample, coder.encoder, stop, model.n_images)
        # Embeddings do not tell which images are flat. Those that rank high are still named.
        flatness = (
            None if snapshot.recipe.embedding else Flatness.of(coder.encoder, model.transform)
        )
    table = Ranking(coder, reference, max(n, _LEAST_SHORTLIST), flatness).table(snapshot, compute)
    named = kinds(snapshot, compute, table[:, POSITION].astype(np.int64))
    order = sorted(range(len(table)), key=lambda row: named[row] is None)[:n]
    return table[order], [(named[row], None) for row in order]


def _by_label(snapshot: Snapshot, compute: Compute, coder: Coder, n: int, held: int) -> Listed:
    from streampca.recognition.outliers.labels import doubts

    found = doubts(snapshot, compute, n, held)
    ranking = Ranking(coder, partial(_distance, coder), n)
    table = compute.call(partial(ranking.exact, snapshot, found.positions))
    table[:, SCORE] = found.scores
    return table, [(None, label) for label in found.likelier]


def _draw(snapshot: Snapshot, model: Model, found: list[Outlier], by: str, sheet: "Sheet") -> None:
    from streampca.search.sheet import number

    positions = [one.position for one in found]
    if by == "label":
        captions = [f"{one.name}\n{one.label} -> {one.likelier_label}" for one in found]
        sheet.draw(snapshot, [(positions, captions)])
        return
    figures = (f"RMS {number(o.rms)}" if by == "residual" else number(o.score) for o in found)
    captions = [f"{o.name}\n{o.kind or figure}" for o, figure in zip(found, figures, strict=True)]
    sheet.compare(snapshot, model, positions, captions)
