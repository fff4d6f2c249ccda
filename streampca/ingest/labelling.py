"""Putting a user's labels on catalogue rows."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from streampca.errors import InputError
from streampca.sources import Labels, Part
from streampca.sources.parts import Wanted
from streampca.store import Catalogue
from streampca.store.catalogue import COUNT, ENTRY, INDEX

_CONTAINERS = ("tar", "zip")


class Labeller:
    """Labels by name, or by row in the order of the listing. Refuses what does not fit at once."""

    def __init__(self, labels: Labels, parts: Iterable[Part]) -> None:
        self._labels = labels
        # Each file's first label, its count of labels, and its count of images or -1 if unknown.
        self._spans: dict[str, tuple[int, int, int]] = {}
        self._unverified = False
        self.restart()
        if not labels.by_row:
            labels.check(self._names(parts))
            return
        listed = [(p.name, p.stop, p.kind, p.layout, p.every, p.wanted) for p in parts]
        total = 0
        for name, n_rows, kind, layout, every, wanted in listed:
            if kind in _CONTAINERS:
                raise InputError(f"{name} needs a table of names and labels, not a label a row.")
            # How many images other files hold shows only when they are read.
            n_labels = len(labels) if len(listed) == 1 else 1
            if n_rows:
                n_labels = math.prod(layout.counts) if layout else n_rows
            # Images that --select or --every leaves out have labels too.
            n_images = n_rows or (-1 if _may_leave_out(wanted) else math.ceil(n_labels / every))
            self._spans[name] = (total, n_labels, n_images)
            total += n_labels
        if total != len(labels):
            raise miscounted(len(labels), total)

    def restart(self) -> None:
        self._n_missed, self._first_missed = 0, ""

    def notes(self) -> list[str]:
        """A mistyped name shows only as an image that the table lacks."""
        note = (
            f"The table gives no label for {self._n_missed:,} of the images, such as "
            f"{self._first_missed}. They keep the labels that they had, or their folder's."
        )
        return [note] if self._n_missed else []

    def _names(self, parts: Iterable[Part]) -> Iterator[str]:
        """The names that are known before reading. A container's members are checked after."""
        for part in parts:
            if part.n_rows is not None:
                yield from (f"{part.name}#{row}" for row in part.numbers(0, part.n_rows))
            elif part.kind == "image" and not part.name.lower().endswith((".tif", ".tiff")):
                yield part.name
            else:
                self._unverified = True

    def verify(self, catalogues: Sequence[Catalogue]) -> None:
        """Check a table against the first images read, if the listing did not give every name."""
        if self._unverified and any(map(len, catalogues)):
            self._labels.check(name for catalogue in catalogues for name in catalogue.names())
            self._unverified = False

    def suits(self, catalogue: Catalogue) -> bool:
        """Whether these images may be labelled ahead of `verify`."""
        try:
            if self._unverified:
                self._labels.check(catalogue.names())
        except InputError:
            return False
        return True

    def apply(self, catalogue: Catalogue, *, again: bool = False) -> Catalogue:
        """The catalogue with these labels. A name that a table lacks keeps the label it has.

        Such names are counted, unless they come `again`.
        """
        rows, labelled = catalogue.rows, set(catalogue.files)
        if not len(rows):
            return catalogue
        if self._labels.by_row:
            spans = np.array([self._spans[file] for file in catalogue.files])
            first, n_labels, count = spans[rows[:, ENTRY]].T
            are_known = (rows[:, COUNT] >= 0) & (count >= 0)
            if (wrong := are_known & (rows[:, COUNT] != count)).any():
                raise miscounted(int(count[wrong][0]), int(rows[wrong, COUNT][0]))
            if (wrong := (rows[:, INDEX] >= n_labels) & (count < 0)).any():
                raise miscounted(int(n_labels[wrong][0]), int(rows[wrong, INDEX].max()) + 1)
            numbers = first + np.maximum(rows[:, INDEX], 0)
            low = int(numbers.min())
            given = np.array(self._labels.rows(low, int(numbers.max()) + 1), object)[numbers - low]
        else:
            names = catalogue.names()
            given = np.array([self._labels.get(name) for name in names], object)
            missed = np.flatnonzero(~given.astype(bool))
            given[missed] = catalogue.row_labels()[missed]
            labelled.difference_update(catalogue.select(missed).files)
            if len(missed) and not again:
                self._first_missed = self._first_missed or names[missed[0]]
                self._n_missed += len(missed)
        return replace(catalogue.with_labels(given), labelled=catalogue.labelled | labelled)


def _may_leave_out(wanted: Wanted | None) -> bool:
    """Whether `--select` has a range that could be one of images, as a crop is not."""
    if wanted is None:
        return False
    sides = ("y", "x") if "y" in (wanted.axes or "y") else ()
    return any(
        isinstance(pick, slice) for name, pick in wanted.selection.items() if name not in sides
    )


def miscounted(n_labels: int, n_images: int) -> InputError:
    return InputError(
        f"There are {n_labels:,} labels for {n_images:,} images. Give one label for each image, "
        "or a table of names and labels."
    )
