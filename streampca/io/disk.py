"""Storage in a folder on a disk."""

import contextlib
import errno
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from streampca.io import system
from streampca.io.storage import TEMPORARY, Span, Storage, new_name


class DiskStorage(Storage):
    remote = False
    batch_bytes, gather_bytes, send_bytes, n_readers = 4 << 20, 12 * 10**6, 0, 2

    def __init__(self, root: str) -> None:
        self.url = root

    def read_many(self, spans: Sequence[Span]) -> list[bytes | None]:
        found: list[bytes | None] = []
        for key, start, stop in spans:
            try:
                with system.patiently(open, f"{self.url}/{key}", "rb", buffering=0) as file:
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

    def write_uncached(self, objects: Mapping[str, Any]) -> None:
        for key, data in objects.items():
            with self._doing("write", key), _new_file(f"{self.url}/{key}") as file:
                view = memoryview(data).cast("B")
                file.write(view[system.write_direct(file.fileno(), view) :])

    def sync(self, folder: str) -> None:
        path = f"{self.url}/{folder}"
        with self._doing("write", folder):
            for entry in list(os.scandir(path)):
                (system.sync_folder if entry.is_dir() else system.sync_file)(entry.path)
            system.sync_folder(path)
            system.sync_folder(os.path.dirname(path))

    def create(self, key: str, data: bytes) -> None:
        path = f"{self.url}/{key}"
        folder = os.path.dirname(path)
        # The first barrier covers every array that the new file names. The second covers the
        # name, before the caller deletes what it has made obsolete.
        with self._staged(key, data, barrier=True) as staged:
            system.add_name(staged, path, self.url)
            system.sync_folder(folder)
            system.sync_folder(os.path.dirname(folder))  # The folder itself may be new.
            system.sync_file(path, barrier=True)

    def check_writable(self) -> None:
        """`create` is exclusive on any disk."""

    def replace(self, key: str, data: bytes) -> None:
        with self._staged(key, data, barrier=False) as staged:
            system.patiently(os.replace, staged, f"{self.url}/{key}")

    @contextlib.contextmanager
    def _staged(self, key: str, data: bytes, *, barrier: bool) -> Iterator[str]:
        staged = os.path.join(self.url, os.path.dirname(key), TEMPORARY + new_name())
        with self._doing("write", key):
            try:
                _write_file(staged, data)
                system.sync_file(staged, barrier=barrier)
                yield staged
            finally:
                _delete_path(staged)

    def names(self, folder: str) -> list[str]:
        with self._doing("list", folder), contextlib.suppress(FileNotFoundError):
            return sorted(os.listdir(f"{self.url}/{folder}"))
        return []

    def delete(self, *keys: str) -> None:
        for key in keys:
            with self._doing("delete", key):
                _delete_path(f"{self.url}/{key}")


def _delete_path(path: str) -> None:
    """Unlike `shutil.rmtree`, this goes on beside another deleter, or a writer that is too late.

    A file that another process keeps open on Windows is left, for a later `compact`.
    """
    try:
        if os.path.isdir(path) and not os.path.islink(path):
            for name in system.patiently(os.listdir, path):
                _delete_path(f"{path}/{name}")
            system.patiently(os.rmdir, path)
        else:
            system.patiently(os.unlink, path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY) and not system.is_in_use(error):
            raise


def _new_file(path: str) -> BinaryIO:
    with contextlib.suppress(FileExistsError):  # A file in the way is `open`'s to report.
        os.makedirs(os.path.dirname(path), exist_ok=True)
    return open(path, "wb")


def _write_file(path: str, data: Any) -> None:
    with _new_file(path) as file:
        file.write(data)
