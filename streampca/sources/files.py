"""The metadata and the bytes of one file, local or remote."""

import io
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import IO, Any, TypeVar

from streampca.io import filesystems
from streampca.io.failures import AccessError, http_status, is_credentials_fault, retrying, s3_code
from streampca.io.urls import Options, is_in_bucket, is_local, is_web
from streampca.sources import buckets
from streampca.sources.stamps import Info, local_info, remote_info

T = TypeVar("T")


def info(location: str, options: Options) -> Info:
    if is_local(location):
        return local_info(os.stat(location))
    return remote_info(details(location, options))


def details(url: str, options: Options, *, was_found: bool = True) -> Mapping[str, Any]:
    """fsspec's metadata of a remote file. FileNotFoundError means that the server said so.

    `was_found` is false for a name that no listing or look-up has given yet.
    """
    fs, path = filesystems.filesystem(url, options)

    def ask() -> Any:
        try:
            return fs.info(path)
        except OSError as error:
            # fsspec calls every failure of a web server "not found".
            if is_web(url) and error.__cause__ and http_status(error) not in (404, 410):
                raise error.__cause__ from error.__cause__.__cause__
            # The reply to a HEAD has no body, so S3 gives its reason only to a GET.
            if s3_code(error) in ("400", "403") and fs.split_path(path)[1]:
                fs.cat_file(path, start=0, end=1)
            raise

    found: Mapping[str, Any] = _request(ask, url, options, was_found=was_found)
    return found


def _request(call: Callable[[], T], url: str, options: Options, *, was_found: bool = True) -> T:
    """`call()`, with retries. A refusal that is not this one file's becomes an AccessError.

    The error is made here, before a decoder that is reading the file can take it for damage.
    """
    try:
        return retrying(call)
    except Exception as error:
        status = http_status(error)
        if is_web(url):  # In a list of URLs, a few may be private. We gave those no credentials.
            is_general = status == 401 and bool(filesystems.options_for(url, options))
        else:
            is_forbidden = status == 403 and was_found and is_in_bucket(url)
            is_general = is_credentials_fault(error) or (
                is_forbidden and buckets.all_forbidden(url, options)
            )
        if is_general:
            raise AccessError.of(url, error) from error
        raise


def read_all(location: str, options: Options) -> bytes:
    if is_local(location):
        with open(location, "rb", buffering=0) as file:
            return file.read()
    fs, path = filesystems.filesystem(location, options)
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
        self._fs, self._path = filesystems.filesystem(location, options)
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
