"""Where work runs: threads, processes or a Dask cluster."""

import functools
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from streampca import budget, reduction
from streampca.errors import InputError
from streampca.progress import Progress, silent
from streampca.reduction import Job

T = TypeVar("T")


def n_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@dataclass(frozen=True)
class Compute:
    """The resources of one command. On a cluster the budget is the client's."""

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

    def within_budget(self, job: str, held_bytes: int, task_bytes: int) -> "Compute":
        """With no more tasks side by side than fit beside what the job itself holds."""
        if self.client is not None:
            self.budget_for(job, held_bytes)
            return self
        room_bytes = self.budget_for(job, held_bytes + task_bytes) - held_bytes
        return replace(self, workers=min(self.workers, room_bytes // task_bytes))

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
                from streampca.cluster import run_graph

                graph = reduction.graph_of(chunk, jobs, combine, shared)
                result = run_graph(self.client, graph.tasks, graph.root, graph.counts, advance)
                return result
            threads = min(self.workers, len(jobs))
            with blas_threads(self.workers // threads):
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
