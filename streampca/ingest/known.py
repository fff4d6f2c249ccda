"""Which parts of a listing a store already holds, judged without reading them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from streampca.arrays import Array
from streampca.sources import Part
from streampca.store import Catalogue, Segment, Snapshot
from streampca.store.catalogue import COUNT, ENTRY, INDEX, STAMP
from streampca.store.commit import Key
from streampca.store.edits import segments_between

LAST_INDEX = 2**62
_PAGE = 8192


# A file's stamp (None where its rows disagree), the images that it gave, and those still stored.
# There is one for each file, so it is a plain tuple.
FileState = tuple[int | None, int, int]


def file_states(snapshot: Snapshot, segment: Segment) -> dict[str, FileState]:
    def gather() -> dict[str, FileState]:
        catalogue = snapshot.catalogue(segment)
        rows = catalogue.rows[snapshot.live(segment.start, segment.stop)]
        entries, firsts, places, counts = np.unique_all(rows[:, ENTRY])
        stamps = rows[firsts, STAMP].astype(object)
        stamps[places[rows[:, STAMP] != rows[firsts[places], STAMP]]] = None
        files = [catalogue.files[entry] for entry in entries.tolist()]
        states = list(zip(stamps, rows[firsts, COUNT].tolist(), counts.tolist(), strict=True))
        found = dict(zip(files, states, strict=True))
        if len(found) < len(files):  # A container has an entry for each member.
            found = {}
            for file, state in zip(files, states, strict=True):
                found[file] = _joined(found[file], state) if file in found else state
        return found

    key = ("files", segment.rows.path, snapshot.commit.removed)
    return snapshot.store.cache.fetch(key, gather, 3 * segment.strings.n_bytes)


def _joined(a: FileState, b: FileState) -> FileState:
    return a[0] if a[0] == b[0] else None, min(a[1], b[1]), a[2] + b[2]


def with_counts(snapshot: Snapshot, parts: Iterable[Part]) -> Iterator[tuple[Part, int, bool]]:
    """Each part, how many images of its file the store holds, and whether that is all of it now."""
    parts = iter(parts)
    while page := list(islice(parts, _PAGE)):
        names = [part.name for part in page]
        states: dict[str, FileState] = {}
        for segment in segments_between(snapshot, (min(names), -1), (max(names), LAST_INDEX)):
            own = file_states(snapshot, segment)
            for name in own.keys() & names:
                states[name] = _joined(states[name], own[name]) if name in states else own[name]
        for part in page:
            stamp, n_given, n_stored = states.get(part.name, (None, 0, 0))
            yield part, n_stored, stamp == part.stamp and n_stored == n_given


def span_of(parts: Sequence[Part]) -> tuple[Key, Key]:
    """The range of names that the parts can give."""
    firsts = ((p.name, p.number(p.start) if p.n_rows and p.start else -1) for p in parts)
    lasts = (
        (p.name, p.number(p.stop) - 1 if p.n_rows and p.stop < p.n_rows else LAST_INDEX)
        for p in parts
    )
    return min(firsts), max(lasts)


def stored_rows(snapshot: Snapshot, parts: Sequence[Part]) -> tuple[Catalogue, Array]:
    """The catalogue of the images that came from these parts, and their positions.

    An array's last run takes in the rows past its end, which a longer array left.
    """
    catalogues, positions = [], [np.empty(0, np.int64)]
    spans = {part.name: span_of([part]) for part in parts}
    for segment in segments_between(snapshot, *span_of(parts)) if parts else ():
        catalogue = snapshot.catalogue(segment)
        nothing = (("", 0), ("", -1))
        bounds = np.array([[end[1] for end in spans.get(f, nothing)] for f in catalogue.files])
        low, high = bounds[catalogue.rows[:, ENTRY]].T
        inside = (low <= catalogue.rows[:, INDEX]) & (catalogue.rows[:, INDEX] <= high)
        rows = np.flatnonzero(inside & snapshot.live(segment.start, segment.stop))
        catalogues.append(catalogue.select(rows))
        positions.append(rows + segment.start)
    return Catalogue.join(catalogues), np.concatenate(positions)
