"""The sources' order, in which a store's images are given back.

Files stand where they were first given, and a file's images in its own order. The files of a
numbered series then take their places in natural order, whichever came first.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import MissingExtraError
from streampca.grids import INSTANCE, Dimension, Grid
from streampca.io.natural import natural_key, series_of
from streampca.store import grids, places
from streampca.store.catalogue import ENTRY, INDEX
from streampca.store.grids import Grids
from streampca.store.snapshot import Snapshot
from streampca.store.times import in_common_units


class Order(NamedTuple):
    """The images that are not removed, in the sources' order."""

    positions: Array
    indexes: Array  # Each image's row, page or frame in its file, or -1.
    file_numbers: Array  # Each image's place in `files`.
    files: Sequence[str]
    grids: Grids  # All that the store has.


def order_bytes(snapshot: Snapshot) -> int:
    """The most that `source_order` holds: arrays for each image, and texts for each file."""
    strings_bytes = sum(segment.strings.n_bytes for segment in snapshot.segments)
    grids_bytes = sum(ref.n_bytes for ref in snapshot.commit.grids)
    return 100 * snapshot.commit.n_rows + 6 * (strings_bytes + grids_bytes)


def source_order(snapshot: Snapshot) -> Order:
    positions, indexes, entries, file_numbers, files = _images(snapshot)
    ranks = places.ranks(snapshot)[positions]
    by_arrival = np.argsort(_least(ranks, file_numbers)).tolist()
    known = grids.with_axes(snapshot)
    ordered = _by_coordinate(_by_number([files[n] for n in by_arrival]), known)
    place_of = {file: place for place, file in enumerate(ordered)}
    file_numbers = np.array([place_of[file] for file in files], np.int64)[file_numbers]
    order = np.lexsort((indexes, _least(ranks, entries)[entries], file_numbers))
    return Order(positions[order], indexes[order], file_numbers[order], ordered, known)


def _images(snapshot: Snapshot) -> tuple[Array, Array, Array, Array, list[str]]:
    """Each image's position, index, entry and file, numbered over all segments; and the files."""
    files: dict[str, int] = {}
    entries: dict[tuple[int, str | None], int] = {}
    columns = [np.empty((4, 0), np.int64)]
    for segment in snapshot.segments:
        live = np.flatnonzero(snapshot.live(segment.start, segment.stop))
        catalogue = snapshot.catalogue(segment).select(live)
        own_files = [files.setdefault(file, len(files)) for file in catalogue.files]
        pairs = zip(own_files, catalogue.members, strict=True)
        own_entries = [entries.setdefault(pair, len(entries)) for pair in pairs]
        numbers = np.array([own_entries, own_files], np.int64)[:, catalogue.rows[:, ENTRY]]
        columns.append(np.vstack([segment.start + live, catalogue.rows[:, INDEX], numbers]))
    positions, indexes, entry_numbers, file_numbers = np.concatenate(columns, axis=1)
    return positions, indexes, entry_numbers, file_numbers, list(files)


def _least(values: Array, groups: Array) -> Array:
    """The least of the values in each group. The groups are numbered from 0, with no gap."""
    least = np.full(groups.max(initial=-1) + 1, np.iinfo(np.int64).max)
    np.minimum.at(least, groups, values)
    return least


def _by_number(files: list[str]) -> list[str]:
    """Each numbered series sorted among its own places. An object's name is not a path."""
    series = defaultdict(list)
    for place, file in enumerate(files):
        series[series_of(file) if "/" in file else file].append(place)
    for members in (members for members in series.values() if len(members) > 1):
        _put(files, members, sorted((files[place] for place in members), key=natural_key))
    return files


def _by_coordinate(files: list[str], known: Grids) -> list[str]:
    """Each folder's files sorted by a time or a depth, where their names would shuffle that."""
    folders = defaultdict(list)
    for place, file in enumerate(files if known else ()):
        folders[file.partition("#")[0].rpartition("/")[0]].append(place)
    for members in (members for folder, members in folders.items() if folder):
        groups = _by_series([files[place] for place in members], known)
        _put(files, members, [file for group in groups for file in _sorted(group, known)])
    return files


def _by_series(files: list[str], known: Grids) -> list[list[str]]:
    """Each DICOM series by itself, unless they are one to a file, as some programs write them."""
    groups = defaultdict(list)
    for file in files:
        groups[grid.series if (grid := known.get(file)) else ""].append(file)
    return list(groups.values()) if len(groups) < len(files) else [files]


def _sorted(files: list[str], known: Grids) -> list[str]:
    found = [grid for file in files if (grid := known.get(file)) and grid.counting]
    if len(found) < len(files):
        return files
    order = _along_coordinate([grid.counting[0] for grid in found]) or _by_instance(found)
    return [files[number] for number in order] if order else files


def _along_coordinate(dimensions: list[Dimension]) -> list[int] | None:
    """The order that joins their coordinates in a rising one, unless they fall in order."""
    try:
        runs = in_common_units(dimensions) if len({one.name for one in dimensions}) == 1 else None
    except MissingExtraError:  # A fit needs an order too, and must not need cftime for it.
        return None
    if runs is None or any(run.dtype.kind == "U" for run in runs):
        return None
    values = np.concatenate(runs)
    if (values[:-1] > values[1:]).all():
        return list(range(len(runs)))
    order = sorted(range(len(runs)), key=lambda number: runs[number][0])
    return order if all(runs[a][-1] < runs[b][0] for a, b in pairwise(order)) else None


def _by_instance(found: list[Grid]) -> list[int] | None:
    """For DICOM files that share positions. A number that repeats means several series."""
    places = {grid.attributes.get(INSTANCE): place for place, grid in enumerate(found)}
    numbers = sorted(number for number in places if number is not None)
    return [places[number] for number in numbers] if len(numbers) == len(found) else None


def _put(files: list[str], members: list[int], ordered: list[str]) -> None:
    for place, file in zip(members, ordered, strict=True):
        files[place] = file
