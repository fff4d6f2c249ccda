"""Bytes under keys, on a disk or an object store. Everything above this is the same on both."""

import contextlib
import errno
import os
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from streampca import urls
from streampca.errors import StoreError

TEMPORARY = ".tmp-"
_NO_HARD_LINKS = {errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL}
_CONNECTIONS = 512


def new_name(tag: str | None = None) -> str:
    """A name that no other writer picks, which starts with the time; see `created_ms`."""
    return f"{time.time_ns() // 10**6:011x}-{tag or os.urandom(8).hex()}"


def created_ms(path: str) -> int:
    """When the object of a `new_name` was begun, in milliseconds since 1970."""
    return int(path.rpartition("/")[2].removeprefix(TEMPORARY).partition("-")[0], 16)


class Span(NamedTuple):
    """Bytes `start` to `stop` of an object, or all of it."""

    key: str
    start: int = 0
    stop: int | None = None


class Storage(ABC):
    url: str  # Holds no secret, so it may be printed.
    remote: bool

    @abstractmethod
    def read_many(self, spans: Sequence[Span]) -> list[bytes | None]:
        """Read in one round trip where the back end allows. A missing object gives None."""

    @abstractmethod
    def write(self, key: str, data: Any) -> None:
        """Write an object that nothing refers to yet. It is durable after `sync`."""

    @abstractmethod
    def sync(self, folder: str) -> None:
        """Make a folder of written objects durable."""

    @abstractmethod
    def create(self, key: str, data: bytes) -> None:
        """Write atomically and durably, or raise FileExistsError and change nothing."""

    @abstractmethod
    def replace(self, key: str, data: bytes) -> None:
        """Overwrite atomically."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """The entries of a folder; none if it is absent."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Delete an object or a folder, if it is there."""

    @abstractmethod
    def check_writable(self) -> None:
        """Refuse a back end on which `create` is not exclusive."""

    def read(self, key: str) -> bytes | None:
        return self.read_many([Span(key)])[0]

    @contextlib.contextmanager
    def _doing(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except FileExistsError:
            raise
        except Exception as error:  # Each fsspec back end has its own exception classes.
            cause = getattr(error, "strerror", None) or urls.redact(str(error)) or repr(error)
            raise StoreError(f"Cannot {action} {self.url}/{key}: {cause}.") from error


class DiskStorage(Storage):
    remote = False

    def __init__(self, root: str) -> None:
        self.url = root

    def read_many(self, spans: Sequence[Span]) -> list[bytes | None]:
        found: list[bytes | None] = []
        with self._doing("read", ""):
            for key, start, stop in spans:
                try:
                    with open(f"{self.url}/{key}", "rb", buffering=0) as file:
                        file.seek(start)
                        found.append(file.read(-1 if stop is None else stop - start))
                except (FileNotFoundError, NotADirectoryError):
                    found.append(None)
        return found

    def write(self, key: str, data: Any) -> None:
        with self._doing("write", key):
            _write_file(f"{self.url}/{key}", data)

    def sync(self, folder: str) -> None:
        path = f"{self.url}/{folder}"
        with self._doing("write", folder):
            for name in os.listdir(path):
                _fsync(f"{path}/{name}")
            _fsync(path)
            _fsync(os.path.dirname(path))

    def create(self, key: str, data: bytes) -> None:
        path = f"{self.url}/{key}"
        with self._staged(key, data) as staged:
            try:
                os.link(staged, path)
            except OSError as error:
                if error.errno not in _NO_HARD_LINKS:
                    raise
                self._rename_if_absent(staged, path)
            _fsync(os.path.dirname(path))
            _fsync(self.url)

    def check_writable(self) -> None:
        """A hard link or a lock makes `create` exclusive on any disk."""

    def _rename_if_absent(self, staged: str, path: str) -> None:
        """For file systems without hard links, such as exFAT. A kill releases the lock."""
        import fcntl

        folder = os.open(self.url, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if os.path.exists(path):
                raise FileExistsError(path)
            os.rename(staged, path)
        finally:
            os.close(folder)

    def replace(self, key: str, data: bytes) -> None:
        with self._staged(key, data) as staged:
            os.replace(staged, f"{self.url}/{key}")

    @contextlib.contextmanager
    def _staged(self, key: str, data: bytes) -> Iterator[str]:
        staged = os.path.join(self.url, os.path.dirname(key), TEMPORARY + new_name())
        with self._doing("write", key):
            try:
                _write_file(staged, data)
                _fsync(staged)
                yield staged
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(staged)

    def names(self, folder: str) -> list[str]:
        with self._doing("list", folder), contextlib.suppress(FileNotFoundError):
            return sorted(os.listdir(f"{self.url}/{folder}"))
        return []

    def delete(self, key: str) -> None:
        path = f"{self.url}/{key}"
        with self._doing("delete", key), contextlib.suppress(FileNotFoundError):
            shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)


def _write_file(path: str, data: Any) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)


