"""The stored images that have a label."""

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.store import Snapshot
from streampca.store.catalogue import LABEL
from streampca.store.filters import Filter, filtered


def labelled_only(snapshot: Snapshot) -> Snapshot:
    """The snapshot with its unlabelled images hidden, as if they were removed."""
    if not snapshot.n_images:
        raise snapshot.empty()
    labelled = filtered(snapshot, Filter(has_label=True))
    if not labelled.n_images:
        raise InputError(
            f"No image in {snapshot.store.name} has a label. Index them from one folder for each "
            "label, or with --labels."
        )
    return labelled


def by_label(snapshot: Snapshot) -> dict[str, Array]:
    """The sorted positions of each label's images, with the labels in sorted order."""
    pieces: dict[str, list[Array]] = {}
    for segment in snapshot.segments:
        catalogue = snapshot.catalogue(segment)
        numbers = catalogue.rows[:, LABEL]
        rows = np.flatnonzero(snapshot.live(segment.start, segment.stop) & (numbers >= 0))
        rows = rows[np.argsort(numbers[rows], kind="stable")]
        for own in np.split(rows, np.flatnonzero(np.diff(numbers[rows])) + 1):
            if len(own):
                pieces.setdefault(catalogue.labels[numbers[own[0]]], []).append(own + segment.start)
    return {label: np.concatenate(pieces[label]) for label in sorted(pieces)}
