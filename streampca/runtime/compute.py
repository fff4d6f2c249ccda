"""Where work runs on this machine, and in how much memory. `cluster` has the other case."""

import bisect
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent import futures
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, TypeVar

from streampca.arrays import Array
from streampca.errors import BudgetError
from streampca.runtime import budget
from streampca.runtime.machine import n_cores
from streampca.runtime.progress import Advance, Progress, silent
from streampca.runtime.read_ahead import in_order
from streampca.runtime.reduction import Graph, graph_of

T = TypeVar("T")
Shared = Callable[[], Sequence[Array]]


class Job(NamedTuple):
    """One task's argument, and how many images it counts for in the progress bar."""

    argument: Any
    n_images: int


class Allowance(NamedTuple):
    compute: "Compute"  # With no more workers than fit.
    room_bytes: int  # All that the job may use, beyond the interpreter's own.


def _ignore(n_bytes: int) -> None:
    pass


@dataclass(frozen=True)
class Compute:
    """The resources of one command: this machine's threads and processes."""

    memory_bytes: int | None = None  # None leaves it to `budget.default_bytes`.
    workers: int = field(default_factory=n_cores)
    progress: Progress = silent
    # Told how many bytes a job is about to use, so that a cache can shrink or other jobs can wait.
    reserve: Callable[[int], None] = _ignore

    # Whether tasks run in this process: they then share its memory and its budget, and run once.
    is_local: ClassVar[bool] = True

    @property
    def local(self) -> "Compute":
        """For a job whose tasks run in this process even where there is a cluster."""
        return self

    @property
    def inside_task(self) -> "Compute":
        """For the work that one task shares out among threads of its own."""
        return self

    @property
    def n_processes(self) -> int:
        """How many separate memories the tasks have. Each keeps its own cache."""
        return 1

    @property
    def local_threads(self) -> int:
        """For work in this process that keeps each thread busy. More would only spin and wait."""
        return min(self.local.workers, n_cores())

    def task_threads(self, n_tasks: int) -> int:
        """The threads that each task may keep busy, where no more than `n_tasks` run at once."""
        return max(1, self.local_threads // min(self.workers, n_tasks)) if self.is_local else 1

    @property
    def room_bytes(self) -> int:
        """The budget beyond the interpreter's own, for a job that does not have to raise it."""
        return max((self.memory_bytes or budget.default_bytes()) - budget.base_bytes(), 0)

    def allow(self, job: str, need: Callable[[int], int], *, share: float = 1.0) -> Allowance:
        """Fit a job to the budget, giving up workers before refusing it. Every job is sized here.

        `need` gives the job's bytes in this process with so many tasks running here at once, which
        on a cluster is none. Workers after the first have to fit in a `share` of the room.
        The bytes are then reserved, which in a service may mean waiting for them.
        """
        is_local = self.is_local
        least_bytes = need(int(is_local)) + budget.base_bytes()
        cap_bytes = self.memory_bytes
        if cap_bytes is None:
            cap_bytes = budget.default_bytes(least_bytes)
        if least_bytes > cap_bytes:
            least, cap = budget.format_bytes(least_bytes), budget.format_bytes(cap_bytes)
            held = ""
            if held_bytes := budget.set_aside_bytes():
                held = f", of which a network takes {budget.format_bytes(held_bytes)}"
            raise BudgetError(
                f"{job} needs about {least}{held}, but the budget is {cap}. "
                f"Pass --memory {least} or more."
            )
        room_bytes, workers = cap_bytes - budget.base_bytes(), self.workers
        if is_local:
            workers = 1 + bisect.bisect(range(2, workers + 1), room_bytes * share, key=need)
        self.reserve(need(workers if is_local else 0))
        return Allowance(replace(self, workers=workers), room_bytes)

    def allow_picture(self, n_bytes: int, other_bytes: int = 0) -> None:
        """Refuse to decode a picture that needs `n_bytes`, unless it fits beside `other_bytes`."""
        if n_bytes > budget.SMALL_PICTURE_BYTES:
            self.allow("Decoding it", lambda _: n_bytes + other_bytes)

    def broadcast(self, arrays: Sequence[Array]) -> AbstractContextManager[Shared]:
        """A function that gives tasks `arrays`, for as long as the block lasts."""
        return nullcontext(functools.partial(list, arrays))

    def once(self, make: Callable[[], T]) -> Callable[[], T]:
        """What tasks call in place of `make`. Those in one process share its result."""
        made = make()
        return lambda: made

    def call(self, function: Callable[[], T]) -> T:
        """Run one task that touches pixels."""
        return function()

    def map(
        self, function: Callable[[Any], T], items: Iterable[Any], *, processes: bool = False
    ) -> Iterator[T]:
        """`function` of each item, in order, with few items taken ahead. Never imports Dask.

        `processes` is for work that holds the GIL. loky starts them without re-running the
        caller's script.
        """
        if self.workers == 1 or (isinstance(items, Sized) and len(items) == 1):
            yield from map(function, items)
        elif processes:
            from streampca.runtime.processes import process_pool

            with process_pool(self.workers) as pool:
                yield from in_order(pool.submit, function, items, 2 * self.workers)
        else:
            with blas_threads(1), futures.ThreadPoolExecutor(self.workers) as pool:
                yield from in_order(pool.submit, function, items, 2 * self.workers)

    def map_jobs(
        self, title: str, function: Callable[[Any], T], jobs: Sequence[Job]
    ) -> Iterator[T]:
        """As `map`, over the jobs' arguments, and showing the progress."""
        with self.progress(title, sum(job.n_images for job in jobs)) as advance:
            results = self.map(function, [job.argument for job in jobs])
            for job, result in zip(jobs, results, strict=True):
                advance(job.n_images)
                yield result

    def reduce(
        self,
        title: str,
        chunk: Callable[[Any, Any], T],
        jobs: Sequence[Job],
        combine: Callable[[T, T], T],
        shared: Callable[[], Any],
    ) -> T:
        """Combine `chunk(shared(), job.argument)` over a fixed binary tree, by Dask.

        The result depends on neither timing nor the scheduler. `shared` is a task of its own, so
        a worker that dies takes nothing irreplaceable with it. A task may then run twice, so
        `combine` may overwrite its arguments only where the compute `is_local`.
        """
        with self.progress(title, sum(job.n_images for job in jobs)) as advance:
            if len(jobs) == 1 and self.is_local:  # It needs no scheduler, nor Dask's import.
                with blas_threads(self.local_threads):
                    return chunk(shared(), jobs[0].argument)
            result: T = self.run_graph(graph_of(chunk, jobs, combine, shared), advance)
            return result

    def run_graph(self, graph: Graph, advance: Advance) -> Any:
        from dask.threaded import get

        def finished(key: Any, *_: Any) -> None:
            advance(graph.counts.get(key, 0))

        n_threads = min(self.workers, len(graph.counts))
        with (
            blas_threads(self.task_threads(n_threads)),
            futures.ThreadPoolExecutor(n_threads) as pool,
        ):
            callbacks = [(None, None, None, finished, None)]  # The fourth is called after a task.
            return get(graph.tasks, graph.root, pool=pool, callbacks=callbacks)


# The garbage collector may end an abandoned `map` in the very thread that holds this.
_blas_lock = threading.RLock()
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