def _fsync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class RemoteStorage(Storage):
    remote = True

    def __init__(self, location: str, options: urls.Options) -> None:
        self.url = urls.canonical(location)
        options = dict(options or {})
        if self.url.startswith("s3://"):
            from fsspec.config import conf

            # botocore's pool of 10 connections would turn one batch of reads into many.
            given = options.get("config_kwargs") or conf.get("s3", {}).get("config_kwargs", {})
            options["config_kwargs"] = {"max_pool_connections": _CONNECTIONS, **given}
        self._fs, self._root = urls.filesystem(location, options)

    def _path(self, key: str) -> str:
        return f"{self._root.rstrip('/')}/{key.lstrip('/')}".rstrip("/")

    def read_many(self, spans: Sequence[Span]) -> list[bytes | None]:
        if len(spans) < 2 or not self._fs.async_impl:
            return [self._read_one(span) for span in spans]
        replies = self._fs.cat_ranges(
            [self._path(span.key) for span in spans],
            [None if span.stop is None else span.start for span in spans],
            [span.stop for span in spans],
            batch_size=_CONNECTIONS,
            on_error="return",
        )
        found: list[bytes | None] = []
        for span, reply in zip(spans, replies, strict=True):
            if isinstance(reply, FileNotFoundError):
                found.append(None)
            else:
                found.append(self._read_one(span) if isinstance(reply, BaseException) else reply)
        return found

    def _read_one(self, span: Span) -> bytes | None:
        limits = {} if span.stop is None else {"start": span.start, "end": span.stop}
        with self._doing("read", span.key), contextlib.suppress(FileNotFoundError):
            return bytes(urls.retrying(lambda: self._fs.cat_file(self._path(span.key), **limits)))
        return None

    def write(self, key: str, data: Any) -> None:
        with self._doing("write", key):
            urls.retrying(lambda: self._fs.pipe_file(self._path(key), bytes(data)))

    def sync(self, folder: str) -> None:
        """An object is durable once its PUT is answered."""

    def create(self, key: str, data: bytes) -> None:
        with self._doing("write", key):
            urls.retrying(lambda: self._fs.pipe_file(self._path(key), data, mode="create"))

    def replace(self, key: str, data: bytes) -> None:
        self.write(key, data)

    def check_writable(self) -> None:
        # Other fsspec back ends test and then write, which two writers can interleave. And some
        # S3 servers ignore the condition, so try it.
        if self.url.partition("://")[0] in ("s3", "gs", "memory"):
            probe = TEMPORARY + new_name()
            self.write(probe, b"probe")
            try:
                self.create(probe, b"probe")
            except FileExistsError:
                return
            finally:
                self.delete(probe)
        raise StoreError(
            f"{self.url} cannot create an object only if it is absent, so two writers could lose "
            "each other's commits. Write to a disk, S3 or GCS, and copy the store afterwards."
        )

    def names(self, folder: str) -> list[str]:
        path = self._path(folder)
        with self._doing("list", folder), contextlib.suppress(FileNotFoundError):
            entries = urls.retrying(lambda: self._fs.ls(path, detail=False))
            return sorted(e.rstrip("/").rpartition("/")[2] for e in entries if e != path + "/")
        return []

    def delete(self, key: str) -> None:
        with self._doing("delete", key), contextlib.suppress(FileNotFoundError):
            urls.retrying(lambda: self._fs.rm(self._path(key), recursive=True))


def open_storage(location: str, options: urls.Options = None) -> Storage:
    path = urls.local_path(location)
    return DiskStorage(path) if path is not None else RemoteStorage(location, options)
