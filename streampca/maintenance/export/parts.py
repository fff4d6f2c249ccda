"""The tasks that read some of a store's images, their codes, or its components."""

import numpy as np

from streampca.arrays import Array
from streampca.maintenance.blocks import ModelSource, Part
from streampca.pca.model import Model
from streampca.store import Snapshot, pixels, vectors

TASK_BYTES = 32 << 20


def images_of(part: Part) -> Array:
    return pixels.take(*part)


def embeddings_of(part: Part) -> Array:
    return vectors.take_raw(*part)


def codes_of(model: ModelSource, part: Part) -> Array:
    """As `project` computes them."""
    return model().analyse(vectors.take(*part))[0]


def most_codes(snapshot: Snapshot, model: Model) -> int:
    """The number of images that one task projects."""
    return max(1, TASK_BYTES // max(vectors.form(snapshot).row_bytes, 32 * model.n_components))


def most_components(model: Model) -> int:
    """The number of them that one task reads."""
    return max(1, TASK_BYTES // (8 * len(model.mean)))


def component_runs(model: Model) -> list[range]:
    step, k = most_components(model), model.n_components
    return [range(first, min(first + step, k)) for first in range(0, k, step)]


def components_of(model: Model, run: range) -> Array:
    """(n, D), with NaN at the masked pixels."""
    return model.transform.blanked(np.asarray(model.basis[run.start : run.stop]))
