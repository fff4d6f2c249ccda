"""Patterns with `*`, `?`, `[...]` and `**`, matched against a file system or against names.

As in a shell, `*` stops at a "/" and `**` stands for any number of folders. A path is matched a
step at a time. Its "places" are the numbers of the pattern's steps that may come next.
"""

import glob
import os
from collections.abc import Callable, Iterator
from fnmatch import fnmatch, fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from streampca.errors import InputError
from streampca.io import failures, urls
from streampca.io.urls import Options
from streampca.sources import folders
from streampca.sources.kinds import KEYED_KINDS, is_hidden, kind_of_name
from streampca.sources.parts import Part

_WILDCARDS = "*?["
Fits = Callable[[str, str], bool]  # `fnmatchcase`, or `fnmatch`, which on Windows ignores case.


class Pattern(NamedTuple):
    base: str  # The folder above the first wildcard.
    steps: list[str]
    key: str | None = None  # As in `*.h5#images`.


def split(text: str) -> Pattern | None:
    """The pattern in a source's name, if it has a wildcard."""
    start, _, key = text.rpartition("#")
    text, key = (
        (start, urls.with_slashes(key)) if kind_of_name(start) in KEYED_KINDS else (text, "")
    )
    # In a web address that is to be fetched, "?" begins the query.
    if (pattern := _split(text, "*" if urls.is_web(text) else _WILDCARDS)) is None:
        return None
    base, steps, _ = pattern
    # A folder may really be called "scans [1]".
    while len(steps) > 1 and urls.is_local(base) and os.path.isdir(os.path.join(base, steps[0])):
        base = urls.locate(os.path.join(base, steps.pop(0)))
    return Pattern(base, steps, key.strip("/") or None)


def _split(text: str, wildcards: str) -> Pattern | None:
    text = text if "://" in text else urls.with_slashes(text)
    if (first := next((at for at, char in enumerate(text) if char in wildcards), None)) is None:
        return None
    cut = text.rfind("/", 0, first) + 1
    rest, mark, chain = text[cut:].partition("::") if "://" in text else (text[cut:], "", "")
    base, steps = urls.locate(text[:cut] + mark + chain), rest.rstrip("/").split("/")
    # Only in a key does "//" differ from "/".
    return Pattern(base, steps if urls.is_in_bucket(base) else list(filter(None, steps)))


def matches(pattern: Pattern, options: Options) -> Iterator[Part | str]:
    """In natural order: remote files as parts, and anything else as a location to look up."""
    return _below(pattern.base, pattern.steps, _reachable({0}, pattern.steps), options)


def matcher(text: str, fits: Fits) -> Callable[[str], bool]:
    """A test of whether a whole canonical name matches. A leading `*` may cover any folders."""
    if text.startswith("*"):
        steps = ["**", *text.split("/")]
    elif not text.endswith("/") and (pattern := _split(text, _WILDCARDS)):
        base = glob.escape(urls.canonical(pattern.base))
        steps = urls.child(base, "/".join(pattern.steps)).split("/")
    else:
        return lambda _: False
    if any("**" in step and step != "**" for step in steps):
        raise InputError(f"{urls.redact(text)} is not a valid pattern: ** must be a whole step.")

    @lru_cache(maxsize=4096)
    def places_in(folder: str) -> set[int]:
        above, slash, name = folder.rpartition("/")
        return _after(name, steps, places_in(above) if slash else _reachable({0}, steps), fits)

    def is_match(name: str) -> bool:
        folder, slash, last = name.rpartition("/")
        if not fits(last, steps[-1]):
            return False
        return len(steps) - 1 in (places_in(folder) if slash else _reachable({0}, steps))

    return is_match


def _reachable(places: set[int], steps: list[str]) -> set[int]:
    """`**` may stand for no folder at all."""
    for place, step in enumerate(steps):
        if step == "**" and place in places:
            places.add(place + 1)
    return places


def _after(name: str, steps: list[str], places: set[int], fits: Fits) -> set[int]:
    """The places that a step called `name` leads to. `len(steps)` means a whole match."""
    fitting = (place for place in places if place < len(steps) and fits(name, steps[place]))
    return _reachable({place if steps[place] == "**" else place + 1 for place in fitting}, steps)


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
    fits = fnmatch if urls.is_local(folder) else fnmatchcase
    places = places - {len(steps)}
    for_hidden = {place for place in places if is_hidden(steps[place])}
    # A `**` that does not end the pattern takes only real folders, so that it follows no links.
    for_files = {place for place in places if steps[place] != "**" or place == len(steps) - 1}
    for entry, info in _entries(folder, options):
        name = entry.rstrip("/")
        own = for_hidden if is_hidden(name) else for_files if entry == name else places
        if not (after := _after(name, steps, own, fits)):
            continue
        location = urls.child(folder, name or entry)
        if len(steps) in after:
            if info and (kind := kind_of_name(name)):
                yield Part(
                    urls.canonical(location), info.stamp, kind, info.size_bytes, url=location
                )
            elif name:
                yield location
            else:  # Looked up, a folder with an empty name would be taken for its parent.
                yield from _below(location, ["*"], {0}, options)
        elif entry != name or (urls.is_local(location) and os.path.isdir(location)):
            yield from _below(location, steps, after, options)
