"""Work on long rows, cut into runs of columns that threads share.

The cuts do not depend on the threads. So, unlike BLAS's own threads, these give the same bits
however many there are, and they do not spin on a core once they are done.
"""

import contextvars
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")
_WIDEST = 4096  # Short enough for float32 sums, and for small temporaries.
_SHARED_WORK = 2e7  # Multiplications that repay waking a thread.
_MOST_THREADS = 8  # Each holds a run's temporaries.
_pool: contextvars.ContextVar["Executor | None"] = contextvars.ContextVar("pool", default=None)


@contextmanager
def threads(count: int) -> Iterator[None]:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(count, _MOST_THREADS)) as pool:
        token = _pool.set(pool)
        try:
            yield
        finally:
            _pool.reset(token)


def runs(n_values: int, width: int = _WIDEST) -> Iterator[slice]:
    return (slice(start, start + width) for start in range(0, n_values, width))


def over(function: Callable[[slice], T], n_values: int, per_value: float) -> Iterator[T]:
    """`function` of each run, in order. It makes `per_value` multiplications for a column."""
    if n_values * per_value < _SHARED_WORK or (pool := _pool.get()) is None:
        return map(function, runs(n_values))
    width = min(max(-(-n_values // 512) * 64, 768), _WIDEST)  # About an eighth, in whole lines.
    context = contextvars.copy_context()  # NumPy's error state is in it.
    return pool.map(lambda run: context.copy().run(function, run), runs(n_values, width))


def each(function: Callable[[slice], object], n_values: int, per_value: float) -> None:
    for _ in over(function, n_values, per_value):
        pass
