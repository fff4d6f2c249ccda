"""How many workers an ingest runs, of which kind, and how large a picture each may decode."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from streampca.errors import BudgetError
from streampca.runtime import machine
from streampca.runtime.budget import MB, SMALL_PICTURE_BYTES
from streampca.runtime.compute import Compute
from streampca.sources import Checks, Part, can_link, decode_bytes, estimated_pages, reader_bytes
from streampca.sources.parts import INPUT_BYTES
from streampca.store import Snapshot

_THREAD_BYTES, _PROCESS_BYTES = 35 * MB, 95 * MB  # Each worker's own, apart from its pictures.
_LISTED_PART_BYTES = 600
_LARGE_PICTURE_BYTES = 200_000  # In its file.
_PROCESSES_FROM_S = 0.8  # A shorter job would not repay their start.


class OverShareError(MemoryError):
    """A picture needs more than its worker's share of the budget, but fits with fewer workers.

    As a MemoryError, no reader takes it for a fault of the file.
    """


@dataclass(frozen=True)
class Share:
    """One worker's memory for decoding. It goes to each task, which calls it on each picture."""

    picture_bytes: int
    alone: Compute  # The whole budget, with one worker.
    other_bytes: int  # What that worker would hold besides the picture.

    def __call__(self, n_bytes: int) -> None:
        if n_bytes > self.picture_bytes:
            self.alone.allow_picture(n_bytes, self.other_bytes)
            raise OverShareError(n_bytes)


class Plan(NamedTuple):
    compute: Compute
    processes: bool = False
    share: Share | None = None  # None on a cluster, where the memory is the workers' own.


def _holds_lock(part: Part) -> bool:
    """Whether reading the part holds the GIL or a library's lock, so that processes do it faster.

    Threads do as well where each picture is large, as decoders then release the GIL.
    """
    if part.kind != "image":
        return part.holds_lock or part.kind in ("tar", "zip", "video")
    return part.size_bytes < _LARGE_PICTURE_BYTES * estimated_pages(part)


class Planner:
    """Plans for a job that begins with the parts `first`, and will take about `total_s`."""

    def __init__(
        self, snapshot: Snapshot, compute: Compute, first: Sequence[Part], total_s: float
    ) -> None:
        self._compute, self._recipe = compute, snapshot.recipe
        self._options = snapshot.store.options
        self._largest = largest = max(first, key=lambda part: part.size_bytes)
        self._held_bytes = _LISTED_PART_BYTES * len(first)
        self._reader_bytes = reader_bytes(largest, snapshot.recipe)
        if snapshot.recipe.embedding:  # The inputs that wait for it, and the block that follows.
            self._reader_bytes += 3 * INPUT_BYTES
        in_memory = any(name.startswith("memory:") for name in (snapshot.store.name, largest.name))
        is_long = total_s > _PROCESSES_FROM_S
        n_locking = sum(map(_holds_lock, first))
        is_locked = 2 * n_locking > len(first)
        are_arrays = all(part.n_rows for part in first)
        if len(first) == 1 and largest.kind == "image" and can_link(largest, snapshot.recipe):
            is_locked, are_arrays = False, True  # A plain TIFF stack is read as an array is.
        # Threads share one copy of a network, which takes most of their time and no lock.
        self._wants_processes = (
            is_long and is_locked and not (in_memory or snapshot.recipe.embedding)
        )
        # Copying an array waits on the disk half of the time.
        copying = compute.workers == machine.n_cores() and are_arrays
        self._n_threads = compute.workers * (2 if copying else 1)

    def usual(self) -> Plan:
        """The plan for pictures like the first one in the largest file."""
        if not self._compute.is_local:
            return Plan(self._compute)
        try:
            return self.for_pictures_of(decode_bytes(self._largest, self._recipe, self._options))
        except BudgetError:
            if self._largest.stop:  # An array's rows are all alike, so none could be read.
                raise
            return self.for_pictures_of(0)  # That picture will be skipped.

    def for_pictures_of(self, n_bytes: int) -> Plan:
        """As many workers as can decode such a picture each at once."""
        n_processes = min(self._compute.workers, machine.n_cores())
        n_bytes = max(n_bytes, SMALL_PICTURE_BYTES)
        threads = self._plan(self._n_threads, _THREAD_BYTES, n_bytes)
        if self._wants_processes and threads.compute.workers > 1:
            with contextlib.suppress(BudgetError):
                processes = self._plan(n_processes, _PROCESS_BYTES, n_bytes)
                if processes.compute.workers > 1:
                    return processes._replace(processes=True)
        return threads

    def _plan(self, n_workers: int, own_bytes: int, picture_bytes: int) -> Plan:
        held_bytes, worker_bytes = self._held_bytes, own_bytes + self._reader_bytes
        compute, room_bytes = replace(self._compute, workers=n_workers).allow(
            f"Reading {self._largest.name}",
            lambda workers: held_bytes + workers * (worker_bytes + picture_bytes),
        )
        share_bytes = (room_bytes - held_bytes) // compute.workers - worker_bytes
        alone = Compute(compute.memory_bytes, workers=1)
        other_bytes = held_bytes + _THREAD_BYTES + self._reader_bytes
        return Plan(compute, share=Share(share_bytes, alone, other_bytes))


def sampling_checks(local: Compute, other_bytes: int = 0) -> Checks:
    """Checks for sampling pictures. A refusal names enough memory for their ingest too."""
    worker_bytes = _THREAD_BYTES + 20 * MB  # With its reader, in a job of a usual size.
    return Checks(partial(local.allow_picture, other_bytes=other_bytes + worker_bytes))
