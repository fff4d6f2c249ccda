"""Which of several copies is the one to keep."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from streampca.arrays import Array
from streampca.io import urls
from streampca.sources.kinds import file_on_disk
from streampca.sources.stamps import local_stamp
from streampca.store import Snapshot
from streampca.store.catalogue import ENTRY

RULES = ("largest", "oldest", "newest")
# Borders are measured at the stored size, to about this share of a picture's area.
_BORDER_SLACK = 0.06
# What the pixels of a copy count for if it lacks something. Not less, or a thumbnail would win.
_LACKING_SHARE = 0.8


class Standing(IntEnum):
    """What holds an image, from the best home for a keeper to the worst."""

    FILE = 0
    LINK = 1  # A symbolic link to a file.
    PART = 2  # A member, page, frame, row or patch; an array from memory; a remote file.
    GONE = 3


class Holder(NamedTuple):
    """The state of the file that holds an image."""

    standing: Standing
    n_bytes: int | None = None  # Only of an image that has a file to itself.
    changed_ns: int = 0
    stamp: int | None = None

    @classmethod
    def of(cls, file: str, is_whole: bool) -> "Holder":
        if not urls.is_local(file):
            return cls(Standing.PART)
        try:
            status = os.lstat(path := file_on_disk(file))
            if is_link := stat.S_ISLNK(status.st_mode):
                status = os.stat(path)
        except OSError:
            return cls(Standing.GONE)
        if not (is_whole and path == file and stat.S_ISREG(status.st_mode)):
            return cls(Standing.PART, None, status.st_mtime_ns)
        standing = Standing.LINK if is_link else Standing.FILE
        return cls(standing, status.st_size, status.st_mtime_ns, local_stamp(status))


class Facts(NamedTuple):
    """What is known of a stored image's original."""

    name: str
    file: str
    holder: Holder
    is_in_reach: bool = False
    width: int | None = None
    height: int | None = None
    n_bytes: int | None = None
    inside: float = 1.0  # The share of its area that is not a flat border.
    # Its copies that show something which it lacks: colour, depth, edges or what a caption hides.
    fuller: tuple[int, ...] = ()
    edits: tuple[int, ...] = ()  # Its copies that are turned, mirrored or in other tones.
    has_caption: bool = False  # Whether one of its copies is without it.

    @property
    def n_pixels(self) -> int:
        return (self.width or 0) * (self.height or 0)

    @property
    def sizes(self) -> tuple[int | None, ...]:
        return self.width, self.height, self.n_bytes


def plain_facts(snapshot: Snapshot, positions: Array) -> Iterator[tuple[int, Facts]]:
    """What can be known of each without opening its file, in any order."""
    holder_of = lru_cache(16)(Holder.of)  # An array's rows share one.
    for segment, places in snapshot.by_segment(positions):
        catalogue = snapshot.catalogue(segment)
        for position in positions[places].tolist():
            row = position - segment.start
            name, file = catalogue.name(row), catalogue.files[catalogue.rows[row, ENTRY]]
            holder = holder_of(file, name == file)
            yield position, Facts(name, file, holder, n_bytes=holder.n_bytes)


def is_lesser(own: Facts, other: Facts, other_position: int) -> bool:
    """Whether one copy is plainly the poorer: it is smaller, has a border, or lacks something."""
    is_smaller = own.n_pixels * own.inside < (1 - _BORDER_SLACK) * other.n_pixels * other.inside
    has_border = own.inside < (1 - _BORDER_SLACK) * other.inside
    return is_smaller or has_border or other_position in own.fuller


def ranked(positions: Sequence[int], facts: Mapping[int, Facts], rule: str) -> list[int]:
    """Copies of one picture, from the best keeper to the worst. Ties keep the store's order."""
    most_inside = max(facts[position].inside for position in positions)
    # Of identical files, only the first has met the other copies.
    lacking = {facts[position].sizes for position in positions if facts[position].fuller}

    def key(position: int) -> tuple[tuple[float, ...], int]:
        one = facts[position]
        # A border that another copy lacks adds no pixels, and loses a tie.
        share = one.inside / most_inside
        share = 1 if share > 1 - _BORDER_SLACK else share * (1 - _BORDER_SLACK)
        share *= _LACKING_SHARE if one.sizes in lacking else 1
        return preference(one, rule, share), position

    return sorted(positions, key=key)


def preference(one: Facts, rule: str, share: float = 1.0) -> tuple[float, ...]:
    """The least is the best keeper. `share` is how much of its pixels count."""
    standing, time_ns = one.holder.standing, one.holder.changed_ns
    age = {"largest": 0, "oldest": time_ns, "newest": -time_ns}[rule]
    safety = (standing is Standing.GONE, not one.is_in_reach, standing)
    return (*safety, age, -one.n_pixels * share, -(one.n_bytes or 0))
