"""Knowing the files that an ingest meets for stored ones that have moved.

A file whose folder was renamed keeps its stamp, and so is known without being read. Any other is
known by its images' digests, in the commit that would have added them.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import chain

import numpy as np

from streampca.arrays import Array, is_among
from streampca.ingest.labelling import Labeller
from streampca.ingest.missing import created_ns
from streampca.ingest.tally import Ingested
from streampca.ingest.task import Written
from streampca.io import urls
from streampca.sources import Listing, Part
from streampca.sources.discovery.presence import Departures, server_of
from streampca.sources.kinds import file_on_disk
from streampca.sources.stamps import stamp_key
from streampca.store import Catalogue, Segment, Snapshot, Transaction
from streampca.store.catalogue import COUNT, DIGEST, ENTRY, INDEX, STAMP
from streampca.store.edits import Editor, find_by_name
from streampca.store.renames import rename, rows_of

_MOST_TRIES = 16  # Of the files that look like one stored file. It keeps a crowd's cost linear.

Pairs = dict[str, str]  # Each old name's new one.


class Moves:
    """Finds where the files went that the store held when the ingest began."""

    def __init__(self, snapshot: Snapshot, listing: Listing, labeller: Labeller | None) -> None:
        self._store, self._stop = snapshot.store, snapshot.commit.n_rows
        self._listing, self._labeller = listing, labeller
        self._unmounted: dict[str, str] = {}

    def notes(self) -> list[str]:
        return [
            f"{folder} may be the place of a disk that is not mounted, so the images stored from "
            f"there, such as {name}, keep their names beside their copies. If they are gone for "
            "good, use `streampca remove`."
            for name, folder in list(self._unmounted.items())[:1]
        ]

    def by_stamp(self, snapshot: Snapshot, parts: Sequence[Part]) -> tuple[Snapshot, Ingested]:
        """Commit the moves that need no reading. The store holds nothing of `parts`."""
        # A remote file's stamp may stand for no more than its size.
        stamps = {p.name: p.stamp for p in parts if self._stop and urls.is_local(p.name)}
        values = np.fromiter(stamps.values(), np.int64)

        def change(transaction: Transaction) -> Ingested:
            editor = Editor(snapshot.store, transaction)
            now = editor.snapshot
            found = self._stored_with(now, STAMP, values)
            olds = {old: stamp for old, stamp in found.items() if urls.is_local(old)}
            taken = set(rows_of(now, stamps)[0].files)  # By another writer, meanwhile.
            news = [(new, stamp_key(new, s)) for new, s in stamps.items() if new not in taken]
            departures = self._departures(olds)
            keys = {old: stamp_key(old, stamp) for old, stamp in olds.items()}
            pairs = _paired(keys, news, lambda a, b: departures.has_left(a, olds[a], b), (2, 1))
            n_moved = rename(editor, pairs)
            if labeller := self._labeller:  # In this commit, so that a label changes only once.
                moved, positions = rows_of(editor.snapshot, set(pairs.values()))
                if labeller.suits(moved):
                    editor.revise(positions, labeller.apply(moved, again=True))
            tally = Ingested(moved=n_moved, relabelled=editor.n_relabelled)
            editor.finish()
            transaction.summary |= tally.to_summary()
            return tally

        if not (stamps and self._stored_with(snapshot, STAMP, values)):
            return snapshot, Ingested()
        _, commit, tally = snapshot.store.commit("ingest", change)
        return Snapshot(snapshot.store, commit), tally

    def may_have_moved(self, snapshot: Snapshot, written: Written) -> bool:
        """Whether the start of a large file is that of a stored file which may have left."""
        read = Catalogue.join(catalogue for catalogue, _ in written.segments)
        olds = self._like(snapshot, read)
        departures = self._departures(olds)
        return any(departures.has_left(old, olds[old], read.files[-1]) for old in olds)

    def by_content(self, editor: Editor, batches: Sequence[Written], tally: Ingested) -> set[str]:
        """Rename the stored files whose images the batches found elsewhere. Gives the new names."""
        written = [c for batch in batches for c, _ in batch.segments if any(map(is_file, c.files))]
        snapshot = editor.snapshot
        digests = np.concatenate([np.empty(0, np.int64), *(c.rows[:, DIGEST] for c in written)])
        if not self._stored_with(snapshot, DIGEST, digests, first_only=True):
            return set()
        read = Catalogue.join(written)
        same = find_by_name(snapshot, read)[1]
        # A file that still gives any image of its own has stayed, and has only been changed.
        stayed = {*read.select(same).files, *chain(*(batch.same.files for batch in batches))}
        is_stored = set(rows_of(snapshot, read.files)[0].files)
        displaced = (_whole_files(read) & is_stored) - stayed if is_stored else set()
        arrivals = set(filter(is_file, read.files)) - stayed - (is_stored - displaced)
        read = read.select(read.is_of(arrivals))
        stamps = {old: s for old, s in self._like(snapshot, read).items() if old not in stayed}
        departures = self._departures(stamps)
        pairs = _pairs_by_content(
            rows_of(snapshot, stamps)[0],
            read,
            lambda old, new: old in displaced or departures.has_left(old, stamps[old], new),
        )
        self._unmounted |= {o: f for o, f in departures.unmounted.items() if o not in pairs}
        overwritten = rows_of(snapshot, set(pairs.values()) - pairs.keys())[1]
        editor.remove(overwritten)
        tally.removed += len(overwritten)
        tally.moved += rename(editor, pairs)
        return set(pairs.values())

    def labelled(self, editor: Editor, catalogue: Catalogue, moved: set[str]) -> Catalogue:
        """Images that have moved keep the labels that the store gave them, unless new ones came."""
        if not moved:
            return catalogue
        snapshot = editor.snapshot
        positions, same = find_by_name(snapshot, catalogue)
        which, labels = np.flatnonzero(same & catalogue.is_of(moved)), catalogue.row_labels()
        for segment, own in snapshot.by_segment(positions[which]):
            stored = snapshot.catalogue(segment).row_labels()
            labels[which[own]] = stored[positions[which[own]] - segment.start]
        catalogue = catalogue.with_labels(labels)
        return self._labeller.apply(catalogue, again=True) if self._labeller else catalogue

    def _like(self, snapshot: Snapshot, read: Catalogue) -> dict[str, int]:
        """The stored files that begin with one of those images. No other server is asked."""
        servers = {"", *map(server_of, read.files)}
        found = self._stored_with(snapshot, DIGEST, read.rows[:, DIGEST])
        return {old: s for old, s in found.items() if is_file(old) and server_of(old) in servers}

    def _stored_with(
        self, snapshot: Snapshot, column: int, values: Array, *, first_only: bool = False
    ) -> dict[str, int]:
        """The stamps of the files whose first image has one of `values` in that column."""
        found: dict[str, int] = {}
        if not (self._stop and len(values)):
            return found
        values, segments = np.sort(values), snapshot.overlapping(0, self._stop)
        snapshot.prefetch(segment.rows for segment in segments)
        for segment in segments:
            firsts = _first_rows(snapshot, segment)
            hits = firsts[is_among(firsts[:, column], values)]
            if len(hits):
                files = snapshot.catalogue(segment).files
                found |= {files[e]: stamp for e, stamp in hits[:, [ENTRY, STAMP]].tolist()}
                if first_only:
                    break
        return found

    def _departures(self, olds: Mapping[str, int]) -> Departures:
        return Departures(olds, self._listing.options, self._is_given, self._created_ns)

    @cached_property
    def _created_ns(self) -> int:
        return created_ns(self._store)

    @cached_property
    def _roots(self) -> set[str]:
        return {*self._listing.roots, *self._listing.folders}

    def _is_given(self, name: str) -> bool:
        name = file_on_disk(name)
        while name and name not in self._roots:
            name = name.rpartition("/")[0]
        return bool(name)


def is_file(name: str) -> bool:
    """An array or a picture that was given in memory has a name, but no place."""
    return name.startswith("/") or "://" in name or urls.is_local(name)


def _first_rows(snapshot: Snapshot, segment: Segment) -> Array:
    """The catalogue's row of each file's first image in the segment. It takes no names."""
    cache, key = snapshot.store.cache, ("firsts", segment.rows.path, snapshot.commit.removed)
    firsts: Array | None = cache.get(key)
    if firsts is None:
        rows = snapshot.load(segment.rows)[0][snapshot.live(segment.start, segment.stop)]
        is_first = np.diff(rows[:, STAMP], prepend=-1) != 0
        firsts = rows[is_first | (rows[:, COUNT] == 1) | (rows[:, INDEX] == 0)]
        cache.put(key, firsts, firsts.nbytes)
    return firsts


def _whole_files(read: Catalogue) -> set[str]:
    """The files of which every image is there."""
    _, firsts, _, lengths = np.unique_all(read.rows[:, ENTRY])
    lacking = Counter(dict(zip(read.files, read.rows[firsts, COUNT].tolist(), strict=True)))
    for file, length in zip(read.files, lengths.tolist(), strict=True):
        lacking[file] -= length
    return {file for file, count in lacking.items() if not count}


class _ByFile:
    """A catalogue's rows, grouped by file."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self.numbers = catalogue, dict[str, int]()
        own = [self.numbers.setdefault(file, len(self.numbers)) for file in catalogue.files]
        of_row = np.array(own, np.int64)[catalogue.rows[:, ENTRY]]
        self._order = np.argsort(of_row, kind="stable")
        self._bounds = np.searchsorted(of_row[self._order], np.arange(len(self.numbers) + 1))
        self.lengths = dict(zip(self.numbers, np.diff(self._bounds).tolist(), strict=True))

    def middle_rows(self) -> Array:
        """Many files begin and end alike, as videos do in black."""
        middles: Array = self._order[(self._bounds[:-1] + self._bounds[1:]) // 2]
        return middles

    def nameless(self, file: str) -> Catalogue:
        number = self.numbers[file]
        own = self._catalogue.select(self._order[self._bounds[number] : self._bounds[number + 1]])
        return Catalogue(own.rows, [""] * len(own.files), own.members, own.labels)


def _keys(catalogue: Catalogue, rows: Array) -> list[tuple[str, Hashable]]:
    """Each row's file, and what of the row a move leaves as it was."""
    files, members = catalogue.files, catalogue.members
    columns = catalogue.rows[rows][:, [ENTRY, INDEX, DIGEST]].tolist()
    return [(files[entry], (members[entry], index, digest)) for entry, index, digest in columns]


def _pairs_by_content(
    stored: Catalogue, read: Catalogue, has_left: Callable[[str, str], bool]
) -> Pairs:
    """A file has moved to one that gives each of its stored images, at the same place in it."""
    olds, news = _ByFile(stored), cache(partial(_ByFile, read))

    def fits(old: str, new: str) -> bool:
        if not has_left(old, new):
            return False
        if olds.lengths[old] == 1:
            return True
        before, now = olds.nameless(old), news().nameless(new)
        found = now.rows_named(before, np.ones(len(now), bool))
        return bool(((found >= 0) & (now.rows[found, DIGEST] == before.rows[:, DIGEST])).all())

    middles = olds.middle_rows()
    like = np.flatnonzero(np.isin(read.rows[:, DIGEST], stored.rows[middles, DIGEST]))
    return _paired(dict(_keys(stored, middles)), _keys(read, like), fits, (2, 1, 0))


def _paired(
    olds: Mapping[str, Hashable],
    news: Sequence[tuple[str, Hashable]],
    fits: Callable[[str, str], bool],
    depths: Sequence[int],
) -> Pairs:
    """Old and new names of equal keys, one to one.

    Among files of equal pixels, those go together whose names share their last `depths[0]` steps,
    and so on.
    """
    pairs: Pairs = {}
    taken: set[str] = set()
    for depth in depths:
        pools: dict[Hashable, list[str]] = {}
        for new, key in reversed(news):
            if new not in taken:
                pools.setdefault((key, *new.rsplit("/", depth)[1:]), []).append(new)
        for old, key in olds.items() if pools else ():
            pool = [] if old in pairs else pools.get((key, *old.rsplit("/", depth)[1:]), [])
            for new in pool[: -_MOST_TRIES - 1 : -1]:
                if new not in taken and new != old and fits(old, new):
                    pairs[old] = new
                    taken.add(new)
                    break
            while pool and pool[-1] in taken:
                pool.pop()
    return pairs
