"""Which paths a command may write to."""

import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io import urls
from streampca.io.outputs import (
    PICTURE_MARK,
    STACK_MARK,
    STACK_SUFFIXES,
    ZARR_ROOT,
    ZARR_START,
    explained,
    suffix_of,
    writing,
)
from streampca.io.parquet import PARQUET_MARK
from streampca.io.remote import open_storage
from streampca.io.tables import NPY_START
from streampca.sources import Part, files
from streampca.sources.kinds import file_on_disk, kind_of_name
from streampca.store.edits import files_named
from streampca.store.layout import format_of
from streampca.store.snapshot import Snapshot

_MARKS = {
    ".npy": rb"\A" + re.escape(NPY_START),
    ".npz": rb"total_variance\.npy",
    ".csv": rb"\A(query,residual|name,label),pc1\b",
    ".parquet": PARQUET_MARK.encode(),
    **dict.fromkeys((".html", ".htm"), rb": streampca report</title>"),
    **dict.fromkeys((".tif", ".tiff"), f"{PICTURE_MARK}|{STACK_MARK}".encode()),
    **dict.fromkeys((".h5", ".nc"), STACK_MARK.encode()),
}
_END_BYTES = 4096  # A mark lies this near the start of a file, or in zip and WebP its end.
_STEM_BYTES = 150  # With a digest, a count and a suffix, still under file systems' 255.


class _TakenError(InputError):
    """An output's path is that of an input, or of another output."""


class Outputs:
    """Judges one command's output paths.

    The store, its sources, its masks and weights, and the command's `queries` are never written
    over. Any other file that streampca did not write is replaced only with `force`.
    """

    def __init__(
        self,
        snapshot: Snapshot | None,
        queries: Callable[[], Iterable[Part]] = tuple,
        force: bool = False,
        options: urls.Options = None,
    ) -> None:
        """A model file has no `snapshot`, and so gives the storage `options` itself."""
        self.options, self.force = snapshot.store.options if snapshot else options, force
        self._stores = [snapshot.store.name] if snapshot else []
        self._source_role = f"a source of {''.join(self._stores)}"
        self._maps = snapshot.commit.map_files if snapshot else ()
        self._map_role = f"a mask or weights file of {''.join(self._stores)}"
        self._snapshot, self._queries = snapshot, queries
        self._asked: set[str] = set()
        self._inputs: dict[tuple[str, str | None], Array] = {}

    def check_file(
        self, location: urls.Location, *suffixes: str, titles: Iterable[str] = ()
    ) -> None:
        """Refuse a file that must not be written, or that ends in none of the `suffixes`.

        A CSV file whose columns have just these `titles` counts as the command's earlier output.
        """
        name, place = urls.canonical(location), urls.locate(os.fspath(location))
        suffix = suffix_of(location, *suffixes)
        self._check_place(name)
        if name in self._asked:
            raise _TakenError(f"{name} is given for two outputs. Give each its own path.")
        self._asked.add(name)
        if self._snapshot and files_named(self._snapshot, name):
            raise _is_input(name, self._source_role)
        if suffix == ".zarr":
            self._check_zarr(name, place)
        elif size_bytes := self.size_of(place):
            self._check_not_among(name, "a query", self._query_names())
            self._check_not_among(name, self._map_role, self._maps)
            with explained(location, Exception), files.open_file(place, self.options) as file:
                mark = _mark(file, size_bytes, suffix, titles)
            # A source may be this file under another name. Looking means a `stat` of each source
            # of its kind, which a sheet that can be drawn again is not worth.
            if mark != PICTURE_MARK.encode():
                self._check_not_among(name, self._source_role, self._sources())
            self._check_ours(name, bool(mark))

    def _check_zarr(self, name: str, place: str) -> None:
        """A Zarr is replaced with all that is in it, so nothing else may be."""
        self.folder(place)
        storage = open_storage(place, self.options)
        if not (entries := set(storage.names(""))):
            return
        own = _identity(name)
        inputs: dict[str, Iterable[str]] = {"the store": self._stores, self._map_role: self._maps}
        inputs |= {"a query": self._query_names(), self._source_role: self._sources()}
        for role, names in inputs.items():
            folders = {folder for one in names for folder in _folders(file_on_disk(one))}
            if own in map(_identity, folders):
                raise _is_input(name, f"{role}, or holds it")
        root = storage.read(ZARR_ROOT) or b""
        if format_of(root) or entries.isdisjoint((ZARR_ROOT, ".zgroup", ".zarray")):
            what = "a streampca store" if format_of(root) else "a folder that is not a Zarr"
            raise InputError(f"{name} is {what}, so it is never replaced. Choose another path.")
        self._check_ours(name, root.startswith(ZARR_START))

    def _check_ours(self, name: str, is_ours: bool) -> None:
        if not (is_ours or self.force):
            raise InputError(
                f"{name} exists, and may be a file of your own. Choose another path, or pass "
                "--force to replace it."
            )

    def _query_names(self) -> Iterator[str]:
        return (part.name for part in self._queries())

    def folder(self, location: urls.Location) -> "Folder":
        """A folder that may be written in. It need not exist."""
        name = urls.canonical(location)
        self._check_place(name)
        if urls.is_local(name) and os.path.lexists(name) and not os.path.isdir(name):
            raise InputError(f"{name} is a file, so nothing can go in it. Name a folder.")
        return Folder(self, urls.locate(os.fspath(location)))

    def image_folder(self, location: urls.Location) -> "Folder":
        """A folder for a file of each image. Whoever names "movie.mp4" does not want that."""
        name, given = urls.canonical(location), os.fspath(location)
        if kind_of_name(name) and not (given.endswith(("/", os.sep)) or os.path.isdir(name)):
            raise InputError(
                f"{name} looks like a file, but a stack ends with {' or '.join(STACK_SUFFIXES)}. "
                "For a folder of that name, end it with a slash."
            )
        return self.folder(location)

    def size_of(self, location: str) -> int | None:
        """The size of the file there, or None if there is none."""
        absent = (FileNotFoundError, NotADirectoryError)
        with explained(location, Exception), contextlib.suppress(*absent):
            return files.info(location, self.options).size_bytes
        return None

    def _check_place(self, name: str) -> None:
        """Refuse a path that lies in the store, or in a Zarr array that is one of its sources."""
        if self._snapshot is None:
            return
        store = self._snapshot.store.name
        own = _identity(store)
        for folder in _folders(name):
            if _identity(folder) == own:
                raise InputError(f"{name} is inside the store {store}. Choose another path.")
            if folder in files_named(self._snapshot, folder):
                raise _is_input(name, f"{'' if folder == name else 'inside '}a source of {store}")

    def _sources(self) -> Iterator[str]:
        if snapshot := self._snapshot:
            for segment in snapshot.segments:
                yield from dict.fromkeys(snapshot.catalogue(segment).files)

    def _check_not_among(self, name: str, role: str, inputs: Iterable[str]) -> None:
        kind = kind_of_name(name)
        if (role, kind) not in self._inputs:
            alike = (f for f in map(file_on_disk, inputs) if kind_of_name(f) in (kind, None))
            self._inputs[role, kind] = np.fromiter(map(_identity, alike), np.int64)
        if _identity(name) in self._inputs[role, kind]:
            raise _is_input(name, role)


