"""How many workers an ingest runs, and of which kind."""

from collections.abc import Sequence
from dataclasses import replace

from streampca.budget import MB
from streampca.compute import Compute, n_cores
from streampca.sources import Part, decode_bytes
from streampca.store.snapshot import Snapshot

_THREAD_BYTES, _PROCESS_BYTES = 50 * MB, 110 * MB
_PROCESSES_FROM_S = 0.8  # A shorter job would not repay their start.


def choose_workers(
    snapshot: Snapshot, compute: Compute, first: Sequence[Part], total_s: float
) -> tuple[Compute, bool]:
    """As many workers as the budget holds, and whether they should be processes."""
    if compute.client is not None or not first:
        return compute, False
    largest = max(first, key=lambda part: part.size_bytes)
    task_bytes = decode_bytes(largest, snapshot.recipe) + _THREAD_BYTES
    held_bytes = 600 * len(first)
    room_bytes = compute.budget_for(f"Reading {largest.name}", held_bytes + task_bytes) - held_bytes
    n_processes = min(compute.workers, room_bytes // (task_bytes + _PROCESS_BYTES - _THREAD_BYTES))
    # Threads do as well where each file is large, as decoders then release the GIL.
    n_small = sum(p.is_small_work and (p.kind != "image" or p.size_bytes < 200_000) for p in first)
    in_memory = any(name.startswith("memory:") for name in (snapshot.store.name, largest.name))
    if (
        total_s > _PROCESSES_FROM_S
        and 2 * n_small > len(first)
        and n_processes > 1
        and not in_memory
    ):
        return replace(compute, workers=n_processes), True
    # Copying an array waits on the disk half of the time.
    copying = compute.workers == n_cores() and all(part.n_rows for part in first)
    n_threads = min(compute.workers * (2 if copying else 1), room_bytes // task_bytes)
    return replace(compute, workers=n_threads), False
