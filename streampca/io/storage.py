"""Bytes under keys, on a disk or an object store. Everything above this is the same on both."""

import contextlib
import errno
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from streampca.errors import ConflictError, StoreError
from streampca.io import failures

TEMPORARY = ".tmp-"
_NAME = re.compile(rf"(?:{re.escape(TEMPORARY)})?([0-9a-f]{{11}})-[0-9a-f]+")


class DiskFullError(StoreError):
    """The disk, or the user's share of it, has no room."""


def now_ms() -> int:
    return time.time_ns() // 10**6


def new_name(tag: str | None = None, earliest_ms: int = 0) -> str:
    """A name that no other writer picks, which starts with the time; see `created_ms`."""
    return f"{max(now_ms(), earliest_ms):011x}-{tag or os.urandom(8).hex()}"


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
    # How much is worth moving at once: a round trip is dear, and a disk's reads should stay in the
    # processor's cache.
    batch_bytes: int  # Of whole chunks, when streaming.
    gather_bytes: int  # Of scattered rows.
    send_bytes: int  # Of chunks to write.
    n_readers: int  # Threads that it pays to have waiting on small reads.
    earliest_ms = 0  # No name from `new_name` is older, whatever this machine's clock says.
    mark = ""  # Hex digits that end each such name, so that one job's work can be told apart.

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
        """Make a folder of written objects durable, at the latest by the next `create`."""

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

    def new_name(self, tag: str | None = None) -> str:
        return new_name(tag or os.urandom(8).hex() + self.mark, self.earliest_ms)

    def read(self, key: str) -> bytes | None:
        return self.read_many([Span(key)])[0]

    def write(self, key: str, data: Any) -> None:
        self.write_many({key: data})

    def write_uncached(self, objects: Mapping[str, Any]) -> None:
        """As `write_many`, for bytes that need not stay in the operating system's file cache."""
        self.write_many(objects)

    @contextlib.contextmanager
    def _doing(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except FileExistsError:
            raise
        except Exception as error:  # Each fsspec back end has its own exception classes.
            place = f"{self.url}/{key}".rstrip("/")
            message = f"Cannot {action} {place}: {failures.describe(error)}."
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise DiskFullError(f"{message} Make room there, and try again.") from error
            # A folder that vanishes under a writer was cleared by `compact`, so the work is redone.
            vanished = isinstance(error, FileNotFoundError) and not self.remote
            raise (ConflictError if vanished else StoreError)(message) from error
