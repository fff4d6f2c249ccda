"""Mapping over a stream in order, with a few items being worked on ahead of the consumer."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


def in_order(
    submit: Callable[..., Any],
    function: Callable[[Any], T],
    items: Iterable[Any],
    most_ahead: float,
    weight: Callable[[Any], float] = lambda _: 1,
) -> Iterator[T]:
    """`function` of each item, from an executor kept at most `most_ahead` ahead, by `weight`."""
    running: deque[tuple[Any, float]] = deque()
    try:
        for item in items:
            running.append((submit(function, item), weight(item)))
            is_ready = running[0][0].done()
            while is_ready or sum(one for _, one in running) > most_ahead:
                is_ready = False  # The executor gets its next item before another is handed on.
                yield running.popleft()[0].result()
        while running:
            yield running.popleft()[0].result()
    finally:
        for future, _ in running:
            future.cancel()


def in_groups(items: Iterable[T], weight: Callable[[T], int], full: int) -> Iterator[list[T]]:
    """Runs of the items. Each but the last ends as soon as its weights add up to `full`."""
    group, total = [], 0
    for item in items:
        group.append(item)
        if (total := total + weight(item)) >= full:
            yield group
            group, total = [], 0
    if group:
        yield group
