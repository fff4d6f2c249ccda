"""What the routes share: the archive, its limits and the lanes."""

from collections.abc import Callable, Hashable
from functools import partial, wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal, TypeVar

from fastapi import Depends, Request, Response

from streampca.archive import Archive
from streampca.runtime import budget
from streampca.service.lanes import Lane, Surveys
from streampca.service.limits import MAX_SLOW, Limits, RefusedError
from streampca.service.replies import as_json
from streampca.service.turns import Turns
from streampca.service.writer import Writer
from streampca.store import Snapshot

T = TypeVar("T")
Reply = dict[str, Any]
Work = Callable[[Archive], Reply | Response]
Route = Callable[..., Any]
_LEAST_CACHE_BYTES = 64 * budget.MB
# What a thread that answers queries holds without asking: a small picture, and a search's blocks.
_QUERY_THREAD_BYTES = 2 * budget.SMALL_PICTURE_BYTES
_QUERY_SHARE = 0.25  # Of the budget, for those threads.


class Service:
    def __init__(self, archive: Archive, limits: Limits, *, writable: bool) -> None:
        # A missing store is refused now, and a network's memory comes before the threads'.
        archive.reserve_network()
        self.limits, self._newest = limits, 0
        # For everyday queries. They take no turn, as their threads' memory is set aside here.
        self.archive = archive.reserving(lambda _: None)
        allowed, room_bytes = self.archive.compute.local.allow(
            "Serving", lambda threads: threads * _QUERY_THREAD_BYTES, share=_QUERY_SHARE
        )
        spare_bytes = room_bytes - allowed.workers * _QUERY_THREAD_BYTES
        self.turns = Turns(spare_bytes, archive.store.cache.make_way)
        self.queries = Lane("queries", allowed.workers, limits.n_requests)
        # Browsing decodes nothing, and on an object store it mostly waits.
        n_browsing = archive.store.storage.n_readers
        self.browsing = Lane("requests", n_browsing, limits.n_requests)
        self.slow = Lane("slow queries", 1, MAX_SLOW)
        self.posts = Lane("posts", 1, limits.n_requests)
        self.surveys = Surveys()
        self.writer = Writer(archive, limits.n_pixels, self.turns) if writable else None

    def _read(self, work: Callable[[Archive], T], *, may_be_empty: bool = False) -> tuple[T, int]:
        """`work` on one commit that holds images, and that commit's version."""

        def pinned(archive: Archive) -> tuple[T, int]:
            snapshot = archive.snapshot()
            if not (snapshot.commit.n_images or may_be_empty):
                raise RefusedError(409, str(snapshot.empty()))
            if (version := snapshot.commit.version) > self._newest:
                self._newest = version
                _trim_cache(snapshot)
            return work(archive), version

        return self.archive.read(pinned)

    async def answer(self, lane: Lane, work: Work, *, may_be_empty: bool = False) -> Response:
        """JSON gains the version that it came from."""

        def reply() -> Response:
            found, version = self._read(work, may_be_empty=may_be_empty)
            return found if isinstance(found, Response) else as_json(found | {"version": version})

        return await lane.run(reply)

    async def survey(
        self, key: Hashable, work: Callable[[Archive], T], *, again: bool = False
    ) -> tuple[T, int]:
        """For work over the whole archive, which takes a turn at the memory and may answer 202.

        The result is kept until the store changes, unless it is asked for `again`.
        """

        def in_turn(pinned: Archive) -> T:
            with self.turns.waiting(pinned) as archive:
                return work(archive)

        state = (await self.browsing.run(self.archive.snapshot)).commit.id
        if found := await self.surveys.poll(key, state, partial(self._read, in_turn), again=again):
            return found
        raise RefusedError(202, "Still working. Ask again.")

    def kept(self, key: Hashable, version: int | None) -> tuple[Any, int] | None:
        """What `survey` last gave, if it came from that version."""
        found: tuple[Any, int] | None = self.surveys.result(key)
        return found if found and found[1] == version else None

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


async def _service_of(request: Request) -> Any:
    return request.app.state.service


ThisService = Annotated[Service, Depends(_service_of)]


def in_lane(lane: Literal["browsing", "queries", "slow"]) -> Callable[[Route], Route]:
    """Run a route on a thread of that lane. Its first argument is the archive, at one commit."""

    def decorate(route: Route) -> Route:
        @wraps(route)
        async def endpoint(_service: Service, **options: Any) -> Response:
            return await _service.answer(getattr(_service, lane), partial(route, **options))

        # FastAPI fills in the parameters that it finds here, so the archive must not be one.
        _, *own = signature(route).parameters.values()
        service = Parameter("_service", Parameter.POSITIONAL_OR_KEYWORD, annotation=ThisService)
        vars(endpoint)["__signature__"] = Signature([service, *own])
        return endpoint

    return decorate
