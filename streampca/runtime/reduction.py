"""Tasks whose results combine in a fixed binary tree, as a Dask graph."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Graph(NamedTuple):
    tasks: dict[Any, Any]
    counts: dict[Any, int]  # The images that each leaf counts for.
    root: Any


def graph_of(
    chunk: Callable[[Any, Any], T],
    jobs: Sequence[tuple[Any, int]],
    combine: Callable[[T, T], T],
    shared: Callable[[], Any],
) -> Graph:
    token = os.urandom(8).hex()
    tasks: dict[Any, Any] = {f"basis-{token}": (shared,)}
    counts = {}
    for number, (argument, n_images) in enumerate(jobs):
        key = (f"pass-{token}", number)
        # Bound in a partial, Dask does not search the argument for keys.
        tasks[key] = (functools.partial(_run_leaf, chunk, argument), f"basis-{token}")
        counts[key] = n_images

    def join(keys: Sequence[Any]) -> Any:
        """The key of their combination. The left side is always a power of two long."""
        if len(keys) == 1:
            return keys[0]
        middle = 1 << (len(keys) - 1).bit_length() - 1
        task = (combine, join(keys[:middle]), join(keys[middle:]))
        tasks[key := (f"combine-{token}", len(tasks))] = task
        return key

    return Graph(tasks, counts, join(list(counts)))


def _run_leaf(chunk: Callable[[Any, Any], T], argument: Any, shared: Any) -> T:
    return chunk(shared, argument)
