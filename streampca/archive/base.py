"""An archive's store, its resources, and the version that it reads."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Self, TypeVar

from streampca.archive.connection import Connection
from streampca.errors import InputError, StoreError, checked_count
from streampca.io import urls
from streampca.networks import NetworkChoice
from streampca.runtime import budget
from streampca.runtime.compute import Compute
from streampca.runtime.machine import n_cores
from streampca.runtime.progress import Progress, bar, silent
from streampca.store import Snapshot, Store, links
from streampca.store.restarts import restarting

T = TypeVar("T")


class Base:
    def __init__(
        self,
        location: urls.Location,
        *,
        version: int | None = None,
        memory: str | int | None = None,
        workers: int | None = None,
        scheduler: Any = None,
        storage_options: urls.Options = None,
        progress: bool | Progress = False,
        embed: Any = None,
        device: str | None = None,
    ) -> None:
        """Touches nothing: a missing store is made by the first ingest. See `streampca.open`."""
        if not str(location):
            raise InputError("The store's path is empty. Give a path such as photos.zarr.")
        self.store = Store(location, storage_options)
        self._version = None if version is None else checked_count("The version", version, 0)
        self._connection = Connection(scheduler)
        self._local = Compute(
            None if memory is None else budget.parse_bytes(memory),
            n_cores() if workers is None else checked_count("--workers", workers),
            progress if callable(progress) else bar if progress else silent,
            self._make_way,
        )
        self._network = NetworkChoice(embed, device)
        self._snapshot: Snapshot | None = None
        self._is_pinned = False  # To `_snapshot`, inside `read`.

    def __repr__(self) -> str:
        return f"<Archive {self.store.name}>"

    def __len__(self) -> int:
        return self.snapshot().n_images

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop cached data, and any connection that `scheduler` opened."""
        self.store.cache.clear()
        self._connection.close()

    @property
    def compute(self) -> Compute:
        """The resources for heavy work. A cluster's workers are checked at its first use."""
        return self._connection.compute(self._local, self.store)

    def snapshot(self) -> Snapshot:
        """The commit that a query would use now."""
        store, snapshot = self.store, self._snapshot
        if snapshot and self._is_pinned:
            return snapshot
        commit = store.head() if self._version is None else store.at(self._version)
        if snapshot is None or snapshot.commit.id != commit.id:
            snapshot = self._snapshot = Snapshot(store, commit)
        return snapshot

    def read(self, work: Callable[[Self], T]) -> T:
        """Call `work` with a read-only handle whose answers all come from the present commit.

        If that commit is cleared away meanwhile, `work` starts again on a newer one.
        """

        def pinned(snapshot: Snapshot) -> T:
            return work(self._handle(_snapshot=snapshot, _is_pinned=True))

        return self._read(pinned, uses_codes=False)

    def reserving(self, reserve: Callable[[int], None]) -> Self:
        """A handle whose jobs first call `reserve` with the bytes that they need. It may wait.

        The cache then no longer makes way for them by itself: that is left to `reserve`.
        """
        return self._handle(_local=replace(self._local, reserve=reserve))

    def writer(self) -> Self:
        """A handle with its own cache, so that its writes leave this one's queries warm.

        A store that cannot be written is refused now.
        """
        own = self._handle(store=Store(self.store.location, self.store.options), _snapshot=None)
        own._for_writing()
        return own.reserving(own._make_way)

    def _handle(self, **changes: Any) -> Self:
        """A copy that shares all the rest, such as the cache and the connection."""
        handle = object.__new__(type(self))
        vars(handle).update(vars(self), **changes)
        return handle

    def _size_cache(self, share: float) -> None:
        self.store.cache.resize(int(self._local.room_bytes * share))

    def _make_way(self, job_bytes: int) -> None:
        self.store.cache.make_way(self._local.room_bytes - job_bytes)

    def _for_writing(self) -> Store:
        if self._is_pinned:
            raise StoreError("The handle that `read` gives is read-only. Write to the archive.")
        if self._version is not None:
            raise StoreError(
                f"Version {self._version} of {self.store.name} is read-only. Open the store "
                "without a version, or roll it back."
            )
        self.store.check_writable()
        self._size_cache(1 / 16)
        return self.store

    def _read(self, work: Callable[[Snapshot], T], *, uses_codes: bool = True) -> T:
        """`work` on one commit; on a newer one if that one is cleared away meanwhile."""
        (result,) = self._stream(lambda snapshot: [work(snapshot)], uses_codes=uses_codes)
        return result

    def _stream(
        self, work: Callable[[Snapshot], Iterable[T]], *, uses_codes: bool = True
    ) -> Iterator[T]:
        """Every question comes through here, so this is where linked arrays are checked.

        Pixels are checked as they are read, but codes would go on standing for pixels that have
        changed. Work that uses no codes may say so, and then goes on while such an array is away.
        """
        if not self._is_pinned:  # Otherwise `read` has just done so.
            self._size_cache(budget.CACHE_SHARE)

        def checked(snapshot: Snapshot, n_given: int) -> Iterable[T]:
            if uses_codes and any(segment.images is None for segment in snapshot.segments):
                self.compute.call(partial(links.check, snapshot))
            return islice(work(snapshot), n_given, None)

        def newer(failed: Snapshot) -> Snapshot | None:
            return now if (now := self.snapshot()).commit.id != failed.commit.id else None

        yield from restarting(checked, self.snapshot(), newer)
