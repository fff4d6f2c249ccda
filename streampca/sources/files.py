"""Bytes and stamps of local and remote files. A location is an absolute path or a URL."""

import io
import os
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

from streampca import urls
from streampca.errors import InputError, StreamPCAError
from streampca.sources.parts import STAMP_MASK
from streampca.urls import Options

# Odd multipliers, so that a change in any one of a file's facts changes its stamp.
_SIZE_FACTOR, _INODE_FACTOR, _CTIME_FACTOR = (
    0x9E3779B97F4A7C15,
    0xC2B2AE3D27D4EB4F,
    0x165667B19E3779F9,
)
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "Last-Modified", "created")


class Info(NamedTuple):
    size_bytes: int
    stamp: int


def is_local(location: str) -> bool:
    return os.path.isabs(location)


def is_web(location: str) -> bool:
    return location[:8].lower().startswith(("http://", "https://"))


def locate(text: str) -> str:
    """The location that a user's path or URL means."""
    return urls.local_path(text) or text


def child(location: str, path: str) -> str:
    """The location of `path` inside a folder. A URL keeps its query and its chain."""
    if is_local(location):
        return os.path.join(location, path)
    links = location.split("::")
    place = next(i for i, link in enumerate(links) if "://" in link)
    base, mark, query = links[place].partition("?") if is_web(location) else (links[place], "", "")
    links[place] = f"{base}{'' if base.endswith('/') else '/'}{path}{mark}{query}"
    return "::".join(links)


def path_of(location: str) -> str:
    """The part of a location that ends in the file's name."""
    if is_local(location):
        return location.replace(os.sep, "/")
    link = next((link for link in location.split("::") if "://" in link), location)
    return link.partition("?")[0] if is_web(link) else link


def stamp_of(*facts: object) -> int:
    from xxhash import xxh3_64_intdigest

    return xxh3_64_intdigest(ascii(facts).encode()) & STAMP_MASK


def local_stamp(status: os.stat_result) -> int:
    """A number that differs whenever a path may have come to hold other bytes.

    Size and modification time are not enough: a rename or `cp -p` keeps both. A rename brings
    another inode to the path, and a copy over a file sets its ctime, which no program can forge.
    """
    return (
        status.st_mtime_ns
        + status.st_size * _SIZE_FACTOR
        + status.st_ino * _INODE_FACTOR
        + status.st_ctime_ns * _CTIME_FACTOR
    ) & STAMP_MASK


def local_info(status: os.stat_result) -> Info:
    return Info(status.st_size, local_stamp(status))


def remote_info(details: Mapping[str, Any]) -> Info:
    """From an fsspec listing entry. A server that gives no version leaves only the size."""
    size = int(details.get("size") or 0)
    version = next((details[key] for key in _VERSION_KEYS if details.get(key)), "")
    if hasattr(version, "timestamp"):
        version = version.timestamp()
    return Info(size, stamp_of(size, str(version)))


def info(location: str, options: Options) -> Info:
    if is_local(location):
        return local_info(os.stat(location))
    fs, path = urls.filesystem(location, options)
    return remote_info(urls.retrying(lambda: fs.info(path)))


def read_all(location: str, options: Options) -> bytes:
    if is_local(location):
        with open(location, "rb", buffering=0) as file:
            return file.read()
    fs, path = urls.filesystem(location, options)
    # s3fs would first ask for the size, to split the download. Files are fetched side by side.
    settings = {"max_concurrency": 1} if hasattr(fs, "call_s3") else {}
    return bytes(urls.retrying(lambda: fs.cat_file(path, **settings)))


def open_file(
    location: str, options: Options, size_bytes: int = 0, ahead_bytes: int = 2**22
) -> IO[bytes]:
    """A seekable file. A remote one is fetched `ahead_bytes` at a time, with retries."""
    if is_local(location):
        return open(location, "rb")
    size_bytes = size_bytes or info(location, options).size_bytes
    if not size_bytes:  # A web server need not say.
        return io.BytesIO(read_all(location, options))
    return io.BufferedReader(_RemoteFile(location, options, size_bytes), ahead_bytes)


class _RemoteFile(io.RawIOBase):
    def __init__(self, location: str, options: Options, size_bytes: int) -> None:
        self._fs, self._path = urls.filesystem(location, options)
        self._size_bytes, self._position = size_bytes, 0
        self._whole: bytes | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._size_bytes)[whence]
        if position < 0:
            raise OSError("the file is too short")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, min(self._position + len(buffer), self._size_bytes)
        if start >= stop:
            return 0
        if self._whole is None:
            data = urls.retrying(lambda: self._fs.cat_file(self._path, start=start, end=stop))
            if len(data) > stop - start:  # A plain web server ignores ranges.
                self._whole = data
        if self._whole is not None:
            data = self._whole[start:stop]
        memoryview(buffer)[: len(data)] = data
        self._position += len(data)
        return len(data)


def reason(error: Exception, location: str = "") -> str:
    """Why a file cannot be read, in one line with no secret. An outage is raised instead."""
    if isinstance(error, MemoryError | OutageError):
        raise error
    if isinstance(error, StreamPCAError):
        return str(error)
    text = urls.redact(" ".join(str(error).split()), location) or type(error).__name__
    if "://" in location and urls.is_transient(error):
        raise OutageError(
            f"Cannot reach {urls.canonical(location)} ({text}). Run the same command again."
        ) from error
    if isinstance(error, FileNotFoundError):
        return "the file is missing"
    if isinstance(error, OSError) and error.errno and error.strerror:
        return urls.redact(error.strerror, location).lower()
    return text[:300]


class OutageError(InputError):
    """A server stayed unreachable through every retry. That is no fault of one file."""
