"""`match`'s filters: which stored images may answer a query."""

import os
import re
from collections.abc import Callable
from functools import lru_cache

from streampca.errors import InputError
from streampca.io import urls
from streampca.search.options import AsStored, Selection
from streampca.sources.labels.spelling import normal_label
from streampca.store import Snapshot

_N_LABELS_SHOWN = 5
_ARRAY_NAME = re.compile(r"array#\d+")


def selected(snapshot: Snapshot, selection: Selection) -> Snapshot:
    """A view of the images with the label and under the folder. Raises if there are none."""
    label, under = selection.label, selection.under
    if (label is None and under is None) or not snapshot.n_images:
        return snapshot
    from streampca.store.filters import Filter, filtered

    view = snapshot if under is None else _under(snapshot, under)
    if label is None:
        return view
    labelled = filtered(view, Filter(label=normal_label(label)))
    if not labelled.n_images:
        where = "in" if under is None else f"under {_shown(under)} in"
        raise InputError(
            f"No image {where} {snapshot.store.name} has the label {label!r}. "
            + _labels_instead(view, normal_label(label))
        )
    return labelled


def _under(snapshot: Snapshot, folder: str) -> Snapshot:
    from streampca.store.filters import Filter, filtered
    from streampca.store.names import spellings

    for spelling in (folder,) if isinstance(folder, AsStored) else spellings(folder):
        if (view := filtered(snapshot, Filter(under=spelling))).n_images:
            return view
    (example,) = snapshot.describe(snapshot.spread(1))
    raise InputError(
        f"No image in {snapshot.store.name} is under {_shown(folder)}. Give a folder as it was "
        f"when it was indexed. One stored name is {example.name}."
    )


def _shown(folder: str) -> str:
    """With no credentials. A caller of the service must not learn where a path of ours leads."""
    if "\0" in folder or isinstance(folder, AsStored):
        return "::".join(map(urls.public_url, folder.split("::")))
    return urls.canonical(folder)


def _labels_instead(snapshot: Snapshot, wanted: str) -> str:
    from difflib import get_close_matches

    labels: set[str] = set()
    for segment in snapshot.segments:
        own = snapshot.catalogue(segment).row_labels()[snapshot.live(segment.start, segment.stop)]
        labels.update(map(normal_label, set(own) - {None}))
    if not labels:
        return "None has a label: index them from one folder for each label, or with --labels."
    folded = {label.casefold(): label for label in sorted(labels)}
    nearest = get_close_matches(wanted.casefold(), folded, _N_LABELS_SHOWN, cutoff=0)
    return f"The labels most like it are {', '.join(repr(folded[one]) for one in nearest)}."


def same_image_test() -> Callable[[str, str], bool]:
    """Whether a query's name and a stored one mean one image: alike, or of the same file.

    It remembers what it saw of the disk, so it serves one call of `match`.
    """
    identity = lru_cache(maxsize=1 << 14)(_identity)

    def is_same(query: str, stored: str) -> bool:
        if query == stored:
            return True
        own = identity(query)
        return own is not None and stored.endswith(own[2]) and own == identity(stored)

    return is_same


def check_named(query: str) -> None:
    if _ARRAY_NAME.fullmatch(query):
        raise InputError(
            "--others knows a query's own stored image by its name, and an array or an upload has "
            "none. Give the image's file or its stored name, or drop --others."
        )


def _identity(name: str) -> tuple[int, int, str] | None:
    """A local file's device and inode, and what the name picks inside it."""
    if not urls.is_local(name):
        return None
    for cut in [len(name), *(mark.start() for mark in re.finditer("#", name))]:
        try:
            status = os.stat(name[:cut])
        except (OSError, ValueError):
            continue
        # Some file systems number no inodes.
        return (status.st_dev, status.st_ino, name[cut:]) if status.st_ino else None
    return None
