"""An archive's store, its resources, and the version that it reads."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Self, TypeVar

from streampca.errors import ConflictError, DamagedError, InputError, StoreError, checked_count
from streampca.io import urls
from streampca.runtime import budget
from streampca.runtime.compute import Compute
from streampca.runtime.machine import n_cores
from streampca.runtime.progress import Progress, bar, silent
from streampca.store import links
from streampca.store.log import Store
from streampca.store.snapshot import Snapshot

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
    ) -> None:
        """Touches nothing: a missing store is made by the first ingest. See `streampca.open`."""
        if not str(location):
            raise InputError("The store's path is empty. Give a path such as photos.zarr.")
        self.store = Store(location, storage_options)
        self._version = None if version is None else checked_count("The version", version, 0)
        self._scheduler = scheduler
        self._local = Compute(
            None if memory is None else budget.parse_bytes(memory),
            n_cores() if workers is None else checked_count("--workers", workers),
            None,
            progress if callable(progress) else bar if progress else silent,
            self._make_way,
        )
        self._own_client: Any = None
        self._cluster: Compute | None = None
        self._snapshot: Snapshot | None = None

    def __repr__(self) -> str:
        return f"<Archive {self.store.name}>"

    def __len__(self) -> int:
        return self.snapshot().commit.n_images

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop cached data, and any connection that `scheduler` opened."""
        self.store.cache.clear()
        if self._own_client is not None:
            self._own_client.close()
            self._own_client = None

    @property
    def compute(self) -> Compute:
        """The resources for heavy work. A cluster's workers are checked at its first use."""
        if self._scheduler is None and "distributed" not in sys.modules:
            return self._local
        from streampca.runtime import cluster

        client = self._scheduler or cluster.active_client()
        if isinstance(client, str):
            client = self._own_client = self._own_client or cluster.connect(client)
        if client is None:
            return self._local
        if self._cluster is None or self._cluster.client is not client:
            threads = cluster.check_workers(client, self.store)
            self._cluster = replace(self._local, client=client, workers=threads)
        return self._cluster

    def snapshot(self) -> Snapshot:
        """The commit that a query would use now."""
        store = self.store
        commit = store.head() if self._version is None else store.at(self._version)
        snapshot = self._snapshot
        if snapshot is None or snapshot.commit.id != commit.id:
            snapshot = self._snapshot = Snapshot(store, commit)
        return snapshot

    def _size_cache(self, share: float) -> None:
        self.store.cache.resize(int(self._local.room_bytes * share))

    def _make_way(self, job_bytes: int) -> None:
        self.store.cache.make_way(self._local.room_bytes - job_bytes)

    def _for_writing(self) -> Store:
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
        self._size_cache(budget.CACHE_SHARE)
        n_given = 0
        while True:
            snapshot = self.snapshot()
            try:
                if uses_codes and any(segment.images is None for segment in snapshot.segments):
                    self.compute.call(partial(links.check, snapshot))
                for result in islice(work(snapshot), n_given, None):
                    n_given += 1
                    yield result
                return
            except (DamagedError, ConflictError):
                if self.snapshot().commit.id == snapshot.commit.id:
                    raise
