"""A segment's catalogue: each image's name, label and digest, and the state of its source."""

import json
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from streampca.arrays import Array
from streampca.io.storage import Storage
from streampca.io.urls import image_name
from streampca.store.chunks import ArrayRef, write_array
from streampca.store.commit import Key, Segment

# The columns of `rows`. ENTRY and LABEL index the lists of strings; -1 is no index or no label.
# STAMP stands for the source file's size and time of change. COUNT is how many images that file
# gave, which tells whether all of them are still here.
ENTRY, INDEX, LABEL, DIGEST, STAMP, COUNT = range(6)
N_COLUMNS = 6

Entry = tuple[str, str | None]  # A file, and a member inside it.


def digests(pixels: Array) -> Array:
    """XXH3-64 of each row's bytes, as int64."""
    if not len(pixels):
        return np.empty(0, np.int64)
    rows: Any = np.ascontiguousarray(pixels).reshape(len(pixels), -1)
    return np.fromiter(map(xxh3_64_intdigest, rows), np.uint64, len(rows)).view(np.int64)


@dataclass(frozen=True)
class Catalogue:
    rows: Array  # (n, N_COLUMNS) int64
    files: Sequence[str]  # One for each entry.
    members: Sequence[str | None]
    labels: Sequence[str]
    labelled: frozenset[str] = frozenset()  # The files whose labels a user gave.

    def __len__(self) -> int:
        return len(self.rows)

    def name(self, row: int) -> str:
        entry, index = self.rows[row, : INDEX + 1].tolist()
        return image_name(self.files[entry], self.members[entry], index)

    def names(self) -> list[str]:
        return [self.name(row) for row in range(len(self))]

    def label(self, row: int) -> str | None:
        number = int(self.rows[row, LABEL])
        return None if number < 0 else self.labels[number]

    def row_labels(self) -> Array:
        """Each row's label or None, as an object array."""
        labels: Array = np.array([*self.labels, None], object)[self.rows[:, LABEL]]
        return labels

    def with_labels(self, given: Iterable[str | None]) -> "Catalogue":
        """A copy with one of these labels on each row. An empty one is none."""
        rows, known = self.rows.copy(), dict[str, int]()
        rows[:, LABEL] = [known.setdefault(label, len(known)) if label else -1 for label in given]
        return replace(self, rows=rows, labels=list(known))

    def is_of(self, files: Container[str]) -> Array:
        """Which rows came from one of those files."""
        mask: Array = np.array([file in files for file in self.files], bool)[self.rows[:, ENTRY]]
        return mask

    @cached_property
    def entries(self) -> dict[Entry, int]:
        return {entry: n for n, entry in enumerate(zip(self.files, self.members, strict=True))}

    def rows_named(self, other: "Catalogue", among: Array) -> Array:
        """For each of `other`'s rows, the last row in the mask `among` that has its name, or -1."""
        entries = np.full(len(other.files), -1)
        for entry in self.entries.keys() & other.entries.keys():
            entries[other.entries[entry]] = self.entries[entry]
        rows = np.flatnonzero(among)
        if not len(rows) or not len(other) or entries.max() < 0:
            return np.full(len(other), -1)
        stride = max(self.rows[:, INDEX].max(), other.rows[:, INDEX].max()) + 2
        keys = self.rows[rows, ENTRY] * stride + self.rows[rows, INDEX] + 1
        wanted = entries[other.rows[:, ENTRY]] * stride + other.rows[:, INDEX] + 1
        order = np.argsort(keys, kind="stable")
        places = order[np.searchsorted(keys[order], wanted, side="right") - 1]
        return np.where(keys[places] == wanted, rows[places], -1)

    def span(self) -> tuple[Key, Key]:
        """The least and the greatest (file, index)."""
        ends = []
        for pick in (min, max):
            file = pick(self.files)
            entries = [entry for entry, other in enumerate(self.files) if other == file]
            indexes = self.rows[np.isin(self.rows[:, ENTRY], entries), INDEX]
            ends.append((file, pick(int(indexes.min()), int(indexes.max()))))
        return ends[0], ends[1]

    def select(self, which: Array) -> "Catalogue":
        rows = self.rows[which]
        used, rows[:, ENTRY] = np.unique(rows[:, ENTRY], return_inverse=True)
        files, members = [self.files[e] for e in used], [self.members[e] for e in used]
        labelled = self.labelled and self.labelled.intersection(files)
        return Catalogue(rows, files, members, self.labels, labelled)

    def revised(
        self, which: Array, source: "Catalogue", columns: Sequence[int] = (LABEL, STAMP, COUNT)
    ) -> "Catalogue":
        """A copy whose rows `which` have the labels and source states of `source`'s rows."""
        both = Catalogue.join([self, source])
        rows = both.rows[: len(self)]
        for column in columns:
            rows[which, column] = both.rows[len(self) :, column]
        return both.select(np.arange(len(self)))

    def write(self, storage: Storage, images: ArrayRef | None, **fields: Any) -> Segment:
        """Store the catalogue, and describe the segment that it makes with `images`."""
        lists: dict[str, Any] = {
            "files": self.files,
            "members": self.members,
            "labels": self.labels,
        }
        if self.labelled:
            lists["labelled"] = [n for n, file in enumerate(self.files) if file in self.labelled]
        strings = np.frombuffer(json.dumps(lists, separators=(",", ":")).encode(), np.uint8)
        rows = write_array(storage, "catalogue", self.rows)
        segment = Segment(0, images, rows, write_array(storage, "catalogue", strings), *self.span())
        return segment._replace(**fields)

    @classmethod
    def parse(cls, rows: Array, strings: Array) -> "Catalogue":
        lists = json.loads(strings.tobytes())
        labelled = frozenset(lists["files"][entry] for entry in lists.pop("labelled", ()))
        return cls(rows, **lists, labelled=labelled)

    @classmethod
    def join(cls, catalogues: Iterable["Catalogue"]) -> "Catalogue":
        """Their rows in order, with each entry and label listed once."""
        entries: dict[Entry, int] = {}
        labels: dict[str, int] = {}
        pieces, labelled = [np.empty((0, N_COLUMNS), np.int64)], set[str]()
        for catalogue in catalogues:
            rows = catalogue.rows.copy()
            own = zip(catalogue.files, catalogue.members, strict=True)
            new_entries = np.array([entries.setdefault(e, len(entries)) for e in own], np.int64)
            new_labels = [labels.setdefault(label, len(labels)) for label in catalogue.labels]
            rows[:, ENTRY] = new_entries[rows[:, ENTRY]]
            rows[:, LABEL] = np.array([*new_labels, -1])[rows[:, LABEL]]
            pieces.append(rows)
            labelled |= catalogue.labelled
        files, members = [e[0] for e in entries], [e[1] for e in entries]
        return cls(np.concatenate(pieces), files, members, list(labels), frozenset(labelled))
