"""Changes to a transaction's images: finding them by name, adding, removing and revising them."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from streampca.arrays import Array
from streampca.store import places
from streampca.store.catalogue import DIGEST, STAMP, Catalogue
from streampca.store.chunks import write_array
from streampca.store.commit import Key, Segment
from streampca.store.log import Store, Transaction
from streampca.store.snapshot import Snapshot


def segments_between(snapshot: Snapshot, first: Key, last: Key) -> Iterator[Segment]:
    """The segments that may hold a name in that range."""
    return (s for s in snapshot.segments if s.first <= last and s.last >= first)


def segments_under(snapshot: Snapshot, folder: str) -> Iterator[Segment]:
    """The segments that may hold a file in that folder, or below it."""
    folder = folder.rstrip("/")
    return segments_between(snapshot, (folder + "/", -1), (folder + "0", -1))  # "0" follows "/".


def segments_holding(snapshot: Snapshot, files: Collection[str]) -> Iterator[Segment]:
    """The segments that may hold one of those files."""
    ordered = sorted(files)
    for segment in snapshot.segments:
        if bisect_left(ordered, segment.first[0]) < bisect_right(ordered, segment.last[0]):
            yield segment


def files_named(snapshot: Snapshot, name: str) -> set[str]:
    """The catalogue's files that are called `name`, or that are arrays inside such a file."""
    # "$" follows "#", so this range holds every "name#key".
    segments = segments_between(snapshot, (name, -1), (name + "$", -1))
    files = (file for segment in segments for file in snapshot.catalogue(segment).files)
    return {file for file in files if file == name or file.startswith(name + "#")}


def find_by_name(snapshot: Snapshot, catalogue: Catalogue) -> tuple[Array, Array]:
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


def shifted(positions: Array, dropped: Array) -> Array:
    """Where positions are once the sorted positions `dropped` have been taken out."""
    moved: Array = positions - np.searchsorted(dropped, positions)
    return moved


def shifted_weights(weights: Array, dropped: Array) -> Array:
    """Likewise for a model's rows of (first position, weight)."""
    return np.column_stack([shifted(weights[:, 0], dropped), weights[:, 1]])


class Editor:
    """Gathers changes to one transaction. `finish` writes the removed images and the places."""

    def __init__(self, store: Store, transaction: Transaction) -> None:
        self.store, self.transaction = store, transaction
        self._removed = self._removed_before = Snapshot(store, transaction.state).removed
        self._touched: list[Array] = []  # Positions in the segments that changed.
        self._places: Array | None = None  # Once they have changed.
        self._as_found: dict[int, Segment] = {}  # Those that were rewritten, by their starts.

    @property
    def n_relabelled(self) -> int:
        """The images whose labels now differ from those that they had."""
        snapshot, count = self.snapshot, 0
        for segment in snapshot.segments:
            if found := self._as_found.get(segment.start):
                old, new = (snapshot.catalogue(one).row_labels() for one in (found, segment))
                count += int(((old != new) & snapshot.live(segment.start, segment.stop)).sum())
        return count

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
            self._touched.append(np.asarray(positions))
            self.transaction.pin = True

    def replace(self, old: Array, new: Array) -> None:
        """Remove the images at `old`, and let those at `new` stand where they stood."""
        if len(old):
            self.remove(old)
            self._places = places.after_replacing(self._current_places(), old, new)

    def add_places(self, more: Array) -> None:
        if len(more):
            self._places = places.joined(self._current_places(), more)

    def _current_places(self) -> Array:
        return places.load(self.snapshot) if self._places is None else self._places

    def revise(self, positions: Array, source: Catalogue) -> None:
        """Give the images at `positions` the labels and source states of `source`'s rows."""
        snapshot = self.snapshot
        for segment, own in snapshot.by_segment(positions):
            old = snapshot.catalogue(segment)
            new = old.revised(positions[own] - segment.start, source.select(own))
            same_labels = (new.row_labels() == old.row_labels()).all()
            same_labels &= new.labelled == old.labelled
            if same_labels and (new.rows[:, STAMP:] == old.rows[:, STAMP:]).all():
                continue
            self.rewrite(segment, new)

    def rewrite(self, segment: Segment, new: Catalogue) -> None:
        """Give a segment another catalogue of the same images."""
        self._as_found.setdefault(segment.start, segment)
        written = new.write(self.store.storage, segment.images)
        renamed = {name: getattr(written, name) for name in ("rows", "strings", "first", "last")}
        written = segment._replace(**renamed)
        self.transaction.own(written.rows, written.strings)
        self._put(written)
        self._touched.append(np.array([segment.start]))

    def _put(self, segment: Segment) -> None:
        segments = self.transaction.state.segments
        self.transaction.set(
            segments=tuple(segment if s.start == segment.start else s for s in segments)
        )

    def _stamp_links(self) -> None:
        """Note the state of a linked array once all of a segment's images were seen in it."""
        snapshot = self.snapshot
        for segment, _ in snapshot.by_segment(np.concatenate(self._touched)):
            if segment.images is None:
                live = snapshot.live(segment.start, segment.stop)
                stamps = np.unique(snapshot.load(segment.rows)[0][live, STAMP])
                if len(stamps) == 1:
                    self._put(segment._replace(link_stamp=int(stamps[0])))

    def finish(self) -> None:
        if self._touched:
            self._stamp_links()
        if self._places is not None:
            places.save(self.store, self.transaction, self._places)
        if len(self._removed) > len(self._removed_before):
            removed = write_array(self.store.storage, "catalogue", self._removed)
            self.transaction.own(removed)
            self.transaction.set(removed=removed)
            self._removed_before = self._removed
