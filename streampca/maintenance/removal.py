"""Removing images: by name, by pattern, or because their files are gone."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatch, fnmatchcase

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io import system, urls
from streampca.io.storage import DiskFullError
from streampca.sources import Listing
from streampca.sources.discovery import globs
from streampca.sources.files import details
from streampca.sources.kinds import file_on_disk
from streampca.store import Segment, Snapshot, Store, Transaction
from streampca.store.catalogue import ENTRY, INDEX, Entry
from streampca.store.edits import Editor, segments_between, segments_under
from streampca.store.filters import Filter, filtered

_AFTER_ALL = "\U0010ffff"  # It sorts after every other character.


def _commit_removal(store: Store, command: str, find: Callable[[Snapshot], Array]) -> int:
    def change(transaction: Transaction) -> int:
        editor = Editor(store, transaction)
        positions = find(editor.snapshot)
        editor.remove(positions)
        editor.finish()
        transaction.summary["removed"] = len(positions)
        return len(positions)

    def commit() -> int:
        return store.attempt(lambda _: store.commit(command, change)).result

    try:
        return commit()
    except DiskFullError:
        try:
            with store.spending_reserve():
                return commit()
        except DiskFullError as error:
            # Not done unasked: without the history, a mistaken removal could not be undone.
            raise DiskFullError(
                f"The disk of {store.name} is full, so nothing was removed. Free a few MB there, "
                "or run `streampca compact` first, which gives up earlier versions to make room."
            ) from error


def remove(store: Store, names: Sequence[urls.Location]) -> int:
    """Remove the images that `find` gives, and count them."""
    return _commit_removal(store, "remove", lambda snapshot: find(snapshot, names))


def find(snapshot: Snapshot, names: Sequence[urls.Location]) -> Array:
    """The positions of images named, inside a file or folder named, or matched by a pattern.

    A name that is taken literally is not also a pattern. Raises if one matches nothing.
    """
    given = [urls.with_slashes(os.fspath(name)) for name in names]
    if not given or not all(given):
        raise InputError("An empty name matches no image. Nothing was removed.")
    spellings: dict[str, set[str]] = {}
    for name in given:
        for spelling in _spellings(name):
            spellings.setdefault(spelling, set()).add(name)
    found, used = _named(snapshot, spellings)
    for name in (name for name in given if name not in used):
        matched = _matching(snapshot, name) if glob.has_magic(name) else []
        if not any(map(len, matched)):
            shown = name if urls.local_path(name) else urls.canonical(name)
            advice = f"Give its path, or a pattern such as '*/{os.path.basename(shown)}'."
            if glob.has_magic(name):
                advice = "A pattern must match a whole name: for a folder's images, end it in /**."
            raise InputError(
                f"No image in {snapshot.store.name} matches {shown}, so nothing was removed. "
                + advice
            )
        found += matched
    return np.unique(np.concatenate([np.empty(0, np.int64), *found]))


def _spellings(name: str) -> Iterable[str]:
    file, mark, rest = name.rpartition("#")
    return name, urls.canonical(name), (urls.canonical(file) + mark + rest) if file else name


def _names_of(entry: Entry) -> tuple[str, str, str]:
    """The names that cover an entry's rows, from the widest to its own."""
    file, member = entry
    return file_on_disk(file), file, urls.image_name(file, member)


def _folders_above(name: str) -> Iterable[str]:
    return (name[: slash.start()] for slash in re.finditer("/", name))


