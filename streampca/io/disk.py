"""Storage in a folder on a disk."""

import contextlib
import errno
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from streampca.io.storage import TEMPORARY, Span, Storage, new_name

_NO_HARD_LINKS = {errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL}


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
