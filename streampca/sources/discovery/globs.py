"""Patterns with `*`, `?`, `[...]` and `**`, on any file system."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatch, fnmatchcase
from typing import NamedTuple

from streampca.errors import InputError
from streampca.io import failures, urls
from streampca.io.urls import Options
from streampca.sources import folders
from streampca.sources.kinds import is_hidden, kind_of_name
from streampca.sources.parts import Part


class Pattern(NamedTuple):
    base: str  # The folder above the first wildcard.
    steps: list[str]
    key: str | None  # As in `*.h5#images`.


def split(text: str) -> Pattern | None:
    """The pattern in `text`, if it has a wildcard."""
    text = text if "://" in text else urls.with_slashes(text)
    start, _, key = text.rpartition("#")
    text, key = (start, key.strip("/")) if kind_of_name(start) in ("hdf5", "npz") else (text, "")
    magic = re.search(r"\*" if urls.is_web(text) else r"[*?[]", text)
    if magic is None:
        return None
    cut = text.rfind("/", 0, magic.start()) + 1
    rest, mark, chain = text[cut:].partition("::") if "://" in text else (text[cut:], "", "")
    base, steps = urls.locate(text[:cut] + mark + chain), rest.rstrip("/").split("/")
    if not urls.is_in_bucket(base):  # Only in a key does "//" differ from "/".
        steps = list(filter(None, steps))
    # A folder may really be called "scans [1]".
    while len(steps) > 1 and urls.is_local(base) and os.path.isdir(os.path.join(base, steps[0])):
        base = urls.locate(os.path.join(base, steps.pop(0)))
    return Pattern(base, steps, key or None)


def matches(pattern: Pattern, options: Options) -> Iterator[Part | str]:
    """In sorted order: remote files as parts, and anything else as a location to look up."""
    return _below(pattern.base, pattern.steps, _reachable({0}, pattern.steps), options)


def _reachable(places: set[int], steps: list[str]) -> set[int]:
    """`**` may stand for no folder at all."""
    for place, step in enumerate(steps):
        if step == "**" and place in places:
            places.add(place + 1)
    return places


def _entries(folder: str, options: Options) -> Iterator[folders.Entry]:
    try:
        if urls.is_local(folder):
            yield from (folders.Entry(name, None) for name in folders.local_names(folder))
        else:
            yield from folders.entries(folder, options)
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {failures.reason(error)}.") from error


def _below(
    folder: str, steps: list[str], places: set[int], options: Options
) -> Iterator[Part | str]:
    """`places` are the steps of the pattern that the folder's entries may match."""
    fits = fnmatch if urls.is_local(folder) else fnmatchcase  # On Windows, in any letter case.
    for entry, info in _entries(folder, options):
        name = entry.rstrip("/")
        location = urls.child(folder, name or entry)
        after = set()
        for place in places - {len(steps)}:
            step = steps[place]
            if is_hidden(name) and not is_hidden(step):
                continue
            if step != "**":
                after |= {place + 1} if fits(name, step) else set()
            elif entry != name:  # As in a shell, `**` follows no links.
                after.add(place)
            elif place + 1 == len(steps):
                after.add(place + 1)
        if len(steps) in _reachable(after, steps):
            if info and (kind := kind_of_name(name)):
                yield Part(
                    urls.canonical(location), info.stamp, kind, info.size_bytes, url=location
                )
            elif name:
                yield location
            else:  # Looked up, a folder with an empty name would be taken for its parent.
                yield from _below(location, ["*"], {0}, options)
        elif after and (entry != name or (urls.is_local(location) and os.path.isdir(location))):
            yield from _below(location, steps, after, options)
