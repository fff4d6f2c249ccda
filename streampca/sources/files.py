"""Bytes, stamps and listings of local and remote files. A location is an absolute path or a URL."""

import io
import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import IO, Any, NamedTuple, TypeVar

from streampca.errors import InputError, StreamPCAError
from streampca.io import urls
from streampca.io.urls import AccessError, Options
from streampca.sources.parts import STAMP_MASK

T = TypeVar("T")

# Odd multipliers, so that a change in any one of a file's facts changes its stamp.
_SIZE_FACTOR, _INODE_FACTOR, _CTIME_FACTOR = (
    0x9E3779B97F4A7C15,
    0xC2B2AE3D27D4EB4F,
    0x165667B19E3779F9,
)
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "Last-Modified", "created")
# A forbidden object is its own fault if one of this many, spread over that many, can be read.
_NEIGHBOURS_TRIED, _NEIGHBOURS_LISTED = 8, 1000


class Info(NamedTuple):
    size_bytes: int
    stamp: int


def is_local(location: str) -> bool:
    return os.path.isabs(location)


def is_web(location: str) -> bool:
    return location[:8].lower().startswith(("http://", "https://"))


def is_in_bucket(location: str) -> bool:
    """Whether a location is on S3 or GCS, where "/" is only a letter of a key."""
    return "://" in location and urls.protocol(location) in ("s3", "gs")


def locate(text: str) -> str:
    """The location that a user's path or URL means."""
    return urls.local_path(text) or text


def child(location: str, path: str) -> str:
    """The location of `path` inside a folder. A URL keeps its query and its chain."""
    if is_local(location):
        return posixpath.join(location, path)
    links = location.split("::")
    place = next(i for i, link in enumerate(links) if "://" in link)
    base, mark, query = links[place].partition("?") if is_web(location) else (links[place], "", "")
    links[place] = f"{base}{'' if base.endswith('/') else '/'}{path}{mark}{query}"
    return "::".join(links)


def path_of(location: str) -> str:
    """The part of a location that ends in the file's name."""
    if is_local(location):
        return location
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
    return remote_info(details(location, options))


def details(url: str, options: Options, *, was_found: bool = True) -> Mapping[str, Any]:
    """fsspec's facts about a remote file. FileNotFoundError means that the server said so.

    `was_found` is false for a name that no listing or look-up has given yet.
    """
    fs, path = urls.filesystem(url, options)

    def ask() -> Any:
        try:
            return fs.info(path)
        except OSError as error:
            # fsspec calls every failure of a web server "not found".
            if is_web(url) and error.__cause__ and urls.http_status(error) not in (404, 410):
                raise error.__cause__ from error.__cause__.__cause__
            # The reply to a HEAD has no body, so S3 gives its reason only to a GET.
            if urls.s3_code(error) in ("400", "403") and fs.split_path(path)[1]:
                fs.cat_file(path, start=0, end=1)
            raise

    found: Mapping[str, Any] = _request(ask, url, options, was_found=was_found)
    return found


def bucket_entries(
    folder: str, options: Options, page_size: int
) -> Iterator[tuple[str, Info | None]]:
    """The names in a folder on S3 or GCS, in order. A folder's ends in "/" and has no info.

    fsspec's own listing would hold the whole folder, and would lose the folder with an empty name
    that "//" makes.
    """
    fs, path = urls.filesystem(folder, options)
    n_slashes = max(1, len(folder) - len(folder.rstrip("/")))
    bucket, _, prefix = (path.rstrip("/") + "/" * n_slashes).partition("/")
    pages = _s3_pages if urls.protocol(folder) == "s3" else _gcs_pages
    for objects, prefixes in pages(fs, bucket, prefix, page_size):
        found = {item["name"]: remote_info(item) for item in objects} | dict.fromkeys(prefixes)
        yield from ((key[len(prefix) :], found[key]) for key in sorted(found) if key != prefix)


_Pages = Iterator[tuple[list[dict[str, Any]], list[str]]]


def _s3_pages(fs: Any, bucket: str, prefix: str, page_size: int) -> _Pages:
    request = {"Bucket": bucket, "Prefix": prefix, "Delimiter": "/", "MaxKeys": page_size}
    while True:
        page = urls.retrying(partial(fs.call_s3, "list_objects_v2", **request, **fs.req_kw))
        yield (
            [{**one, "name": one["Key"], "size": one["Size"]} for one in page.get("Contents", ())],
            [one["Prefix"] for one in page.get("CommonPrefixes", ())],
        )
        if not page.get("IsTruncated"):
            return
        request["ContinuationToken"] = page["NextContinuationToken"]


