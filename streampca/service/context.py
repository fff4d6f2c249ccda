"""What the routes share: the archive, its limits and the lanes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from fastapi import Request, Response

from streampca import budget
from streampca.service.lanes import Lane, Surveys
from streampca.service.limits import MAX_SLOW, Limits, RefusedError
from streampca.service.replies import as_json
from streampca.service.writer import Writer
from streampca.store.snapshot import Snapshot

if TYPE_CHECKING:
    from streampca.archive import Archive

T = TypeVar("T")
Record = dict[str, Any]
_BYTES_PER_PIXEL = 8  # A decoder's picture, and its copy as an array.
_REMOTE_THREADS = 16
_LEAST_CACHE_BYTES = 64 * budget.MB


class Service:
    def __init__(self, archive: Archive, limits: Limits, *, writable: bool) -> None:
        archive.snapshot()  # A missing store is refused now.
        self.archive, self.compute = archive, archive.compute
        n_threads = self.compute.workers
        if self.compute.memory_bytes:
            spare_bytes = self.compute.memory_bytes - budget.BASE_BYTES
            room_bytes = int(spare_bytes * (1 - budget.CACHE_SHARE))
            n_pixels = max(1, room_bytes // (n_threads * _BYTES_PER_PIXEL))
            limits = replace(limits, n_pixels=min(limits.n_pixels, n_pixels))
        self.limits, self._newest = limits, 0
        self.queries = Lane("queries", n_threads, limits.n_requests)
        # Browsing decodes nothing, and on an object store it mostly waits.
        n_browsing = _REMOTE_THREADS if archive.store.storage.remote else 2
        self.browsing = Lane("requests", n_browsing, limits.n_requests)
        self.slow = Lane("slow queries", 1, MAX_SLOW)
        self.posts = Lane("posts", 1, limits.n_requests)
        self.surveys = Surveys()
        self.writer = Writer(archive, limits.n_pixels) if writable else None

    def read(self, work: Callable[[Snapshot], T]) -> T:
        """`work` on one commit that holds images."""

        def checked(snapshot: Snapshot) -> T:
            if not snapshot.commit.n_images:
                raise RefusedError(409, str(snapshot.empty()))
            if snapshot.commit.version > self._newest:
                self._newest = snapshot.commit.version
                _trim_cache(snapshot)
            return work(snapshot)

        return self.archive._read(checked)

    def record(self, work: Callable[[Snapshot], Record]) -> Record:
        """What `work` gives, with the version of the commit that it came from."""
        return self.read(lambda snapshot: work(snapshot) | {"version": snapshot.commit.version})

    async def answer(self, lane: Lane, work: Callable[[Snapshot], Record]) -> Response:
        return await lane.run(lambda: as_json(self.record(work)))

    async def show(self, lane: Lane, work: Callable[[Snapshot], Response]) -> Response:
        return await lane.run(partial(self.read, work))

    def close(self) -> None:
        for lane in (self.queries, self.browsing, self.slow, self.posts):
            lane.close()
        if self.writer:
            self.writer.close()


def _trim_cache(snapshot: Snapshot) -> None:
    """Keep room for twice this commit's codes, names and model, and so drop earlier commits'.

    They would otherwise fill the whole budget while the store is being updated.
    """
    cache, commit = snapshot.store.cache, snapshot.commit
    all_bytes = sum(ref.n_bytes for ref in commit.arrays().values())
    pixel_bytes = sum(segment.images.n_bytes for segment in commit.segments if segment.images)
    capacity_bytes = cache.capacity_bytes
    cache.resize(min(capacity_bytes, max(_LEAST_CACHE_BYTES, 2 * (all_bytes - pixel_bytes))))
    cache.resize(capacity_bytes)


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
