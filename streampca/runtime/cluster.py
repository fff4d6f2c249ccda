"""Running on `dask.distributed`: connecting, checking the workers, and showing progress."""

import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from streampca.arrays import Array
from streampca.errors import ClusterError, require
from streampca.io import urls
from streampca.runtime.compute import Compute, Shared
from streampca.runtime.machine import n_cores
from streampca.runtime.progress import Advance
from streampca.runtime.read_ahead import in_order
from streampca.runtime.reduction import Graph

T = TypeVar("T")

_EMBEDDED_BYTES = 200_000  # Arrays of this size may travel in the graph itself.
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


def prepare_workers(client: Any) -> int:
    """Wait for workers, refuse those that run another version, and count their threads."""
    try:
        client.wait_for_workers(1, timeout=WAIT_S)
    except TimeoutError as error:
        raise ClusterError("The Dask cluster has no workers. Start some, and try again.") from error
    _check_versions(client)
    _reuse_freed_memory(client)
    return max(1, sum(client.nthreads().values()))


def _check_versions(client: Any) -> None:
    import importlib.metadata

    ours = importlib.metadata.version("streampca")

    # Nested, so it pickles whole: a machine without streampca must be able to run it.
    def version() -> str:
        import importlib.metadata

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


@contextmanager
def _failures() -> Iterator[None]:
    """Say in a line what went wrong with the cluster itself."""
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


@dataclass(frozen=True, kw_only=True)
class ClusterCompute(Compute):
    """Tasks run on a Dask cluster. The budget is the client's: the workers keep to their own."""

    client: Any
    # Puts arrays where the workers can fetch them, which spares the scheduler from carrying them.
    park: Callable[[Sequence[Array]], AbstractContextManager[Shared]]

    is_local: ClassVar[bool] = False

    @property
    def local(self) -> Compute:
        return Compute(self.memory_bytes, n_cores(), self.progress, self.reserve)

    @property
    def inside_task(self) -> Compute:
        return Compute(self.memory_bytes, 1)

    @property
    def n_processes(self) -> int:
        return self.workers

    def broadcast(self, arrays: Sequence[Array]) -> AbstractContextManager[Shared]:
        is_small = sum(array.nbytes for array in arrays) < _EMBEDDED_BYTES
        return super().broadcast(arrays) if is_small else self.park(arrays)

    def once(self, make: Callable[[], T]) -> Callable[[], T]:
        return make

    def call(self, function: Callable[[], T]) -> T:
        results: list[T] = list(self.map(operator.call, [function]))
        return results[0]

    def map(
        self, function: Callable[[Any], T], items: Iterable[Any], *, processes: bool = False
    ) -> Iterator[T]:
        submit = functools.partial(self.client.submit, pure=False)
        with _failures():
            yield from in_order(submit, function, items, 2 * self.workers)

    def run_graph(self, graph: Graph, advance: Advance) -> Any:
        import distributed

        ticks = {(f"tick-{key[0]}", key[1]): key for key in graph.counts}
        tasks = graph.tasks | {tick: (_tick, key) for tick, key in ticks.items()}
        with _failures():
            result, *ticking = self.client.get(tasks, [graph.root, *ticks], sync=False)
            try:
                for future in distributed.as_completed(ticking, loop=self.client.loop):
                    if future.status in ("error", "cancelled"):
                        future.result()
                    # A tick that is still held would have its task run again if its worker died.
                    future.release()
                    advance(graph.counts[ticks[future.key]])
                return result.result()
            finally:
                for future in (result, *ticking):
                    future.release()
