"""Which parts of a listing a store already holds, judged without reading them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.sources import Part
from streampca.store.catalogue import COUNT, ENTRY, INDEX, STAMP, Catalogue, concatenate
from streampca.store.commit import Key, Segment
from streampca.store.edits import segments_between
from streampca.store.snapshot import Snapshot

LAST_INDEX = 2**62
_PAGE = 8192


class FileState(NamedTuple):
    stamp: int | None  # None where its rows disagree.
    n_expected: int
    n_live: int


def _file_states(snapshot: Snapshot, segment: Segment) -> dict[str, FileState]:
    def gather() -> dict[str, FileState]:
        catalogue = snapshot.catalogue(segment)
        rows = catalogue.rows[snapshot.live(segment.start, segment.stop)]
        rows = rows[np.argsort(rows[:, ENTRY], kind="stable")]
        entries, firsts, counts = np.unique(rows[:, ENTRY], return_index=True, return_counts=True)
        stamps = rows[firsts, STAMP].astype(object)
        stamps[
            np.unique(
                np.searchsorted(
                    entries, rows[rows[:, STAMP] != np.repeat(rows[firsts, STAMP], counts), ENTRY]
                )
            )
        ] = None
        files = [catalogue.files[entry] for entry in entries.tolist()]
        states = list(
            map(FileState, stamps.tolist(), rows[firsts, COUNT].tolist(), counts.tolist())
        )
        found = dict(zip(files, states, strict=True))
        if len(found) < len(files):
            found = {}
            for file, state in zip(files, states, strict=True):
                found[file] = _joined(found.get(file), state)
        return found

    key = ("files", segment.rows.path, snapshot.commit.removed)
    return snapshot.store.cache.fetch(key, gather, 3 * segment.strings.n_bytes)


def _joined(a: FileState | None, b: FileState) -> FileState:
    if a is None:
        return b
    return FileState(a.stamp if a.stamp == b.stamp else None, a.n_expected, a.n_live + b.n_live)


def with_states(
    snapshot: Snapshot, parts: Iterable[Part]
) -> Iterator[tuple[Part, FileState | None]]:
    """Each part, with what the store holds of its file."""
    parts = iter(parts)
    while page := list(islice(parts, _PAGE)):
        names = {part.name for part in page}
        states: dict[str, FileState] = {}
        for segment in segments_between(snapshot, (min(names), -1), (max(names), LAST_INDEX)):
            own = _file_states(snapshot, segment)
            for name in own.keys() & names:
                states[name] = _joined(states.get(name), own[name])
        yield from ((part, states.get(part.name)) for part in page)


def span_of(parts: Sequence[Part]) -> tuple[Key, Key]:
    """The range of names that the parts can give."""
    firsts = ((p.name, p.start if p.n_rows and p.start else -1) for p in parts)
    lasts = ((p.name, p.stop - 1 if p.n_rows and p.stop < p.n_rows else LAST_INDEX) for p in parts)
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
    return concatenate(catalogues), np.concatenate(positions)