class Folder:
    """A folder for files that are named after images."""

    def __init__(self, outputs: Outputs, location: str) -> None:
        self._outputs, self._location = outputs, location

    def add(self, data: bytes, image_name: str, suffix: str) -> str:
        """Write a file under the first name that is free, and return where.

        With `force`, a file that may be replaced counts as free.
        """
        outputs, stems = self._outputs, _stems(image_name)
        while True:
            location = urls.child(self._location, next(stems) + suffix)
            with contextlib.suppress(FileExistsError, _TakenError):
                if outputs.force:
                    outputs.check_file(location, os.path.splitext(location)[1])
                elif outputs.size_of(location) is not None:
                    continue
                with writing(location, outputs.options, replace=outputs.force) as file:
                    file.write(data)
                return urls.canonical(location)


def _stems(image_name: str) -> Iterator[str]:
    """File names for an image: "3" for "/faces/s7/3.pgm", and "stack-17" for "/x/stack.npy#17".

    Then comes the same with a digest of the whole name, and then that with ever higher counts.
    """
    last = re.sub(r"\.\w{1,5}(?=#|$)", "", re.split(r"[/\\]", image_name)[-1])
    stem = re.sub(r"[^\w.]+", "-", last).encode()[-_STEM_BYTES:].decode(errors="ignore")
    stem = stem.strip(".-") or "image"
    marked = f"{stem}-{hashlib.sha256(image_name.encode(errors='replace')).hexdigest()[:8]}"
    return itertools.chain([stem, marked], (f"{marked}-{n}" for n in itertools.count(2)))


def _folders(name: str) -> Iterator[str]:
    """Each folder that leads to a path, and then the path itself."""
    return (name[: slash.start()] for slash in re.finditer("(?<=[^/:])/", name + "/"))


def _is_input(name: str, role: str) -> _TakenError:
    return _TakenError(f"{name} is {role}, so it is never written to. Choose another path.")


def _identity(name: str) -> int:
    """The same number for every name of one file: through links, or in another letter case."""
    if urls.is_local(name):
        with contextlib.suppress(OSError):
            status = os.stat(name)
            return hash((status.st_dev, status.st_ino))
    return hash(name)


def _mark(file: IO[bytes], size_bytes: int, suffix: str, titles: Iterable[str]) -> bytes | None:
    """The mark of streampca's outputs with that suffix, if the file has it."""
    head = file.read(_END_BYTES)
    # A table may look just like a user's own labels, so only one of its own kind replaces it.
    if (header := ",".join(titles).encode()) and head.startswith(header + b"\r\n"):
        return header
    file.seek(max(size_bytes - _END_BYTES, 0))
    found = re.search(_MARKS.get(suffix, PICTURE_MARK.encode()), head + file.read())
    return found[0] if found else None
