"""The stored images that have a label."""

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.store.catalogue import LABEL
from streampca.store.snapshot import Snapshot


def labelled_only(snapshot: Snapshot) -> Snapshot:
    """The snapshot with its unlabelled images hidden, as if they were removed."""
    if not snapshot.commit.n_images:
        raise snapshot.empty()
    cache, key = snapshot.store.cache, ("unlabelled", snapshot.commit.id)
    if (hidden := cache.get(key)) is None:
        hidden = _hidden(snapshot)
        cache.put(key, hidden, hidden.nbytes)
    return Snapshot(snapshot.store, snapshot.commit, hidden)


def _hidden(snapshot: Snapshot) -> Array:
    hidden = [snapshot.removed]
    for segment in snapshot.segments:
        bare = snapshot.load(segment.rows)[0][:, LABEL] < 0
        hidden.append(
            segment.start + np.flatnonzero(bare & snapshot.live(segment.start, segment.stop))
        )
    removed = np.sort(np.concatenate(hidden))
    if len(removed) == snapshot.commit.n_rows:
        raise InputError(
            f"No image in {snapshot.store.name} has a label. Index them from one folder for each "
            "label, or with --labels."
        )
    return removed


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
