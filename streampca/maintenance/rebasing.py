"""Putting stored names under another path or URL, without reading any source."""

import os

from streampca.errors import InputError
from streampca.io import urls
from streampca.sources.kinds import file_on_disk, kind_of_name
from streampca.store import Snapshot, Store, Transaction
from streampca.store.edits import Editor, segments_between
from streampca.store.renames import rename, rows_of


def move(store: Store, old: urls.Location, new: urls.Location) -> int:
    """Rename the file `old`, or all those under the folder `old`, and count their images."""
    given, target = os.fspath(old), os.fspath(new)
    if not (given and target):
        raise InputError("An empty name is no place. Give the old path or URL, and the new one.")
    target = urls.canonical(target).rstrip("/")

    def change(transaction: Transaction) -> int:
        editor = Editor(store, transaction)
        source, files = _files_at(editor.snapshot, given)
        names = {file: target + file.removeprefix(source) for file in files}
        _check(editor.snapshot, source, target, names)
        n_images = rename(editor, names)
        editor.finish()
        maps = (
            target + file.removeprefix(source) if _is_at(file, source) else file
            for file in transaction.state.map_files
        )
        transaction.set(map_files=tuple(maps))
        transaction.summary |= {"moved": n_images, "from": source or "/", "to": target or "/"}
        return n_images

    return store.attempt(lambda _: store.commit("move", change)).result


def _is_at(file: str, place: str) -> bool:
    return file.startswith(place + "/") or place in (file, file_on_disk(file))


def _files_at(snapshot: Snapshot, given: str) -> tuple[str, set[str]]:
    """The place as the store spells it, and its files.

    What was typed comes first: it may be another system's path, or have become a link since.
    """
    spellings = [given, given.replace("\\", "/"), urls.canonical(given)]
    if "://" not in given:
        spellings.insert(2, urls.with_slashes(os.path.abspath(os.path.expanduser(given))))
    for place in dict.fromkeys(spelling.rstrip("/") for spelling in spellings):
        files = set[str]()
        for segment in segments_between(snapshot, (place, -1), (place + "0", -1)):  # After "/".
            live = snapshot.catalogue(segment).select(snapshot.live(segment.start, segment.stop))
            files.update(file for file in live.files if _is_at(file, place))
        if files:
            return place, files
    if not snapshot.n_images:
        raise snapshot.empty()
    raise InputError(
        f"No image in {snapshot.store.name} is at or under {urls.canonical(given)}, so nothing was "
        f"moved. Its names are like {snapshot.describe(snapshot.spread(1))[0].name}."
    )


def _check(snapshot: Snapshot, source: str, target: str, names: dict[str, str]) -> None:
    if source == target:
        raise InputError(f"The images are at {target} already, so nothing was moved.")
    is_file = kind_of_name(source) and not any(name.startswith(source + "/") for name in names)
    if is_file and os.path.isdir(target):
        raise InputError(
            f"{source} is a file and {target} is a folder, so nothing was moved. Give the file's "
            "whole new name."
        )
    if taken := rows_of(snapshot, set(names.values()) - names.keys())[0].files:
        raise InputError(
            f"{snapshot.store.name} holds {taken[0]} already, so nothing was moved. First take "
            "the old names or the new ones out, with `streampca remove`."
        )
