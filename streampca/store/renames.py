"""Giving stored files other names. Positions, pixels, codes and the model stay as they are."""

from collections.abc import Collection, Mapping
from functools import lru_cache

import numpy as np

from streampca.arrays import Array
from streampca.sources.kinds import file_on_disk, folder_label, kind_of_name, place_label
from streampca.sources.labels.spelling import normal_label
from streampca.store import grids
from streampca.store.catalogue import ENTRY, LABEL, Catalogue
from streampca.store.edits import Editor, segments_holding
from streampca.store.snapshot import Snapshot


def rows_of(snapshot: Snapshot, files: Collection[str]) -> tuple[Catalogue, Array]:
    """The catalogue of those files' images that are not removed, and their positions."""
    catalogues, positions = [], [np.empty(0, np.int64)]
    for segment in segments_holding(snapshot, files):
        catalogue = snapshot.catalogue(segment)
        rows = np.flatnonzero(catalogue.is_of(files) & snapshot.live(segment.start, segment.stop))
        if len(rows):
            catalogues.append(catalogue.select(rows))
            positions.append(segment.start + rows)
    return Catalogue.join(catalogues), np.concatenate(positions)


def rename(editor: Editor, names: Mapping[str, str]) -> int:
    """Rename files all at once, and count their images. No image may be left under a new name."""
    snapshot, n_images = editor.snapshot, 0
    for segment in segments_holding(snapshot, names):
        old = snapshot.catalogue(segment)
        if (is_moved := old.is_of(names)).any():
            n_images += int((is_moved & snapshot.live(segment.start, segment.stop)).sum())
            editor.rewrite(segment, _renamed(old, names))
    if names and snapshot.commit.grids:
        known = grids.load(snapshot)
        taken = {new: known.get(old) for old, new in names.items()}
        grids.record(editor.store, editor.transaction, dict.fromkeys(names) | taken)
    editor.transaction.pin |= bool(names)
    return n_images


def _renamed(old: Catalogue, names: Mapping[str, str]) -> Catalogue:
    """A label that is the name of a file's folder, and no user's, becomes its new folder's."""
    numbers = {label: number for number, label in enumerate(old.labels)}

    @lru_cache(maxsize=4096)
    def number_in(folder: str) -> int:
        label = normal_label(place_label(folder + "/x"))
        return numbers.setdefault(label, len(numbers)) if label else -1

    before, after = np.full((2, len(old.files)), -2)  # No row has that label.
    may_have_own: dict[str, list[int]] = {}
    for entry, (file, member) in enumerate(zip(old.files, old.members, strict=True)):
        if file in names and file not in old.labelled and not (member and folder_label(member)):
            before[entry] = number_in(file_on_disk(file).rpartition("/")[0])
            after[entry] = number_in(file_on_disk(names[file]).rpartition("/")[0])
            if member or kind_of_name(file_on_disk(file)) == "parquet":
                may_have_own.setdefault(file, []).append(entry)
    rows = old.rows.copy()
    differing = set(np.unique(rows[rows[:, LABEL] != before[rows[:, ENTRY]], ENTRY]).tolist())
    for entries in may_have_own.values():
        if not differing.isdisjoint(entries):  # One of a shard's classes is called like its folder.
            before[entries] = -2
    follows = rows[:, LABEL] == before[rows[:, ENTRY]]
    rows[follows, LABEL] = after[rows[follows, ENTRY]]
    files = [names.get(file, file) for file in old.files]
    labelled = frozenset(
        new for was, new in zip(old.files, files, strict=True) if was in old.labelled
    )
    # A removed image may have had a new name, and an entry is listed only once.
    return Catalogue.join([Catalogue(rows, files, old.members, list(numbers), labelled)])
