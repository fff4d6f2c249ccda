"""Bytes under keys, on a disk or an object store. Everything above this is the same on both."""

import contextlib
import errno
import os
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from streampca import urls
from streampca.errors import ConflictError, StoreError

TEMPORARY = ".tmp-"
_NO_HARD_LINKS = {errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL}
_CONNECTIONS = 512
_THREADS = 32
_NAME = re.compile(rf"(?:{re.escape(TEMPORARY)})?([0-9a-f]{{11}})-[0-9a-f]+")
_memory_lock = threading.Lock()


def new_name(tag: str | None = None) -> str:
    """A name that no other writer picks, which starts with the time; see `created_ms`."""
    return f"{time.time_ns() // 10**6:011x}-{tag or os.urandom(8).hex()}"


def created_ms(path: str) -> float:
    """When the object of a `new_name` was begun, in milliseconds since 1970.

    Any other name gives infinity, so that nothing of the user's is ever old enough to clear away.
    """
    found = _NAME.fullmatch(path.rpartition("/")[2])
    return int(found[1], 16) if found else float("inf")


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
        """Read in one round trip where the back end allows.

        A missing object gives None, and a short one the bytes that it has.
        """

    @abstractmethod
    def write_many(self, objects: Mapping[str, Any]) -> None:
        """Write objects that nothing refers to yet. They are durable after `sync`."""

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
    def delete(self, *keys: str) -> None:
        """Delete those of the objects or folders that are there."""

    @abstractmethod
    def check_writable(self) -> None:
        """Refuse a back end on which `create` is not exclusive."""

    def read(self, key: str) -> bytes | None:
        return self.read_many([Span(key)])[0]

    def write(self, key: str, data: Any) -> None:
        self.write_many({key: data})

    @contextlib.contextmanager
    def _doing(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except FileExistsError:
            raise
        except Exception as error:  # Each fsspec back end has its own exception classes.
            cause = urls.redact(getattr(error, "strerror", None) or str(error) or repr(error))
            # A folder that vanishes under a writer was cleared by `compact`, so the work is redone.
            vanished = isinstance(error, FileNotFoundError) and not self.remote
            place = f"{self.url}/{key}".rstrip("/")
            kind = ConflictError if vanished else StoreError
            raise kind(f"Cannot {action} {place}: {cause.rstrip('.')}.") from error


class DiskStorage(Storage):
    remote = False

    def __init__(self, root: str) -> None:
        self.url = root

    def read_many(self, spans: Sequence[Span]) -> list[bytes | None]:
        found: list[bytes | None] = []
        for key, start, stop in spans:
            try:
                with open(f"{self.url}/{key}", "rb", buffering=0) as file:
                    file.seek(start)
                    found.append(file.read(-1 if stop is None else stop - start))
            except (FileNotFoundError, NotADirectoryError):
                found.append(None)
            except OSError:
                with self._doing("read", key):
                    raise
        return found

    def write_many(self, objects: Mapping[str, Any]) -> None:
        for key, data in objects.items():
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
            _fsync(os.path.dirname(os.path.dirname(path)))  # The folder itself may be new.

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

    def delete(self, *keys: str) -> None:
        for key in keys:
            with self._doing("delete", key):
                _delete_path(f"{self.url}/{key}")


def _delete_path(path: str) -> None:
    """Unlike `shutil.rmtree`, this goes on beside another deleter, or a writer that is too late."""
    try:
        if os.path.isdir(path) and not os.path.islink(path):
            for name in os.listdir(path):
                _delete_path(f"{path}/{name}")
            os.rmdir(path)
        else:
            os.unlink(path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
            raise


def _write_file(path: str, data: Any) -> None:
    with contextlib.suppress(FileExistsError):  # A file in the way is `open`'s to report.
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
            # Otherwise s3fs asks for each object's size before it reads the object.
            options["max_concurrency"] = 1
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
        path = self._path(span.key)
        with self._doing("read", span.key):
            try:
                return bytes(urls.retrying(lambda: self._fs.cat_file(path, **limits)))
            except FileNotFoundError:
                return None
            except OSError as error:
                if _s3_code(error) != "InvalidRange":
                    raise
                return b""

    def write_many(self, objects: Mapping[str, Any]) -> None:
        def write(key: str) -> None:
            with self._doing("write", key):
                urls.retrying(lambda: self._fs.pipe_file(self._path(key), bytes(objects[key])))

        _together(write, list(objects))

    def sync(self, folder: str) -> None:
        """An object is durable once its PUT is answered."""

    def create(self, key: str, data: bytes) -> None:
        def put() -> None:
            try:
                self._fs.pipe_file(self._path(key), data, mode="create")
            except OSError as error:
                # s3fs knows only Amazon's own wording of the refusal.
                if _s3_code(error) == "PreconditionFailed":
                    raise FileExistsError(key) from None
                if _s3_code(error) != "ConditionalRequestConflict":
                    raise
                raise OSError(errno.EBUSY, "another write of it is under way") from None

        # fsspec's memory file system tests and then writes.
        in_memory = self.url.startswith("memory:")
        with self._doing("write", key), _memory_lock if in_memory else contextlib.nullcontext():
            urls.retrying(put)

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

    def delete(self, *keys: str) -> None:
        # Not fsspec's `rm`: it takes a "[" or "*" in the store's name for a pattern.
        def find(key: str) -> list[str]:
            with self._doing("delete", key):
                return list(urls.retrying(lambda: self._fs.find(self._path(key))))

        def delete(path: str) -> None:
            key = path.removeprefix(self._path("") + "/")
            with self._doing("delete", key), contextlib.suppress(FileNotFoundError):
                urls.retrying(lambda: self._fs.rm_file(path))

        _together(delete, [path for paths in _together(find, keys) for path in paths])


def _s3_code(error: OSError) -> str | None:
    code: str | None = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
    return code


def _together(call: Callable[[str], Any], items: Sequence[str]) -> Iterable[Any]:
    if len(items) < 2:
        return [call(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(call, items))


def open_storage(location: str, options: urls.Options = None) -> Storage:
    path = urls.local_path(location)
    return DiskStorage(path) if path is not None else RemoteStorage(location, options)
