"""Where work runs: threads, processes or a Dask cluster."""

import bisect
import functools
import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from streampca.runtime import budget, reduction
from streampca.runtime.machine import n_cores
from streampca.runtime.progress import Progress, silent
from streampca.runtime.reduction import Job

T = TypeVar("T")


class Allowance(NamedTuple):
    compute: "Compute"  # With no more workers than fit.
    room_bytes: int  # All that the job may use, beyond the interpreter's own.


def _ignore(n_bytes: int) -> None:
    pass


@dataclass(frozen=True)
class Compute:
    """The resources of one command. On a cluster the budget is the client's."""

    memory_bytes: int | None = None  # None leaves it to `budget.default_bytes`.
    workers: int = field(default_factory=n_cores)
    client: Any = None
    progress: Progress = silent
    # Told how many bytes a job is about to use, so that a cache can shrink or other jobs can wait.
    reserve: Callable[[int], None] = _ignore

    @property
    def local_threads(self) -> int:
        """For work in this process that keeps each thread busy. More would only spin and wait."""
        return min(self.workers, n_cores()) if self.client is None else n_cores()

    @property
    def local(self) -> "Compute":
        """For a job whose tasks run in this process even where there is a cluster."""
        return self if self.client is None else replace(self, client=None, workers=n_cores())

    @property
    def room_bytes(self) -> int:
        """The budget beyond the interpreter's own, for a job that does not have to raise it."""
        return max((self.memory_bytes or budget.default_bytes()) - budget.BASE_BYTES, 0)

    def allow(self, job: str, need: Callable[[int], int], *, share: float = 1.0) -> Allowance:
        """Fit a job to the budget, giving up workers before refusing it. Every job is sized here.

        `need` gives the job's bytes in this process with so many tasks running here at once, which
        on a cluster is none. Workers after the first have to fit in a `share` of the room.
        The bytes are then reserved, which in a service may mean waiting for them.
        """
        is_local = self.client is None
        least_bytes = need(int(is_local)) + budget.BASE_BYTES
        cap_bytes = self.memory_bytes
        if cap_bytes is None:
            cap_bytes = budget.default_bytes(least_bytes)
        if least_bytes > cap_bytes:
            raise budget.refuse(job, least_bytes, cap_bytes)
        room_bytes, workers = cap_bytes - budget.BASE_BYTES, self.workers
        if is_local:
            workers = 1 + bisect.bisect(range(2, workers + 1), room_bytes * share, key=need)
        self.reserve(need(workers if is_local else 0))
        return Allowance(replace(self, workers=workers), room_bytes)

    def allow_picture(self, n_bytes: int, other_bytes: int = 0) -> None:
        """Refuse to decode a picture that needs `n_bytes`, unless it fits beside `other_bytes`."""
        if n_bytes > budget.SMALL_PICTURE_BYTES:
            self.allow("Decoding it", lambda _: n_bytes + other_bytes)

    def call(self, function: Callable[[], T]) -> T:
        """Run one task that touches pixels: on the cluster if there is one."""
        if self.client is None:
            return function()
        results: list[T] = list(self.map(operator.call, [function]))
        return results[0]

    def map(
        self, function: Callable[[Any], T], items: Iterable[Any], *, processes: bool = False
    ) -> Iterator[T]:
        """`function` of each item, in order, with few items taken ahead. Never imports Dask.

        `processes` is for work that holds the GIL. loky starts them without re-running the
        caller's script.
        """
        if self.workers == 1 and self.client is None:
            yield from map(function, items)
            return
        with ExitStack() as stack:
            submit: Callable[..., Any]
            if self.client is not None:
                from streampca.runtime.cluster import failures

                stack.enter_context(failures())
                submit = functools.partial(self.client.submit, pure=False)
            elif processes:
                from streampca.runtime.processes import process_pool

                submit = stack.enter_context(process_pool(self.workers)).submit
            else:
                from concurrent.futures import ThreadPoolExecutor

                stack.enter_context(blas_threads(1))
                submit = stack.enter_context(ThreadPoolExecutor(self.workers)).submit
            yield from reduction.in_order(submit, function, items, 2 * self.workers)

    def reduce(
        self,
        title: str,
        chunk: Callable[[Any, Any], T],
        jobs: Sequence[Job],
        combine: Callable[[T, T], T],
        shared: Callable[[], Any],
    ) -> T:
        """Combine `chunk(shared(), job.argument)` over a fixed binary tree.

        The result depends on neither timing nor the scheduler. `shared` is a task of its own, so
        a worker that dies takes nothing irreplaceable with it. A task may then run twice, so
        on a cluster `combine` must not overwrite its arguments.
        """
        with self.progress(title, sum(job.n_images for job in jobs)) as advance:
            result: T
            if self.client is not None:
                from streampca.runtime.cluster import run_graph

                graph = reduction.graph_of(chunk, jobs, combine, shared)
                result = run_graph(self.client, graph.tasks, graph.root, graph.counts, advance)
                return result
            threads = min(self.workers, len(jobs))
            with blas_threads(max(1, self.local_threads // threads)):
                return reduction.on_threads(chunk, jobs, combine, shared, advance, threads)


_blas_lock = threading.Lock()
_blas_users: list[Any] = []


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Limit BLAS's threads. The setting is the process's, so the last user restores it."""
    with _blas_lock:
        _blas_users.append(_blas().limit(limits=count, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users.pop().restore_original_limits()
