"""Running on `dask.distributed`: connecting, checking the workers, and showing progress."""

import functools
import importlib.metadata
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from streampca.errors import ClusterError, StreamPCAError, require
from streampca.io import urls
from streampca.runtime.progress import Advance
from streampca.store.log import Store

WAIT_S = 60  # For a first worker. A scheduler gets a sixth of it to answer.


def active_client() -> Any:
    """The `Client` that the caller has open, if any."""
    # Another thread may be part of the way through importing it.
    default_client = getattr(sys.modules.get("distributed"), "default_client", None)
    try:
        return default_client and default_client()
    except ValueError:
        return None


def connect(address: str) -> Any:
    distributed = require("distributed", "cluster", "Running on a cluster")
    try:
        return distributed.Client(address, timeout=WAIT_S / 6, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"Cannot reach a Dask scheduler at {urls.redact(address)}. Check that it is running."
        ) from error


def check_workers(client: Any, store: Store) -> int:
    """Refuse workers that run another version or cannot see the store. Returns their threads.

    It also prepares them for the work.
    """
    try:
        client.wait_for_workers(1, timeout=WAIT_S)
    except TimeoutError as error:
        raise ClusterError("The Dask cluster has no workers. Start some, and try again.") from error
    _check_versions(client)
    _reuse_freed_memory(client)
    head = store.head()
    # Not the `Store` itself: a worker that cannot open one must be able to say so.
    look = functools.partial(_look, store.location, store.options, head.version, head.id)
    for worker, fault in client.run(look, on_error="return").items():
        if isinstance(fault, str):  # Anything else is a worker that has just left.
            raise ClusterError(
                f"The worker {worker} cannot see the store: {fault} "
                "Use a shared file system or object storage that every worker can reach."
            )
    return max(1, sum(client.nthreads().values()))


def _check_versions(client: Any) -> None:
    ours = importlib.metadata.version("streampca")

    # Nested, so it pickles whole: a machine without streampca must be able to run it.
    def version() -> str:
        found = importlib.metadata.distributions(name="streampca")
        return next((one.version for one in found), "no version")

    workers = client.run(version, on_error="return").items()
    versions = {f"worker {address}": theirs for address, theirs in workers}
    versions["scheduler"] = client.run_on_scheduler(version)  # It unpickles the graphs.
    for who, theirs in versions.items():
        if isinstance(theirs, str) and theirs != ours:
            raise ClusterError(
                f"The {who} has {theirs} of streampca, but this is {ours}. "
                "Install the same version on the scheduler and every worker."
            )


def _reuse_freed_memory(client: Any) -> None:
    """Give workers, present and future, the limits that glibc's allocator would settle on itself.

    Dask has it return every freed block of over 128 kB to the system. A pass allocates such blocks
    for each chunk, and would spend a third of its time faulting their pages in again.
    """
    import distributed

    class Allocator(distributed.WorkerPlugin):
        idempotent = True

        def setup(self, worker: Any) -> None:
            import ctypes

            libc = ctypes.CDLL(None) if sys.platform == "linux" else None
            if mallopt := getattr(libc, "mallopt", None):
                mallopt(-3, 32 << 20)  # M_MMAP_THRESHOLD
                mallopt(-1, 64 << 20)  # M_TRIM_THRESHOLD

    client.register_plugin(Allocator(), name="streampca-allocator")


async def _look(location: str, options: urls.Options, version: int, id: str) -> str | None:
    import asyncio

    def look() -> str | None:
        try:
            store = Store(location, options)
            head = store.head()
            seen = head if head.version == version else store.read_commits([version])[0]
            if version and (seen is None or seen.id != id):
                return f"It finds another store at {store.name}."
        except StreamPCAError as error:
            return str(error).partition(". ")[0].rstrip(".") + "."
        return None

    return await asyncio.to_thread(look)


@contextmanager
def failures() -> Iterator[None]:
    """Say in a line what went wrong with the cluster itself."""
    from concurrent.futures import CancelledError

    import distributed
    from distributed.comm.core import CommClosedError

    try:
        yield
    except distributed.KilledWorker as error:
        raise ClusterError(
            "Several workers died on the same task, probably for lack of memory. Nothing was "
            "lost; give the workers more, and run the command again."
        ) from error
    except (CancelledError, CommClosedError) as error:
        raise ClusterError(
            "The connection to the Dask scheduler was lost. What was committed is safe; "
            "run the command again."
        ) from error


def _tick(_: Any) -> None:
    """Stands for a finished task, so that watching it does not keep its result in memory."""


def run_graph(
    client: Any, graph: dict[Any, Any], root: Any, counts: Mapping[Any, int], advance: Advance
) -> Any:
    import distributed

    ticks = {(f"tick-{key[0]}", key[1]): key for key in counts}
    graph = graph | {tick: (_tick, key) for tick, key in ticks.items()}
    with failures():
        result, *ticking = client.get(graph, [root, *ticks], sync=False)
        try:
            for future in distributed.as_completed(ticking, loop=client.loop):
                if future.status in ("error", "cancelled"):
                    future.result()
                # A tick that is still held would have its task run again if its worker died.
                future.release()
                advance(counts[ticks[future.key]])
            return result.result()
        finally:
            for future in (result, *ticking):
                future.release()
