"""The stored images that a name stands for: an image, a file's images, or a folder's."""

import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array, is_among
from streampca.io import urls
from streampca.sources.kinds import file_on_disk
from streampca.store.catalogue import ENTRY, INDEX, Catalogue
from streampca.store.commit import Segment
from streampca.store.edits import segments_between
from streampca.store.snapshot import Snapshot

_ROW = re.compile(r"(.*)#(0|[1-9][0-9]{0,17})", re.DOTALL)
_NONE = np.empty(0, np.int64)


def spellings(name: str) -> Iterator[str]:
    """How a store may spell what a user typed. It need not exist now."""
    yield name
    if "\0" not in name:  # No path has one, and the system refuses to look.
        yield urls.canonical(name)
        if urls.local_path(name):
            # Followed even if it is a link to a file, or to a folder that is gone.
            yield urls.canonical(name + os.sep)
            file, mark, rest = name.partition("#")
            yield urls.canonical(file + os.sep) + mark + rest if file else name


def positions_named(snapshot: Snapshot, name: str) -> Array:
    """The sorted positions of the live images that have this stored name, or lie inside it."""
    name = name.rstrip("/")
    # A file sorts before the names of its images, and "0" follows both "#" and "/".
    segments = segments_between(snapshot, (name.partition("#")[0], -1), (name + "0", -1))
    found = (_live(snapshot, s, _index_of(snapshot, s).rows_named(name)) for s in segments)
    return np.sort(np.concatenate([_NONE, *found]))


def positions_of_each(snapshot: Snapshot, names: Iterable[str]) -> Iterator[tuple[str, Array]]:
    """Likewise for a long list, in one pass. A name comes once for each segment that holds it."""
    by_stem: dict[str, list[str]] = {}  # A name's files all begin with its stem.
    for name in names:
        by_stem.setdefault(name.rstrip("/").partition("#")[0], []).append(name)
    stems = sorted(by_stem)
    for segment in snapshot.segments:
        first, last = segment.first[0], segment.last[0]
        before = by_stem.keys() & {first[:length] for length in range(1, len(first))}
        if own := [*before, *stems[bisect_left(stems, first) : bisect_right(stems, last)]]:
            index = _index_of(snapshot, segment)
            for name in (name for stem in own for name in by_stem[stem]):
                if len(positions := _live(snapshot, segment, index.rows_named(name.rstrip("/")))):
                    yield name, positions


def _live(snapshot: Snapshot, segment: Segment, rows: Array) -> Array:
    positions = segment.start + rows
    if len(rows) and len(removed := snapshot.removed_in(segment.start, segment.stop)):
        positions = positions[~is_among(positions, removed)]
    return positions


class _Index(NamedTuple):
    """A catalogue's entries in order of name. Entry i has `rows[starts[i] : starts[i + 1]]`."""

    names: list[str]
    files: list[str]
    starts: Array
    rows: Array  # Each entry's are in order of index.
    indexes: Array

    @classmethod
    def of(cls, catalogue: Catalogue) -> "_Index":
        names = list(map(urls.image_name, catalogue.files, catalogue.members))
        order = sorted(range(len(names)), key=names.__getitem__)
        ranks = np.argsort(order)[catalogue.rows[:, ENTRY]]
        rows = np.lexsort((catalogue.rows[:, INDEX], ranks))
        return cls(
            [names[entry] for entry in order],
            [catalogue.files[entry] for entry in order],
            np.searchsorted(ranks[rows], np.arange(len(names) + 1)),
            rows,
            catalogue.rows[rows, INDEX],
        )

    def rows_named(self, name: str) -> Array:
        runs = [self._run(name, name + "\0"), self._run(name + "/", name + "0")]
        for entry in range(
            bisect_left(self.names, name + "#"), bisect_left(self.names, name + "$")
        ):
            # "a#1.png" is a file of its own, and no member of "a".
            if len(file_on_disk(self.files[entry])) <= len(name):
                runs.append(slice(*self.starts[entry : entry + 2]))
        if row := _ROW.fullmatch(name):
            run, index = self._run(row[1], row[1] + "\0"), int(row[2])
            runs.append(slice(*(run.start + self.indexes[run].searchsorted([index, index + 1]))))
        return np.concatenate([self.rows[run] for run in runs])

    def _run(self, first: str, stop: str) -> slice:
        """Of `rows`, those of the entries whose names lie from `first` to before `stop`."""
        return slice(*(self.starts[bisect_left(self.names, end)] for end in (first, stop)))


def _index_of(snapshot: Snapshot, segment: Segment) -> _Index:
    return snapshot.store.cache.fetch(
        ("names", segment.rows.path),
        lambda: _Index.of(snapshot.catalogue(segment)),
        3 * segment.strings.n_bytes + segment.rows.n_bytes,
    )
