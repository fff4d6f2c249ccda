"""Walks folders for files that may hold images.

Nothing is opened but Zarr metadata, and local files whose names say nothing.
"""

import contextlib
import os
from collections.abc import Iterator
from itertools import chain, islice
from stat import S_ISREG

from streampca.io import failures, urls
from streampca.io.urls import Options
from streampca.sources import folders
from streampca.sources.discovery.passed import PassedOver
from streampca.sources.formats import zarrs
from streampca.sources.kinds import (
    HEAD_BYTES,
    KIND_OF_SUFFIX,
    ZARR_MARKERS,
    is_dicom,
    is_hidden,
    is_surely_image,
    kind_of_name,
    may_be_image,
)
from streampca.sources.parts import Part
from streampca.sources.stamps import local_stamp

_DEFAULTS = tuple(Part._field_defaults.values())


def is_within(name: str, folder: str) -> bool:
    return name == folder or name.startswith(folder.rstrip("/") + "/")


def _kind_in_folder(path: str) -> str | None:
    """By its name or, for a local picture, by its first bytes."""
    name = path.rpartition("/")[2]
    if (kind := kind_of_name(name)) or not (may_be_image(name) and os.path.isfile(path)):
        return kind
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        head = file.read(HEAD_BYTES)
        return "dicom" if is_dicom(head) else "image" if is_surely_image(head) else None
    return None


class Walk:
    """One pass over any number of folders, which enters none of them twice."""

    def __init__(self, options: Options, exclude: str | None, videos: bool) -> None:
        self.ignored, self.passed_over = 0, PassedOver()
        self._left_out = None if videos else "video"  # A kind.
        self.roots: dict[str, None] = {}  # With the targets of links to folders elsewhere.
        self.arrays: set[str] = set()  # The names of those that lie inside a file or a group.
        self._options, self._exclude = options, exclude
        self._links: list[str] = []

    def covers(self, name: str) -> bool:
        """Whether a folder that was walked led to `name`."""
        folder = name
        while self.roots and folder not in self.roots:
            folder, slash, step = folder.rpartition("/")
            if not slash or is_hidden(step):
                return False
        return bool(self.roots)

    def gave(self, part: Part) -> bool:
        """Whether a folder that was walked gave this file or Zarr array."""
        if not self.covers(part.name) or part.kind == self._left_out:
            return False
        return part.kind == "zarr" or _kind_in_folder(part.name) is not None

    def ignore(self, name: str, kind: str | None = None) -> None:
        self.ignored += 1
        self.passed_over.n_videos += kind == "video"
        self.passed_over.add(name)

    def parts(self, root: Part) -> Iterator[Part]:
        if self.covers(root.name):
            return iter(())
        self.roots[root.name] = None
        if not urls.is_local(root.location):
            return self._remote(root.location)
        return chain(self._local(root.name), self._linked(root.name))

    def _linked(self, root: str) -> Iterator[Part]:
        """Linked folders come last and under their real names, which no other spelling has."""
        links, self._links = self._links, []
        for target in links:
            if self.covers(target) or is_within(root, target):
                self.ignored += 1
            else:
                yield from self.parts(Part(target, 0, "folder", 0))

    def is_left_out(self, name: str) -> bool:
        return self._exclude is not None and is_within(name, self._exclude)

    def zarr(self, location: str) -> Iterator[Part]:
        if zarrs.is_store(location, self._options):
            self.ignored += 1
        else:
            yield Part(urls.canonical(location), 0, "zarr", 0, url=location)

    def _enters(self, name: str, step: str) -> bool:
        if is_hidden(step) or self.is_left_out(name):
            self.ignored += 1
            return False
        return name not in self.roots

    def _local(self, folder: str) -> Iterator[Part]:
        try:
            names = folders.local_names(folder)
        except OSError as error:
            yield Part(folder, 0, "image", 0, problem=failures.reason(error))
            return
        if any(marker in names for marker in ZARR_MARKERS):
            yield from self.zarr(folder)
            return
        # This loop is the whole cost of finding that nothing has changed, so it is written flat.
        prefix, kinds, new, stat = urls.child(folder, ""), KIND_OF_SUFFIX, tuple.__new__, os.stat
        for name in names:
            path = prefix + name
            kind = kinds.get(name[name.rfind(".") + 1 or len(name) :])
            if kind is None or name[0] == ".":
                if name[-1] == "/":
                    if self._enters(path[:-1], name):
                        yield from self._local(path[:-1])
                    continue
                if name[0] == "." or (kind := _kind_in_folder(path)) is None:
                    self._pass_over(path, name)
                    continue
            if kind == self._left_out:
                self._pass_over(path, name, kind)
                continue
            try:
                status = stat(path)
            except OSError as error:
                yield Part(path, 0, kind, 0, problem=failures.reason(error))
                continue
            if S_ISREG(status.st_mode):
                size, stamp = status.st_size, local_stamp(status)
                yield new(Part, (path, stamp, kind, size) + _DEFAULTS)  # noqa: RUF005
            else:
                self._pass_over(path, name)

    def _pass_over(self, path: str, name: str, kind: str | None = None) -> None:
        """Count what is not an image, unless it is a link to a folder."""
        if not os.path.isdir(path):
            self.ignore("" if name[0] == "." else name, kind)
        elif self._enters(target := urls.real_path(path), name) or target in self.roots:
            self._links.append(target)

    def _remote(self, folder: str) -> Iterator[Part]:
        entries = folders.entries(folder, self._options)
        page = list(islice(entries, folders.PAGE_SIZE))
        if any(entry.name in ZARR_MARKERS for entry in page) or (
            len(page) == folders.PAGE_SIZE and zarrs.metadata(folder, self._options)
        ):
            yield from self.zarr(folder)
            return
        for step, info in chain(page, entries):
            url = urls.child(folder, step)
            name = urls.canonical(url)
            if info is None:
                # A folder with an empty name has its parent's canonical name, but is another.
                if step == "/" or self._enters(name, step):
                    yield from self._remote(url)
            elif is_hidden(step):
                self.ignored += 1
            elif (kind := kind_of_name(step)) and kind != self._left_out:
                yield Part(
                    name, info.stamp, kind, info.size_bytes, url=None if url == name else url
                )
            else:
                self.ignore(step, kind)
