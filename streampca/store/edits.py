"""Changes to a transaction's images: finding them by name, adding, removing and revising them."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streampca.arrays import Array
from streampca.store.catalogue import DIGEST, STAMP, Catalogue
from streampca.store.chunks import write_array
from streampca.store.commit import Key, Segment
from streampca.store.log import Store, Transaction
from streampca.store.snapshot import Snapshot


def segments_between(snapshot: Snapshot, first: Key, last: Key) -> Iterator[Segment]:
    """The segments that may hold a name in that range."""
    return (s for s in snapshot.segments if s.first <= last and s.last >= first)


def namesakes(snapshot: Snapshot, catalogue: Catalogue) -> tuple[Array, Array]:
    """For each row, the position of the stored image of its name or -1, and if they are equal."""
    positions, same = np.full(len(catalogue), -1), np.zeros(len(catalogue), bool)
    for segment in segments_between(snapshot, *catalogue.span()) if len(catalogue) else ():
        stored = snapshot.catalogue(segment)
        rows = stored.rows_named(catalogue, snapshot.live(segment.start, segment.stop))
        found = rows >= 0
        positions[found] = segment.start + rows[found]
        same[found] = stored.rows[rows[found], DIGEST] == catalogue.rows[found, DIGEST]
    return positions, same


def renumbered(segments: Iterable[Segment]) -> tuple[Segment, ...]:
    """The segments at consecutive positions from 0."""
    done: list[Segment] = []
    for segment in segments:
        done.append(segment._replace(start=done[-1].stop if done else 0))
    return tuple(done)


class Editor:
    """Gathers changes to one transaction. `finish` writes the list of removed images."""

    def __init__(self, store: Store, transaction: Transaction) -> None:
        self.store, self.transaction = store, transaction
        self._removed = self._removed_before = Snapshot(store, transaction.state).removed

    @property
    def snapshot(self) -> Snapshot:
        """The store as it will be."""
        return Snapshot(self.store, self.transaction.state, self._removed)

    def append(self, segment: Segment) -> Segment:
        state = self.transaction.state
        segment = segment._replace(start=state.n_rows)
        self.transaction.set(segments=(*state.segments, segment))
        return segment

    def remove(self, positions: Sequence[int] | Array) -> None:
        if len(positions):
            self._removed = np.union1d(self._removed, positions)
            self.transaction.pin = True

    def revise(self, positions: Array, source: Catalogue) -> None:
        """Give the images at `positions` the labels and source states of `source`'s rows."""
        snapshot = self.snapshot
        for segment, places in snapshot.by_segment(positions):
            old = snapshot.catalogue(segment)
            new = old.revised(positions[places] - segment.start, source.select(places))
            same_labels = (new.row_labels() == old.row_labels()).all()
            if same_labels and (new.rows[:, STAMP:] == old.rows[:, STAMP:]).all():
                continue
            stamps = new.rows[snapshot.live(segment.start, segment.stop), STAMP]
            checked = segment.images is None and len(stamps) and (stamps == stamps[0]).all()
            revised = new.write(
                self.store.storage,
                segment.images,
                start=segment.start,
                codes=segment.codes,
                link_stamp=int(stamps[0]) if checked else segment.link_stamp,
            )
            self.transaction.own(revised.rows, revised.strings)
            segments = self.transaction.state.segments
            self.transaction.set(segments=tuple(revised if s is segment else s for s in segments))

    def finish(self) -> None:
        if len(self._removed) > len(self._removed_before):
            removed = write_array(self.store.storage, "catalogue", self._removed)
            self.transaction.own(removed)
            self.transaction.set(removed=removed)
            self._removed_before = self._removed
