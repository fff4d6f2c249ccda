"""Views of a snapshot that show only some of its images, chosen by label or by folder.

A view hides the others as if they had been removed, so whatever takes a snapshot takes a view.
"""

from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.store.catalogue import ENTRY, LABEL
from streampca.store.commit import Segment
from streampca.store.edits import segments_under
from streampca.store.snapshot import Snapshot


class Filter(NamedTuple):
    """An image has to pass each of these that is set."""

    has_label: bool = False
    label: str | None = None
    under: str | None = None  # A folder's canonical name.


def filtered(snapshot: Snapshot, wanted: Filter) -> Snapshot:
    """A view of the images that `wanted` passes. `snapshot` may be a view itself."""
    cache, key = snapshot.store.cache, ("hidden", snapshot.commit.id, *snapshot.filters, wanted)
    if (hidden := cache.get(key)) is None:
        shown, segments = np.zeros(snapshot.commit.n_rows, bool), snapshot.segments
        for segment in segments_under(snapshot, wanted.under) if wanted.under else segments:
            shown[segment.start : segment.stop] = _passing(snapshot, segment, wanted)
        shown[snapshot.removed] = False
        hidden = np.flatnonzero(~shown)
        cache.put(key, hidden, hidden.nbytes)
    return Snapshot(snapshot.store, snapshot.commit, hidden, (*snapshot.filters, wanted))


def _passing(snapshot: Snapshot, segment: Segment, wanted: Filter) -> Array:
    passing = np.ones(segment.n_rows, bool)
    if wanted.has_label:  # The numbers alone tell, so no names need be read.
        passing &= snapshot.load(segment.rows)[0][:, LABEL] >= 0
    if wanted.label is not None:
        passing &= snapshot.catalogue(segment).row_labels() == wanted.label
    if wanted.under is not None:
        catalogue, prefix = snapshot.catalogue(segment), wanted.under.rstrip("/") + "/"
        inside = np.array([file.startswith(prefix) for file in catalogue.files])
        passing &= inside[catalogue.rows[:, ENTRY]]
    return passing
