"""Going on from a newer commit when the one in use is cleared away under a reader or a writer."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from streampca.errors import ConflictError, DamagedError

S = TypeVar("S")
T = TypeVar("T")

_MOST_RESTARTS = 25


def restarting(
    work: Callable[[S, int], Iterable[T]], state: S, newer: Callable[[S], S | None]
) -> Iterator[T]:
    """The results of `work(state, n_given)`, where `n_given` results have been yielded already.

    Arrays that seem missing may only have been replaced and cleared away. So after such an error
    the work goes on from the `newer` state. Where there is none, the error is real.
    """
    n_given = n_fruitless = 0
    while True:
        try:
            for result in work(state, n_given):
                n_given, n_fruitless = n_given + 1, 0
                yield result
            return
        except (ConflictError, DamagedError):
            n_fruitless += 1
            if n_fruitless > _MOST_RESTARTS or (following := newer(state)) is None:
                raise
            state = following