def _gcs_pages(fs: Any, bucket: str, prefix: str, page_size: int) -> _Pages:
    request = {"prefix": prefix, "delimiter": "/", "maxResults": page_size}
    while True:
        page = urls.retrying(partial(fs.call, "GET", "b/{}/o", bucket, json_out=True, **request))
        yield page.get("items", []), page.get("prefixes", [])
        if not page.get("nextPageToken"):
            return
        request["pageToken"] = page["nextPageToken"]


def _request(call: Callable[[], T], url: str, options: Options, *, was_found: bool = True) -> T:
    """`call()`, with retries. A refusal that is not this one file's becomes an AccessError.

    The error is made here, before a decoder that is reading the file can take it for damage.
    """
    try:
        return urls.retrying(call)
    except Exception as error:
        status = urls.http_status(error)
        if is_web(url):  # In a list of URLs, a few may be private. We gave those no credentials.
            is_general = status == 401 and bool(urls.options_for(url, options))
        else:
            is_general = urls.is_credentials_fault(error) or (
                status == 403 and was_found and is_in_bucket(url) and _all_forbidden(url, options)
            )
        if is_general:
            raise AccessError.of(url, error) from error
        raise


def _all_forbidden(url: str, options: Options) -> bool:
    """Whether the folder of a forbidden object, or every other file tried there, is forbidden too.

    The object was found a moment ago, so a folder that cannot be listed has lost its rights.
    """
    folder, _, name = url.rpartition("/")
    fs, path = urls.filesystem(url, options)
    others: list[str] = []

    def list_others() -> None:
        entries = bucket_entries(folder + "/", options, _NEIGHBOURS_LISTED)
        listed = islice(entries, _NEIGHBOURS_LISTED)
        others.extend(n for n, found in listed if found and found.size_bytes and n != name)

    if _is_forbidden(list_others):
        return True
    return bool(others) and all(
        _is_forbidden(partial(fs.cat_file, path.removesuffix(name) + other, start=0, end=1))
        for other in others[:: 1 + (len(others) - 1) // _NEIGHBOURS_TRIED]
    )


def _is_forbidden(call: Callable[[], object]) -> bool:
    try:
        call()
    except Exception as error:
        return urls.http_status(error) == 403 or urls.is_credentials_fault(error)
    return False


def read_all(location: str, options: Options) -> bytes:
    if is_local(location):
        with open(location, "rb", buffering=0) as file:
            return file.read()
    fs, path = urls.filesystem(location, options)
    return bytes(_request(lambda: fs.cat_file(path), location, options))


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
        self._location, self._options = location, options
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
            fetch = partial(self._fs.cat_file, self._path, start=start, end=stop)
            data = _request(fetch, self._location, self._options)
            if len(data) > stop - start:  # A plain web server ignores ranges.
                self._whole = data
        if self._whole is not None:
            data = self._whole[start:stop]
        memoryview(buffer)[: len(data)] = data
        self._position += len(data)
        return len(data)


def reason(error: Exception, location: str = "") -> str:
    """Why a file cannot be read, in one line with no secret.

    What would stop every other file too, such as an outage or expired credentials, is raised.
    """
    if isinstance(error, MemoryError | OutageError | AccessError):
        raise error
    if isinstance(error, StreamPCAError):
        return str(error)
    text = urls.redact(" ".join(str(error).split()), location) or type(error).__name__
    if "://" in location and urls.is_transient(error):
        raise OutageError(
            f"Cannot reach {urls.canonical(location)} ({text}). Run the same command again."
        ) from error
    if "://" in location and not is_web(location) and urls.is_credentials_fault(error):
        raise AccessError.of(location, error) from error  # From a listing, or from Zarr's reads.
    if isinstance(error, FileNotFoundError):
        return "the file is missing"
    if isinstance(error, OSError) and error.errno and error.strerror:
        return urls.redact(error.strerror, location).lower()
    return text[:300]


class OutageError(InputError):
    """A server stayed unreachable through every retry. That is no fault of one file."""
