"""The tasks that read some of a store's images, their codes, or its components."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.model import Model
from streampca.store import Snapshot, pixels, vectors
from streampca.store.models import load_model

TASK_BYTES = 32 << 20
ModelSource = Callable[[], Model]


class Part(NamedTuple):
    """Some images in any order, and just enough of the snapshot to read them."""

    snapshot: Snapshot
    positions: Array

    @classmethod
    def of(cls, snapshot: Snapshot, positions: Array) -> "Part":
        return cls(snapshot.cut(positions.min(), positions.max() + 1), positions)


def model_source(snapshot: Snapshot) -> ModelSource:
    """It is small to send to a worker."""
    return functools.partial(load_model, snapshot.changed(segments=()))


def images_of(part: Part) -> Array:
    return pixels.take(*part)


def codes_of(model: ModelSource, part: Part) -> Array:
    """As `project` computes them."""
    return model().analyse(vectors.take(*part))[0]


def most_codes(snapshot: Snapshot, model: Model) -> int:
    """The number of images that one task projects."""
    return max(1, TASK_BYTES // max(vectors.form(snapshot).row_bytes, 32 * model.n_components))


def component_runs(model: Model) -> list[range]:
    step, k = max(1, TASK_BYTES // (8 * len(model.mean))), model.n_components
    return [range(first, min(first + step, k)) for first in range(0, k, step)]


def components_of(model: Model, run: range) -> Array:
    """(n, D), with NaN at the masked pixels."""
    return model.transform.blanked(np.asarray(model.basis[run.start : run.stop]))
