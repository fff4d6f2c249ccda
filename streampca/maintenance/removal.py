"""Removing images: by name, by pattern, or because their files are gone."""

import glob
import os
from collections.abc import Callable, Sequence
from fnmatch import fnmatch, fnmatchcase
from functools import cache

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.ingest.missing import created_ns, missing_files
from streampca.io import system, urls
from streampca.io.storage import DiskFullError
from streampca.sources import Listing
from streampca.sources.discovery import globs
from streampca.sources.discovery.listing import Piped, as_sources
from streampca.sources.discovery.presence import mount_point_above
from streampca.sources.kinds import file_on_disk, kind_of_name
from streampca.store import Snapshot, Store, Transaction
from streampca.store.catalogue import ENTRY, Entry
from streampca.store.edits import Editor
from streampca.store.names import positions_of_each
from streampca.store.renames import rows_of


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
    """Remove the images that `find` gives, and count them. "-" stands for standard input's."""
    given = [one for name in names for one in (as_sources(name) if name == "-" else [name])]
    if not given:
        store.head()  # A mistyped store is still an error.
        return 0
    return _commit_removal(store, "remove", lambda snapshot: find(snapshot, given))


def find(snapshot: Snapshot, names: Sequence[urls.Location]) -> Array:
    """The positions of images named, inside a file or folder named, or matched by a pattern.

    A name that is taken literally is not also a pattern, nor is one from standard input.
    Raises if one matches nothing.
    """
    given = [urls.with_slashes(os.fspath(name)) for name in names]
    if not given or not all(given):
        raise InputError("An empty name matches no image. Nothing was removed.")
    spellings: dict[str, set[str]] = {}
    real = cache(urls.canonical)
    for name in given:
        for spelling in _spellings(name, real):
            spellings.setdefault(spelling, set()).add(name)
    found, used = list[Array](), set[str]()
    for spelling, positions in positions_of_each(snapshot, spellings):
        found.append(positions)
        used |= spellings[spelling]
    for name, as_given in zip(given, names, strict=True):
        if name in used:
            continue
        is_pattern = glob.has_magic(name) and not isinstance(as_given, Piped)
        matched = _matching(snapshot, name) if is_pattern else []
        if not any(map(len, matched)):
            shown = name if urls.local_path(name) else urls.canonical(name)
            advice = f"Give its path, or a pattern such as '*/{os.path.basename(shown)}'."
            if is_pattern:
                advice = "A pattern must match a whole name: for a folder's images, end it in /**."
            raise InputError(
                f"No image in {snapshot.store.name} matches {shown}, so nothing was removed. "
                + advice
            )
        found += matched
    return np.unique(np.concatenate([np.empty(0, np.int64), *found]))


def _spellings(name: str, real: Callable[[str], str]) -> set[str]:
    """`real` gives canonical names. Asking it only of an image's folder keeps a long list quick."""

    def canonical(path: str) -> str:
        folder, base = os.path.split(path)
        if "://" in path or system.IGNORES_CASE or not kind_of_name(base.partition("#")[0]):
            return real(path)
        return urls.child(real(folder), base)

    file, mark, rest = name.rpartition("#")
    return {name, canonical(name), (canonical(file) + mark + rest) if file else name}


def _names_of(entry: Entry) -> tuple[str, str, str]:
    """The names that cover an entry's rows, from the widest to its own."""
    file, member = entry
    return file_on_disk(file), file, urls.image_name(file, member)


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
    listed = np.fromiter((hash(part.name) for part in listing), np.int64)

    def find_gone(snapshot: Snapshot) -> Array:
        gone = set[str]()
        for folder in folders:
            if under := missing_files(snapshot, [folder], listed):
                _refuse_if_empty(folder, listing)
            gone.update(under)
        if gone and (place := mount_point_above(gone, created_ns(store))):
            raise InputError(
                f"{place} looks like the place of a disk that is not mounted, so nothing was "
                "pruned. If the images from there are really gone, use `streampca remove`."
            )
        return rows_of(snapshot, gone)[1]

    return _commit_removal(store, "prune", find_gone)


def _refuse_if_empty(root: str, listing: Listing) -> None:
    try:
        next(iter(Listing(root, options=listing.options, exclude=listing.exclude)))
    except (InputError, StopIteration):
        raise InputError(
            f"{root} holds no images at all now, as an unmounted disk would, so nothing was "
            "pruned. If they are really gone, use `streampca remove`."
        ) from None
