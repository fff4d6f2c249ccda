"""Views of a snapshot that show only some of its images, chosen by label or by folder.

A view hides the others as if they had been removed, so whatever takes a snapshot takes a view.
"""

from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.sources.labels.spelling import normal_label
from streampca.store.catalogue import LABEL
from streampca.store.commit import Segment
from streampca.store.names import positions_named
from streampca.store.snapshot import Snapshot


class Filter(NamedTuple):
    """An image has to pass each of these that is set."""

    has_label: bool = False
    label: str | None = None  # In its normal spelling.
    under: str | None = None  # The stored name of a folder, or of a file that holds images.


def filtered(snapshot: Snapshot, wanted: Filter) -> Snapshot:
    """A view of the images that `wanted` passes. `snapshot` may be a view itself."""
    cache, key = snapshot.store.cache, ("hidden", snapshot.commit.id, *snapshot.filters, wanted)
    if (hidden := cache.get(key)) is None:
        shown = np.full(snapshot.commit.n_rows, wanted.under is None)
        if wanted.under is not None:
            shown[positions_named(snapshot, wanted.under)] = True
        for segment in snapshot.segments:
            if (own := shown[segment.start : segment.stop]).any():
                own &= _passing(snapshot, segment, wanted)
        shown[snapshot.removed] = False
        hidden = np.flatnonzero(~shown)
        cache.put(key, hidden, hidden.nbytes)
    return Snapshot(snapshot.store, snapshot.commit, hidden, (*snapshot.filters, wanted))


def _passing(snapshot: Snapshot, segment: Segment, wanted: Filter) -> Array:
    passing = np.ones(segment.n_rows, bool)
    if wanted.has_label:  # The numbers alone tell, so no names need be read.
        passing &= snapshot.load(segment.rows)[0][:, LABEL] >= 0
    if wanted.label is not None:
        catalogue = snapshot.catalogue(segment)
        is_wanted = [normal_label(label) == wanted.label for label in catalogue.labels]
        passing &= np.array([*is_wanted, False])[catalogue.rows[:, LABEL]]
    return passing
