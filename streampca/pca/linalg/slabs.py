"""Work on long rows, cut into runs of columns that threads share.

The cuts do not depend on the threads. So, unlike BLAS's own threads, these give the same bits
however many there are, and they do not spin on a core once they are done.
"""

import contextvars
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from streampca.runtime.read_ahead import in_order

T = TypeVar("T")
Map = Callable[[Callable[[slice], Any], Iterable[slice]], Iterator[Any]]
_WIDEST = 4096  # Short enough for float32 sums, and for small temporaries.
_TILE_VALUES = 1 << 17
_SHARED_WORK = 2e7  # Multiplications that repay waking a thread.
_MOST_THREADS = 8  # Each holds a run's temporaries.
_AHEAD = 2  # Chosen: runs under way for each thread, so that none waits for the consumer.
_map: contextvars.ContextVar[Map | None] = contextvars.ContextVar("map", default=None)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Let this thread share its runs among so many."""
    from concurrent.futures import ThreadPoolExecutor

    count = min(count, _MOST_THREADS)

    def threaded(function: Callable[[slice], T], cuts: Iterable[slice]) -> Iterator[T]:
        context = contextvars.copy_context()  # NumPy's error state is in it.
        return in_order(
            pool.submit, lambda run: context.copy().run(function, run), cuts, _AHEAD * count
        )

    with ThreadPoolExecutor(count) as pool:
        token = _map.set(threaded if count > 1 else map)
        try:
            yield
        finally:
            _map.reset(token)


def runs(n_values: int, width: int = _WIDEST) -> Iterator[slice]:
    return (slice(start, start + width) for start in range(0, n_values, width))


def tiles(shape: tuple[int, ...], n_values: int = _TILE_VALUES) -> Iterator[tuple[slice, slice]]:
    """The rows and columns of pieces of an (n, D) array that stay in the processor's cache."""
    n_rows, n_columns = shape
    for rows in runs(n_rows, max(1, n_values // n_columns)):
        yield from ((rows, run) for run in runs(n_columns, n_values))


def shared(function: Callable[[slice], T], cuts: Iterable[slice]) -> Iterator[T]:
    """`function` of each of `cuts`, in order, on the threads if there are any."""
    return (_map.get() or map)(function, cuts)


def over(function: Callable[[slice], T], n_values: int, per_value: float) -> Iterator[T]:
    """`function` of each run, in order. It makes `per_value` multiplications for a column."""
    if n_values * per_value < _SHARED_WORK or _map.get() is None:
        return map(function, runs(n_values))
    width = min(max(-(-n_values // 512) * 64, 768), _WIDEST)  # About an eighth, in whole lines.
    return shared(function, runs(n_values, width))


def each(function: Callable[[slice], object], n_values: int, per_value: float) -> None:
    for _ in over(function, n_values, per_value):
        pass
