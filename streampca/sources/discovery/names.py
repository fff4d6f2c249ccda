"""From a name that a user typed, or that a store printed, to the thing it means."""

import os
import posixpath
import stat
from contextlib import suppress
from functools import lru_cache

from streampca.io import system, urls
from streampca.io.urls import Options
from streampca.sources import files, stamps
from streampca.sources.formats import zarrs
from streampca.sources.kinds import (
    KEYED_KINDS,
    ZARR_MARKERS,
    kind_of_content,
    kind_of_name,
    unread_kind,
)
from streampca.sources.parts import Part


def find(text: str, options: Options) -> Part:
    """The file or folder called `text`, with what follows a "#" as its key and pick.

    A "#" is part of a file's name wherever such a file exists. Raises FileNotFoundError.
    """
    cuts = [place for place, letter in enumerate(text) if letter == "#"]
    # In a web address, "#" is never part of the path.
    for cut in (cuts[:1] or [len(text)]) if urls.is_web(text) else [len(text), *cuts[::-1]]:
        part = _look_up(urls.locate(text[:cut]), options) if cut else None
        if part is None or (part.kind == "folder" and cut < len(text)):
            continue
        return _selected(part, text[cut + 1 :]) if text[cut + 1 :] else part
    raise FileNotFoundError(text)


class Finder:
    """`find` for many names, which resolves each local folder only once."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._real = lru_cache(maxsize=4096)(urls.canonical)

    def find(self, text: str) -> Part:
        folder, base = os.path.split(text)
        if "://" not in text and (kind := kind_of_name(base)):
            if system.IGNORES_CASE:  # The last step too may be spelt otherwise on the disk.
                path = urls.canonical(text)
            else:
                path = posixpath.join(self._real(folder), base)
            with suppress(OSError):
                if stat.S_ISREG((status := os.stat(path)).st_mode):
                    return Part(path, stamps.local_stamp(status), kind, status.st_size)
        return find(text, self._options)


def _selected(part: Part, rest: str) -> Part:
    key, _, pick = rest.partition("#")
    may_lack_key = part.kind in ("zarr", "parquet")  # A number then picks a row.
    if not key.isdecimal() if may_lack_key else part.kind in KEYED_KINDS:
        return part._replace(key=key.strip("/"), pick=pick or None)
    return part._replace(pick=rest)


def _look_up(location: str, options: Options) -> Part | None:
    try:
        info = _local(location) if urls.is_local(location) else _remote(location, options)
    except OSError as error:
        if system.is_absent(error):
            return None
        raise
    name = location if urls.is_local(location) else urls.canonical(location)
    url = None if name == location else location
    if isinstance(info, str):
        if url and urls.is_in_bucket(url):  # As on a disk, "photos//" means all of "photos".
            url = url.rstrip("/")
        return Part(name, 0, info, 0, url=url)
    kind = kind_of_name(urls.path_of(location))
    if unread := unread_kind(urls.path_of(location)):
        problem = f"its kind, {unread}, is not read; convert it first"
        return Part(name, info.stamp, "other", info.size_bytes, url=url, problem=problem)
    if kind is None:
        with files.open_file(location, options, info.size_bytes, 512) as file:
            kind = kind_of_content(file.read(512))
    return Part(name, info.stamp, kind, info.size_bytes, url=url)


def _local(path: str) -> stamps.Info | str:
    """A file's size and stamp, or the kind of a folder."""
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        is_zarr = any(os.path.exists(os.path.join(path, marker)) for marker in ZARR_MARKERS)
        return "zarr" if is_zarr else "folder"
    if not stat.S_ISREG(status.st_mode):
        raise OSError("it is not a regular file")
    return stamps.local_info(status)


def _remote(url: str, options: Options) -> stamps.Info | str:
    is_page = urls.is_web(url) and kind_of_name(urls.path_of(url)) is None
    if is_page and urls.path_of(url).rstrip("/").endswith(".zarr"):
        return "zarr"
    details = files.details(url, options, was_found=False)
    if details["type"] == "directory" or (is_page and details.get("mimetype") == "text/html"):
        return "zarr" if zarrs.metadata(url, options) else "folder"
    return stamps.remote_info(details)
