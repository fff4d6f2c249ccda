"""Removing images: by name, by pattern, or because their files are gone."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from streampca import urls
from streampca.arrays import Array
from streampca.errors import InputError
from streampca.sources import Listing
from streampca.store.catalogue import ENTRY, INDEX
from streampca.store.commit import Segment
from streampca.store.edits import Editor, segments_between
from streampca.store.log import Store, Transaction
from streampca.store.snapshot import Snapshot

_AFTER_ALL = "\U0010ffff"


def _commit_removal(store: Store, command: str, find: Callable[[Snapshot], Array]) -> int:
    counts = []

    def change(transaction: Transaction) -> None:
        editor = Editor(store, transaction)
        positions = find(editor.snapshot)
        editor.remove(positions)
        editor.finish()
        transaction.summary["removed"] = len(positions)
        counts.append(len(positions))

    store.attempt(lambda _: store.commit(command, change))
    return counts[-1]


def remove(store: Store, names: Sequence[urls.Location]) -> int:
    """Remove the images that `find` gives, and count them."""
    return _commit_removal(store, "remove", lambda snapshot: find(snapshot, names))


def find(snapshot: Snapshot, names: Sequence[urls.Location]) -> Array:
    """The positions of images named, inside a file or folder named, or matched by a pattern.

    A name that is taken literally is not also a pattern. Raises if one matches nothing.
    """
    given = [os.fspath(name) for name in names]
    if not all(given):
        raise InputError("An empty name matches no image. Nothing was removed.")
    spellings = {spelling: name for name in given for spelling in _spellings(name)}
    found, used = _named(snapshot, spellings)
    for name in given:
        if name in used:
            continue
        matched = _matching(snapshot, name) if glob.has_magic(name) else []
        if not matched:
            raise InputError(
                f"No image in {snapshot.store.name} matches {name}, so nothing was removed. "
                f"Give its path, or a pattern such as '*/{os.path.basename(name)}'."
            )
        found += matched
    return np.unique(np.array(found, np.int64))


def _spellings(name: str) -> Iterable[str]:
    file, mark, rest = name.rpartition("#")
    return name, urls.canonical(name), (urls.canonical(file) + mark + rest) if file else name


def _named(snapshot: Snapshot, spellings: dict[str, str]) -> tuple[list[int], set[str]]:
    found, used = [], set()
    # A row's name is its file's with more added, so the file sorts before it.
    first = min((name.partition("#")[0] for name in spellings), default="")
    last = max(spellings, default="") + _AFTER_ALL
    for segment in segments_between(snapshot, (first, -1), (last, 0)):
        catalogue, live = snapshot.catalogue(segment), snapshot.live(segment.start, segment.stop)
        entries = [f if m is None else f"{f}#{m}" for f, m in catalogue.entries]
        owners = [_owners(entry, spellings) for entry in entries]
        with_rows = {name.rpartition("#")[0] for name in spellings} & set(entries)
        wanted = np.array([bool(o) or e in with_rows for o, e in zip(owners, entries, strict=True)])
        for row in np.flatnonzero(live & wanted[catalogue.rows[:, ENTRY]]).tolist():
            entry, index = catalogue.rows[row, : INDEX + 1].tolist()
            own = spellings.get(f"{entries[entry]}#{index}")
            if names := owners[entry] | ({own} if own else set()):
                found.append(segment.start + row)
                used |= names
    return found, used


def _owners(entry: str, spellings: dict[str, str]) -> set[str]:
    """The given names that are this entry, its container, or a folder above it."""
    ends = [cut.start() for cut in re.finditer(r"[/#]|\Z", entry)]
    return {spellings[entry[:end]] for end in ends if entry[:end] in spellings}


def _matching(snapshot: Snapshot, pattern: str) -> list[int]:
    from fsspec.utils import glob_translate

    # As in a shell, "*" stops at a "/" and "**" does not. One that leads may cover any folders.
    try:
        if pattern.startswith("*"):
            regex = "(?:.*/)?" + glob_translate(pattern.removeprefix("**/"))
        else:
            magic = re.search(r"[*?[]", pattern)
            base, slash, _ = pattern[: magic.start() if magic else 0].rpartition("/")
            folder = urls.canonical(base + slash or ".").rstrip("/")
            regex = re.escape(folder + "/") + glob_translate(pattern[len(base + slash) :])
        matches = re.compile(regex, re.DOTALL).match
    except (ValueError, re.error) as error:
        raise InputError(f"{pattern} is not a valid pattern: {error}.") from error
    return [
        position
        for position, (name, _) in snapshot.images()
        if matches(name) or ("#" in name and matches(name.rpartition("#")[0]))
    ]


def prune(store: Store, listing: Listing) -> int:
    """Remove the images under the listing's roots whose files no longer exist, and count them."""
    roots = [root.rstrip("/") for root in listing.roots]
    listed = np.sort(np.fromiter((hash(part.name) for part in listing), np.int64))

    def find_gone(snapshot: Snapshot) -> Array:
        gone = [np.empty(0, np.int64)]
        for root in roots:
            under = [
                _gone_under(snapshot, segment, root, listed)
                for segment in segments_between(
                    snapshot, (root + "/", -1), (root + "/" + _AFTER_ALL, 0)
                )
            ]
            gone += under
            if any(map(len, under)):
                _refuse_if_empty(root, listing)
        return np.unique(np.concatenate(gone))

    return _commit_removal(store, "prune", find_gone)


def _gone_under(snapshot: Snapshot, segment: Segment, root: str, listed: Array) -> Array:
    catalogue = snapshot.catalogue(segment)
    hashes = np.fromiter(map(hash, catalogue.files), np.int64)
    unlisted = listed[np.searchsorted(listed, hashes) % len(listed)] != hashes
    live = snapshot.live(segment.start, segment.stop)
    entries = np.intersect1d(np.flatnonzero(unlisted), catalogue.rows[live, ENTRY])
    files = {catalogue.files[e] for e in entries if catalogue.files[e].startswith(root + "/")}
    files = {file for file in files if _is_gone(file, snapshot.store.options)}
    gone = np.array([file in files for file in catalogue.files])
    return segment.start + np.flatnonzero(live & gone[catalogue.rows[:, ENTRY]])


def _is_gone(name: str, options: urls.Options) -> bool:
    """Only a definite "not found" counts. A link into a missing disk is still there."""
    for spelling in {name, name.rpartition("#")[0] or name}:
        try:
            if (path := urls.local_path(spelling)) is not None:
                os.lstat(path)
            else:
                fs, remote_path = urls.filesystem(spelling, options)
                fs.info(remote_path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            pass
        return False
    return True


def _refuse_if_empty(root: str, listing: Listing) -> None:
    try:
        next(iter(Listing(root, options=listing.options, exclude=listing.exclude)))
    except (InputError, StopIteration):
        raise InputError(
            f"{root} holds no images at all now, as an unmounted disk would, so nothing was "
            "pruned. If they are really gone, use `streampca remove`."
        ) from None
