"""Tasks whose results combine in a fixed binary tree. The only Dask graph is here."""

import functools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

from streampca.runtime.progress import Advance

T = TypeVar("T")
# So few tasks need no scheduler, and importing Dask would take 0.15 s.
FEW_JOBS = 16


class Job(NamedTuple):
    """One task of a reduction, and how many images it counts for in the progress bar."""

    argument: Any
    n_images: int


class Graph(NamedTuple):
    tasks: dict[Any, Any]
    counts: dict[Any, int]  # The images that each leaf counts for.
    root: Any


def _folded(leaves: Iterable[T], combine: Callable[[T, T], T]) -> T:
    """Neighbours combined pairwise, as soon as both are there."""
    held: list[T] = []
    # A loop variable would keep each leaf alive after it was combined.
    for count, _ in enumerate(map(held.append, leaves), 1):
        while len(held) > count.bit_count():
            held.append(combine(held.pop(-2), held.pop()))
    while len(held) > 1:
        held.append(combine(held.pop(-2), held.pop()))
    return held[0]


def graph_of(
    chunk: Callable[[Any, Any], T],
    jobs: Sequence[Job],
    combine: Callable[[T, T], T],
    shared: Callable[[], Any],
) -> Graph:
    token = os.urandom(8).hex()
    tasks: dict[Any, Any] = {f"basis-{token}": (shared,)}
    counts = {}
    for number, job in enumerate(jobs):
        key = (f"pass-{token}", number)
        # Bound in a partial, Dask does not search the argument for keys.
        tasks[key] = (functools.partial(_run_leaf, chunk, job.argument), f"basis-{token}")
        counts[key] = job.n_images

    def join(left: Any, right: Any) -> Any:
        key = (f"combine-{token}", len(tasks))
        tasks[key] = (combine, left, right)
        return key

    return Graph(tasks, counts, _folded(counts, join))


def _run_leaf(chunk: Callable[[Any, Any], T], argument: Any, shared: Any) -> T:
    return chunk(shared, argument)


def on_threads(
    chunk: Callable[[Any, Any], T],
    jobs: Sequence[Job],
    combine: Callable[[T, T], T],
    shared: Callable[[], Any],
    advance: Advance,
    n_threads: int,
) -> T:
    if len(jobs) == 1:
        return chunk(shared(), jobs[0].argument)
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(n_threads) as pool:
        if len(jobs) > FEW_JOBS:
            from dask.threaded import get

            def finished(key: Any, *_: Any) -> None:
                advance(graph.counts.get(key, 0))

            graph = graph_of(chunk, jobs, combine, shared)
            callbacks = [(None, None, None, finished, None)]
            result: T = get(graph.tasks, graph.root, pool=pool, callbacks=callbacks)
            return result

        def counted(found: T, job: Job) -> T:
            advance(job.n_images)
            return found

        task, arguments = functools.partial(chunk, shared()), (job.argument for job in jobs)
        with closing(in_order(pool.submit, task, arguments, n_threads)) as results:
            return _folded(map(counted, results, jobs), combine)


def in_order(
    submit: Callable[..., Any], function: Callable[[Any], T], items: Iterable[Any], n_ahead: int
) -> Generator[T, None, None]:
    """`function` of each item, from an executor that is kept `n_ahead` items ahead."""
    running: deque[Any] = deque()
    try:
        for item in items:
            running.append(submit(function, item))
            while running and (len(running) > n_ahead or running[0].done()):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()
