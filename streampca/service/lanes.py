"""Where requests' work runs. Each kind has threads of its own, so none can starve another."""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from streampca.service.limits import MAX_SLOW, busy

T = TypeVar("T")
PATIENCE_S = 2.0
_LEFT_AFTER_S = 10.0  # A caller that has not asked for so long has gone.


class Lane:
    """Threads with a bounded queue."""

    def __init__(self, what: str, n_threads: int, n_places: int) -> None:
        self._what, self._n_places, self._n_taken = what, n_places, 0
        self._pool = ThreadPoolExecutor(n_threads, what)

    async def run(self, work: Callable[[], T]) -> T:
        if self._n_taken >= self._n_places:
            raise busy(self._what, self._n_places)
        self._n_taken += 1
        try:
            return await asyncio.wrap_future(self._pool.submit(work))
        finally:
            self._n_taken -= 1

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


@dataclass
class _Survey:
    state: Hashable
    result: Future[Any]
    is_delivered: bool = False
    asked_s: float = 0.0


class Surveys:
    """Work over the whole archive: one at a time, outliving its request, and kept while current."""

    def __init__(self) -> None:
        self._surveys: dict[Hashable, _Survey] = {}
        self._turn = threading.Lock()

    async def poll(
        self, key: Hashable, state: Hashable, work: Callable[[], T], *, again: bool = False
    ) -> T | None:
        """`work`'s result, or None if that takes a while yet.

        A result of an earlier `state` is still delivered once, or a store that changes faster
        than the work is done would never get one. Work that is asked for `again` depends on files
        too, so its result is only for the caller who is still asking.
        """
        survey = self._surveys.get(key)
        is_spent = survey is not None and survey.is_delivered and (again or survey.state != state)
        is_left = (
            survey is not None
            and survey.result.done()
            and time.monotonic() > survey.asked_s + _LEFT_AFTER_S
        )
        if survey is None or is_spent or (again and is_left):
            survey = self._start(key, state, work)
        survey.asked_s = time.monotonic()
        waiting = asyncio.wrap_future(survey.result)
        await asyncio.wait([waiting], timeout=PATIENCE_S)
        if waiting.cancel():
            return None
        survey.is_delivered = True
        if waiting.exception():
            self.forget(key)
        result: T = waiting.result()
        return result

    def result(self, key: Hashable) -> Any:
        """That which was last delivered, if it is still kept."""
        survey = self._surveys.get(key)
        return survey.result.result() if survey and survey.is_delivered else None

    def forget(self, key: Hashable) -> None:
        self._surveys.pop(key, None)

    def _start(self, key: Hashable, state: Hashable, work: Callable[[], T]) -> _Survey:
        self.forget(key)
        if len(self._surveys) >= MAX_SLOW:
            done = [old for old, survey in self._surveys.items() if survey.result.done()]
            if not done:
                raise busy("searches of the whole archive", MAX_SLOW)
            del self._surveys[done[0]]
        survey = self._surveys[key] = _Survey(state, Future())
        survey.result.set_running_or_notify_cancel()  # A request that gives up cannot cancel it.

        def run() -> None:
            with self._turn:
                try:
                    survey.result.set_result(work())
                except Exception as error:
                    survey.result.set_exception(error)

        # It only reads, so the process need not wait for it to end.
        threading.Thread(target=run, name="survey", daemon=True).start()
        return survey
