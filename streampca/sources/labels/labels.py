"""Labels that a user gives: one for each row, or a table of names and labels."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from typing import Any
from unicodedata import normalize

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io import failures, system, urls
from streampca.io.urls import Options
from streampca.sources import files
from streampca.sources.discovery.names import find
from streampca.sources.formats import stacks, views
from streampca.sources.kinds import KEYED_KINDS, STACK_KINDS
from streampca.sources.labels.spelling import normal_label

_STEP = re.compile(r"/|#(?!\d+(#|$))")  # A "/", or a "#" that is not before a row's number.


class Labels:
    """Labels by row (`by_row`, `rows`) or by name (`get`, `check`)."""

    def __init__(self, origin: str, column: Array | None, table: dict[str, str]) -> None:
        self._origin, self._column, self._table = origin, column, table
        self._folded = {name.lower(): name for name in table} if system.IGNORES_CASE else {}

    @classmethod
    def load(cls, source: Any, options: Options = None) -> "Labels":
        """From a table, .npy, IDX, `file.npz#key` or `file.h5#path`; a sequence; or a mapping."""
        is_file = isinstance(source, str | os.PathLike)
        origin = urls.canonical(source) if is_file else "the labels"
        try:
            if is_file:
                names, values = _read(os.fspath(source), options)
            elif isinstance(source, Mapping):
                names, values = list(source), list(source.values())
            else:
                names, values = None, source
            if names is None:
                return cls(origin, _column(values), {})
            return cls(origin, None, _table(names, values, os.path.dirname(origin)))
        except Exception as error:
            cause = failures.reason(error, os.fspath(source) if is_file else "").rstrip(".")
            raise InputError(f"Cannot use {origin}: {cause}.") from error

    @property
    def by_row(self) -> bool:
        return self._column is not None

    def __len__(self) -> int:
        return len(self._table if self._column is None else self._column)

    def rows(self, start: int, stop: int) -> list[str]:
        if self._column is None or stop > len(self):
            raise InputError(
                f"There are {len(self)} labels in {self._origin}, and none for row {stop - 1}. "
                "Give one label for each image."
            )
        return [_text(value) for value in self._column[start:stop].tolist()]

    def _key(self, name: str) -> tuple[str, str] | None:
        """The most exact entry for an image, and the image or file that it stands for."""
        table, subject = self._table, _normal(name)
        while subject:
            paths = _endings(subject)
            suffix = os.path.splitext(paths[-1])[1] if "#" not in paths[-1] else ""
            # Members of archives and remote files differ by letter case even on Windows.
            is_file = self._folded and urls.is_local(subject) and "#" not in subject
            for ending in ("", suffix) if suffix else ("",):
                for path in paths:
                    if (key := path.removesuffix(ending)) in table:
                        return key, subject
                    if is_file and key.lower() in self._folded:
                        return self._folded[key.lower()], subject
            subject = subject.rpartition("#")[0]
        return None

    def get(self, name: str) -> str | None:
        found = self._key(name)
        return (self._table[found[0]] or None) if found else None

    def check(self, names: Iterable[str]) -> None:
        """Raise if one entry fits two different files, or if no entry fits any image."""
        subjects: dict[str, str] = {}
        example = None
        for name in names:
            example = example or name
            if found := self._key(name):
                key, subject = found
                if subjects.setdefault(key, subject) != subject:
                    raise InputError(
                        f"{key!r} in {self._origin} could be {subjects[key]} or {subject}. "
                        "Give more of each path."
                    )
        if example and not subjects:
            raise InputError(
                f"No name in {self._origin} fits an image: it has {next(iter(self._table))!r}, and "
                f"the images have names like {example}. Give each image's file name or path."
            )


def _endings(name: str) -> list[str]:
    """The name and ever shorter paths to it. A member's path is one; a row's number is not."""
    return [name, *(name[step.end() :] for step in _STEP.finditer(name))]


def _normal(name: str) -> str:
    return normalize("NFC", name).replace("\\", "/")


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if value is None or value != value:
        return ""
    is_whole = isinstance(value, float) and value.is_integer()
    return normal_label(str(int(value) if is_whole else value))


def _table(names: list[Any], values: Iterable[Any], folder: str) -> dict[str, str]:
    table: dict[str, str] = {}
    real: dict[str, str] = {}  # Resolving each folder once keeps long tables quick.
    for given, value in zip(names, values, strict=True):
        name, label = _normal(str(given)), _text(value)
        if "://" in name:
            name = urls.canonical(name)
        elif name.startswith(("/", "~/", "../")) or os.path.isabs(name):
            parent, base = os.path.split(os.path.join(folder, os.path.expanduser(name)))
            if parent not in real:
                real[parent] = _normal(urls.real_path(parent))
            name = posixpath.join(real[parent], base)
        elif "./" in name or "//" in name:
            name = _normal(os.path.normpath(name))
        if table.setdefault(name, label) != label:
            raise InputError(f"it labels the name {given!r} both {table[name]!r} and {label!r}")
    if not table:
        raise InputError("it holds no labels")
    return table


def _column(values: Any) -> Array:
    column = np.asarray(values if hasattr(values, "shape") else list(values))
    _check_column(column.shape)
    return column.reshape(-1)


def _check_column(shape: tuple[int, ...]) -> None:
    if not shape or not shape[0] or shape[1:] not in ((), (1,)):
        raise InputError(f"its shape is {shape}, and there must be one label a row")


def _read(text: str, options: Options) -> tuple[list[str] | None, Any]:
    """A file's names, if it has any, and its labels."""
    part = find(text, options)
    if part.kind in STACK_KINDS:
        if part.kind in KEYED_KINDS and part.key is None:
            raise InputError(f"name the array of labels, as in {part.name}#labels")
        with stacks.open_variable(part, options) as variable:
            stack = variable.values
            _check_column(stack.shape)  # Before a stack of images is loaded.
            return None, views.take(stack, 0, stack.shape[0])
    from streampca.sources.labels import tables

    if part.kind != "other":
        raise InputError("it is not a table or an array; save a spreadsheet as CSV")
    names, labels = tables.parse(files.read_all(part.location, options))
    return names, np.array(labels, object)
