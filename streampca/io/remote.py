"""Storage under a prefix of an object store, through fsspec, and the choice of it or a disk."""

import contextlib
import errno
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from http import HTTPStatus
from typing import Any

from streampca.errors import StoreError
from streampca.io import failures, filesystems, urls
from streampca.io.disk import DiskStorage
from streampca.io.storage import TEMPORARY, Span, Storage, new_name

_CONNECTIONS = 512
_THREADS = 32
_memory_lock = threading.Lock()


def open_storage(location: str, options: urls.Options = None) -> Storage:
    path = urls.local_path(location)
    return DiskStorage(path) if path is not None else RemoteStorage(location, options)


class RemoteStorage(Storage):
    remote = True
    batch_bytes, gather_bytes, send_bytes, n_readers = 16 << 20, 64 * 10**6, 6 << 20, 16

    def __init__(self, location: str, options: urls.Options) -> None:
        self.url = urls.canonical(location)
        if self.url.startswith("s3://"):
            from fsspec.config import conf

            own = filesystems.options_for(location, options)
            # botocore's pool of 10 connections would turn one batch of reads into many.
            given = own.get("config_kwargs") or conf.get("s3", {}).get("config_kwargs", {})
            own["config_kwargs"] = {"max_pool_connections": _CONNECTIONS, **given}
            options = {"s3": own}
        self._fs, self._root = filesystems.filesystem(location, options)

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
            if not isinstance(reply, BaseException):
                found.append(reply)
            elif failures.is_transient(reply):
                found.append(self._read_one(span))
            else:
                with self._doing("read", span.key):
                    found.append(_nothing_read(reply))
        return found

    def _read_one(self, span: Span) -> bytes | None:
        limits = {} if span.stop is None else {"start": span.start, "end": span.stop}
        path = self._path(span.key)
        with self._doing("read", span.key):
            try:
                return bytes(failures.retrying(lambda: self._fs.cat_file(path, **limits)))
            except Exception as error:
                return _nothing_read(error)

    def write_many(self, objects: Mapping[str, Any]) -> None:
        def write(key: str) -> None:
            with self._doing("write", key):
                failures.retrying(lambda: self._fs.pipe_file(self._path(key), bytes(objects[key])))

        _together(write, list(objects))

    def sync(self, folder: str) -> None:
        """An object is durable once its PUT is answered."""

    def create(self, key: str, data: bytes) -> None:
        def put() -> None:
            try:
                self._fs.pipe_file(self._path(key), data, mode="create")
            except OSError as error:
                # s3fs knows only Amazon's own wording of the refusal.
                if failures.s3_code(error) == "PreconditionFailed":
                    raise FileExistsError(key) from None
                if failures.s3_code(error) != "ConditionalRequestConflict":
                    raise
                raise OSError(errno.EBUSY, "another write of it is under way") from None

        # fsspec's memory file system tests and then writes.
        in_memory = self.url.startswith("memory:")
        with self._doing("write", key), _memory_lock if in_memory else contextlib.nullcontext():
            failures.retrying(put)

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
            entries = failures.retrying(lambda: self._fs.ls(path, detail=False))
            return sorted({_below(path, entry).partition("/")[0] for entry in entries} - {""})
        return []

    def delete(self, *keys: str) -> None:
        # Not fsspec's `rm`: it takes a "[" or "*" in the store's name for a pattern.
        def find(key: str) -> list[str]:
            path = self._path(key)
            with self._doing("delete", key):
                found = failures.retrying(lambda: self._fs.find(path))
            return [entry for entry in found if entry in (path, path + "/") or _below(path, entry)]

        def delete(path: str) -> None:
            key = path.removeprefix(self._path("") + "/")
            with self._doing("delete", key), contextlib.suppress(FileNotFoundError):
                failures.retrying(lambda: self._fs.rm_file(path))

        _together(delete, [path for paths in _together(find, keys) for path in paths])


def _below(folder: str, entry: str) -> str:
    """A listed entry's path inside `folder`, or "" if it is not inside.

    Object stores list by prefix, and a back end may pass on `lower` when asked for `low`.
    """
    prefix = f"{folder}/".lstrip("/")  # Some back ends start their paths with a slash.
    entry = entry.lstrip("/")
    return entry.removeprefix(prefix) if entry.startswith(prefix) else ""


def _nothing_read(error: BaseException) -> bytes | None:
    """None for a missing object, and no bytes for a range past its end. The rest is raised."""
    if isinstance(error, FileNotFoundError):
        return None
    if failures.http_status(error) == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        return b""
    raise error


def _together(call: Callable[[str], Any], items: Sequence[str]) -> Iterable[Any]:
    if len(items) < 2:
        return [call(item) for item in items]
    with futures.ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(call, items))
