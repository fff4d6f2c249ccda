"""Running batches on workers, and showing how far they are."""

import threading
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from streampca.ingest.plan import Plan, Planner, Share
from streampca.ingest.task import Batch, EmbedInputs, Postponed
from streampca.networks import NetworkChoice
from streampca.runtime import machine
from streampca.runtime.compute import Compute
from streampca.runtime.progress import Advance
from streampca.store import Snapshot
from streampca.store.embeddings import embedded

T = TypeVar("T")


def in_tasks(
    task_for: Callable[[Share | None], Callable[[Batch], T | Postponed]],
    batches: Iterator[Batch],
    planner: Planner,
    plan: Plan,
) -> Generator[T]:
    """Each batch's work, in order.

    When a task meets a picture that is over its share of the memory, no more are started. Once
    the others have ended, fewer workers read its batch again, and then all of them go on.
    """
    task, waiting = task_for(plan.share), list[T | Postponed]()

    def until_postponed() -> Iterator[Batch]:
        while not waiting and (batch := next(batches, None)):
            yield batch

    while True:
        for result in plan.compute.map(task, until_postponed(), processes=plan.processes):
            if waiting or isinstance(result, Postponed):
                waiting.append(result)
            else:
                yield result
        if not (postponed := [one for one in waiting if isinstance(one, Postponed)]):
            return
        machine.release_freed_memory()
        roomier = planner.for_pictures_of(max(one.picture_bytes for one in postponed))
        again = list(in_tasks(task_for, (one.batch for one in postponed), planner, roomier))
        yield from (again.pop(0) if isinstance(one, Postponed) else one for one in waiting)
        waiting.clear()
        machine.release_freed_memory()


class Meter:
    """Counts each image once: as a network in this process embeds it, or when its task ends."""

    def __init__(self, advance: Advance) -> None:
        self._advance, self._lock, self._n_early = advance, threading.Lock(), 0

    def embedded(self, n_images: int) -> None:
        with self._lock:
            self._n_early += n_images
            self._advance(n_images)

    def finished(self, n_images: int) -> None:
        with self._lock:
            n_counted = min(n_images, self._n_early)
            self._n_early -= n_counted
            self._advance(n_images - n_counted)


def embedding_for_tasks(
    snapshot: Snapshot, network: NetworkChoice, compute: Compute, meter: Meter
) -> EmbedInputs | None:
    """What tasks call on their inputs, if the store has a network. Call it before planning them."""
    if (embedding := snapshot.recipe.embedding) is None:
        return None
    embedder = network.embedder(embedding, snapshot.store.name, compute)
    embedder = replace(embedder, advance=meter.embedded if compute.is_local else None)
    return partial(embedded, snapshot, embedder)
