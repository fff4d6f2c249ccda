"""What the routes share: the archive, its limits and the lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from fastapi import Request, Response

from streampca.runtime import budget
from streampca.runtime.compute import Compute
from streampca.service.lanes import Lane, Surveys
from streampca.service.limits import MAX_SLOW, Limits, RefusedError
from streampca.service.replies import as_json
from streampca.service.turns import Turns
from streampca.service.writer import Writer
from streampca.store.snapshot import Snapshot

if TYPE_CHECKING:
    from streampca.archive import Archive

T = TypeVar("T")
Record = dict[str, Any]
_LEAST_CACHE_BYTES = 64 * budget.MB
# What a thread that answers queries holds without asking: a small picture, and a search's blocks.
_QUERY_THREAD_BYTES = 2 * budget.SMALL_PICTURE_BYTES
_QUERY_SHARE = 0.25  # Of the budget, for those threads.


class Service:
    def __init__(self, archive: Archive, limits: Limits, *, writable: bool) -> None:
        archive.snapshot()  # A missing store is refused now.
        self.archive, self.limits, self._newest = archive, limits, 0
        # For everyday queries. They take no turn, as their threads' memory is set aside here.
        self.compute = replace(archive.compute, reserve=lambda _: None)
        allowed, room_bytes = self.compute.local.allow(
            "Serving", lambda threads: threads * _QUERY_THREAD_BYTES, share=_QUERY_SHARE
        )
        spare_bytes = room_bytes - allowed.workers * _QUERY_THREAD_BYTES
        self._turns = Turns(spare_bytes, archive.store.cache.make_way)
        self.queries = Lane("queries", allowed.workers, limits.n_requests)
        # Browsing decodes nothing, and on an object store it mostly waits.
        n_browsing = archive.store.storage.n_readers
        self.browsing = Lane("requests", n_browsing, limits.n_requests)
        self.slow = Lane("slow queries", 1, MAX_SLOW)
        self.posts = Lane("posts", 1, limits.n_requests)
        self.surveys = Surveys()
        self.writer = Writer(archive, limits.n_pixels, self._turns) if writable else None

    @contextmanager
    def turn(self) -> Iterator[Compute]:
        """For work that may need much memory. It waits, as it is sized, until that much is free."""
        with self._turns.turn() as reserve:
            yield replace(self.compute, reserve=reserve)

    def read(self, work: Callable[[Snapshot], T], *, uses_codes: bool = True) -> T:
        """`work` on one commit that holds images."""

        def checked(snapshot: Snapshot) -> T:
            if not snapshot.commit.n_images:
                raise RefusedError(409, str(snapshot.empty()))
            if snapshot.commit.version > self._newest:
                self._newest = snapshot.commit.version
                _trim_cache(snapshot)
            return work(snapshot)

        return self.archive._read(checked, uses_codes=uses_codes)

    def record(self, work: Callable[[Snapshot], Record], *, uses_codes: bool = True) -> Record:
        """What `work` gives, with the version of the commit that it came from."""
        return self.read(lambda s: work(s) | {"version": s.commit.version}, uses_codes=uses_codes)

    async def answer(
        self, lane: Lane, work: Callable[[Snapshot], Record], *, uses_codes: bool = True
    ) -> Response:
        return await lane.run(lambda: as_json(self.record(work, uses_codes=uses_codes)))

    async def show(self, lane: Lane, work: Callable[[Snapshot], Response]) -> Response:
        """For a picture, which is made from pixels or from the model."""
        return await lane.run(partial(self.read, work, uses_codes=False))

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
    cache.trim(max(_LEAST_CACHE_BYTES, 2 * (all_bytes - pixel_bytes)))


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
