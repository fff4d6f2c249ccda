"""Which of a file's arrays hold its images."""

import posixpath
from collections.abc import Mapping

from streampca.errors import InputError
from streampca.sources.formats.layouts import NotImagesError
from streampca.sources.formats.variables import Axis, Entry, text_of

_MOST_OPENED = 64  # The metadata of more arrays is not read to choose among them.
_VERTEX_AXES = ("bnds", "bound", "bounds", "nbnds", "nb2", "nv", "nvertices", "vertices", "d2")


def named(entries: Mapping[str, Entry], key: str) -> str:
    if key not in entries:
        raise InputError(f"it has no array {key!r}, only {', '.join(sorted(entries)[:8])}")
    return key


def only(entries: Mapping[str, Entry], spelling: str) -> str:
    """The key of the only array of images. In `spelling`, "{}" stands for a key."""
    keys = _candidates(entries)
    if len(keys) > 1:
        example = keys[0].join(spelling.rsplit("{}", 1))
        raise InputError(
            f"it holds several arrays ({', '.join(keys[:8])}); name one, as in {example}"
        )
    return keys[0]


def series(entries: Mapping[str, Entry], spelling: str) -> list[str]:
    """As `only`, but a detector's master file gives all the links that lie beside each other."""
    keys = _candidates(entries)
    linked = [key for key in keys if entries[key].home]
    groups = {posixpath.dirname(key) for key in keys}
    if not linked or len(groups) > 1 or len({entries[key].shape[1:] for key in keys}) > 1:
        return [only(entries, spelling)]
    if any(not getattr(entries[k].open().values, "is_virtual", 0) for k in {*keys} - {*linked}):
        return [only(entries, spelling)]
    broken = [k for k, entry in entries.items() if entry.problem and posixpath.dirname(k) in groups]
    return sorted(linked + broken)


def _candidates(entries: Mapping[str, Entry]) -> list[str]:
    numbers = {k: e for k, e in entries.items() if e.is_candidate and e.dtype.kind in "buif"}
    keys = sorted(key for key, entry in numbers.items() if len(entry.shape) >= 2)
    stacks = [key for key in keys if len(entries[key].shape) > 2]
    # What a broken link leads to may well be the images, and what is left their mask.
    if not stacks and (problems := [entry.problem for entry in entries.values() if entry.problem]):
        raise InputError(problems[0])
    if not (keys := stacks or keys):
        raise NotImagesError("it holds no array of images")
    return (1 < len(keys) <= _MOST_OPENED and _fields(entries, keys)) or keys


def _fields(entries: Mapping[str, Entry], keys: list[str]) -> list[str]:
    """Those that are not coordinates or their bounds, as far as the metadata tells."""
    variables = {key: entries[key].open() for key in keys}
    listed = (text_of(one.attributes.get("coordinates")) for one in variables.values())
    coordinates = {name for text in listed for name in text.split()}
    return [
        key
        for key, variable in variables.items()
        if posixpath.basename(key) not in coordinates and not _is_bounds(variable.axes)
    ]


def _is_bounds(axes: tuple[Axis, ...]) -> bool:
    return bool(axes) and axes[-1].name.lower() in _VERTEX_AXES
