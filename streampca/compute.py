"""Where work runs: threads, processes or a Dask cluster. The only Dask graphs are here."""

import functools
import operator
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from streampca import budget
from streampca.errors import InputError
from streampca.progress import Progress, silent

T = TypeVar("T")


class Job(NamedTuple):
    """One task of a reduction, and how many images it counts for in the progress bar."""

    argument: Any
    n_images: int


def n_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@dataclass(frozen=True)
class Compute:
    """The resources of one command. On a cluster the budget holds for each task."""

    memory_bytes: int | None = None  # None: 1 GB, or more where the job cannot run in that.
    workers: int = field(default_factory=n_cores)
    client: Any = None
    progress: Progress = silent

    def __post_init__(self) -> None:
        if self.workers < 1:
            raise InputError(f"--workers must be at least 1, not {self.workers}.")

    @property
    def local_threads(self) -> int:
        return self.workers if self.client is None else n_cores()

    def budget_for(self, job: str, least_bytes: int) -> int:
        """The bytes that a job may use beyond the interpreter's own, given the least it needs."""
        needed = least_bytes + budget.BASE_BYTES
        allowed = self.memory_bytes
        if allowed is None:
            allowed = budget.DEFAULT_BYTES
            if needed > allowed:
                import psutil

                allowed = min(needed * 3 // 2, psutil.virtual_memory().available * 3 // 4)
        if needed > allowed:
            raise budget.refuse(job, needed, allowed)
        return allowed - budget.BASE_BYTES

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
                from streampca.cluster import failures

                stack.enter_context(failures())
                submit = functools.partial(self.client.submit, pure=False)
            elif processes:
                from streampca.processes import process_pool

                submit = stack.enter_context(process_pool(self.workers)).submit
            else:
                from concurrent.futures import ThreadPoolExecutor

                stack.enter_context(blas_threads(1))
                submit = stack.enter_context(ThreadPoolExecutor(self.workers)).submit
            running: deque[Any] = deque()
            try:
                for item in items:
                    running.append(submit(function, item))
                    while running and (len(running) > 2 * self.workers or running[0].done()):
                        yield running.popleft().result()
                while running:
                    yield running.popleft().result()
            finally:
                for future in running:
                    future.cancel()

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
        a worker that dies takes nothing irreplaceable with it. `combine` may overwrite its first
        argument only off a cluster, where no task runs twice.
        """
        with self.progress(title, sum(job.n_images for job in jobs)) as advance:
            if len(jobs) == 1 and self.client is None:
                with blas_threads(self.workers):
                    return chunk(shared(), jobs[0].argument)
            graph, counts, root = reduction_graph(chunk, jobs, combine, shared)
            result: T
            if self.client is not None:
                from streampca.cluster import run_graph

                result = run_graph(self.client, graph, root, counts, advance)
                return result
            from concurrent.futures import ThreadPoolExecutor

            from dask.threaded import get

            def finished(key: Any, *_: Any) -> None:
                advance(counts.get(key, 0))

            threads = min(self.workers, len(jobs))
            with blas_threads(self.workers // threads), ThreadPoolExecutor(threads) as pool:
                result = get(graph, root, pool=pool, callbacks=[(None, None, None, finished, None)])
            return result


def reduction_graph(
    chunk: Callable[[Any, Any], T],
    jobs: Sequence[Job],
    combine: Callable[[T, T], T],
    shared: Callable[[], Any],
) -> tuple[dict[Any, Any], dict[Any, int], Any]:
    """The graph, the images that each of its leaves counts for, and its last key."""
    token = os.urandom(8).hex()
    graph: dict[Any, Any] = {f"basis-{token}": (shared,)}
    counts = {}
    for number, job in enumerate(jobs):
        key = (f"pass-{token}", number)
        # Bound in a partial, Dask does not search the argument for keys.
        graph[key] = (functools.partial(_run_leaf, chunk, job.argument), f"basis-{token}")
        counts[key] = job.n_images
    level: list[Any] = list(counts)
    while len(level) > 1:
        joined = [(f"combine-{token}", len(graph) + i) for i in range(len(level) // 2)]
        for key, left, right in zip(joined, level[::2], level[1::2], strict=False):
            graph[key] = (combine, left, right)
        level = joined + level[2 * len(joined) :]
    return graph, counts, level[0]


def _run_leaf(chunk: Callable[[Any, Any], T], argument: Any, shared: Any) -> T:
    return chunk(shared, argument)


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