def _named(snapshot: Snapshot, spellings: dict[str, set[str]]) -> tuple[list[Array], set[str]]:
    found: list[Array] = []
    used: set[str] = set()
    indexes: dict[str, list[int]] = {}  # The single rows that are wanted of an entry.
    for spelling in spellings:
        if row := re.fullmatch(r"(.*)#(0|[1-9][0-9]{0,17})", spelling, re.DOTALL):
            indexes.setdefault(row[1], []).append(int(row[2]))
    # A row's name is its file's with more added, so the file sorts before it.
    first = min((name.partition("#")[0] for name in spellings), default="")
    last = max(spellings, default="") + _AFTER_ALL
    for segment in segments_between(snapshot, (first, -1), (last, 0)):
        catalogue, live = snapshot.catalogue(segment), snapshot.live(segment.start, segment.stop)
        entries, whole = catalogue.rows[:, ENTRY], np.zeros(len(catalogue.files), bool)
        present = set(np.unique(entries[live]).tolist())
        for entry, number in catalogue.entries.items():
            names = _names_of(entry)
            owners = spellings.keys() & {*names, *_folders_above(names[-1])}
            if owners and number in present:
                whole[number] = True
                used.update(*(spellings[owner] for owner in owners))
            if names[-1] in indexes:
                own = np.flatnonzero(live & (entries == number))
                own = own[np.isin(catalogue.rows[own, INDEX], indexes[names[-1]])]
                found.append(segment.start + own)
                used.update(*(spellings[catalogue.name(row)] for row in own.tolist()))
        found.append(segment.start + np.flatnonzero(live & whole[entries]))
    return found, used


def _matching(snapshot: Snapshot, pattern: str) -> list[Array]:
    matches, matches_any_case = (globs.matcher(pattern, fits) for fits in (fnmatchcase, fnmatch))

    def covers(entry: Entry) -> bool:
        names = _names_of(entry)
        if system.IGNORES_CASE and urls.is_local(names[0]) and matches_any_case(names[0]):
            return True
        return any(map(matches, set(names)))

    found = []
    for segment in snapshot.segments:
        catalogue = snapshot.catalogue(segment)
        whole = np.array([covers(entry) for entry in catalogue.entries])
        hits = whole[catalogue.rows[:, ENTRY]]
        if "#" in pattern:
            hits |= np.array([matches(name) for name in catalogue.names()])
        live = snapshot.live(segment.start, segment.stop)
        found.append(segment.start + np.flatnonzero(hits & live))
    return found


def prune(store: Store, listing: Listing) -> int:
    """Remove the images under the listing's roots whose files no longer exist, and count them."""
    folders = [root for root in listing.roots if not os.path.isfile(root)]
    listed = np.sort(np.fromiter((hash(part.name) for part in listing), np.int64))

    def find_gone(snapshot: Snapshot) -> Array:
        gone = [np.empty(0, np.int64)]
        for folder in folders:
            view = filtered(snapshot, Filter(under=folder))
            under = [_gone_from(view, segment, listed) for segment in segments_under(view, folder)]
            if any(map(len, under)):
                _refuse_if_empty(folder, listing)
            gone += under
        return np.unique(np.concatenate(gone))

    return _commit_removal(store, "prune", find_gone)


def _gone_from(snapshot: Snapshot, segment: Segment, listed: Array) -> Array:
    """The positions whose files are gone. `listed` holds sorted hashes of names that are not."""
    catalogue = snapshot.catalogue(segment)
    hashes = np.fromiter(map(hash, catalogue.files), np.int64)
    unlisted = listed[np.searchsorted(listed, hashes) % len(listed)] != hashes
    live = snapshot.live(segment.start, segment.stop)
    entries = np.intersect1d(np.flatnonzero(unlisted), catalogue.rows[live, ENTRY])
    files = {catalogue.files[entry] for entry in entries}
    files = {file for file in files if _is_gone(file, snapshot.store.options)}
    gone = np.array([file in files for file in catalogue.files])
    return segment.start + np.flatnonzero(live & gone[catalogue.rows[:, ENTRY]])


def _is_gone(name: str, options: urls.Options) -> bool:
    """Only a definite "not found" counts. A link into a missing disk is still there."""
    file = file_on_disk(name)
    try:
        if (path := urls.local_path(file)) is not None:
            os.lstat(path)
            # Windows still finds a file whose name has changed only in letter case.
            return system.IGNORES_CASE and path != file and path.lower() == file.lower()
        details(file, options)
    except Exception as error:  # Each fsspec back end has its own exception classes.
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _refuse_if_empty(root: str, listing: Listing) -> None:
    try:
        next(iter(Listing(root, options=listing.options, exclude=listing.exclude)))
    except (InputError, StopIteration):
        raise InputError(
            f"{root} holds no images at all now, as an unmounted disk would, so nothing was "
            "pruned. If they are really gone, use `streampca remove`."
        ) from None
