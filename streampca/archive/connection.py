"""Choosing where an archive's heavy work runs, and checking that a cluster can see its store."""

import functools
from typing import Any

from streampca.errors import ClusterError, StreamPCAError
from streampca.io import urls
from streampca.runtime import cluster
from streampca.runtime.compute import Compute
from streampca.store import Store, scratch


class Connection:
    """To `scheduler`: an address, a `Client`, or None for the active `Client` if there is one."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._own_client: Any = None
        self._checked: tuple[Any, int] = (None, 0)  # The last client, and its workers' threads.

    def compute(self, local: Compute, store: Store, *others: Store) -> Compute:
        """The resources for work on `store`, which also reads the `others`."""
        client = self._scheduler or cluster.active_client()
        if isinstance(client, str):
            client = self._own_client = self._own_client or cluster.connect(client)
        if client is None:
            return local
        if self._checked[0] is not client:
            n_threads = cluster.prepare_workers(client)
            _check_reach(client, store)
            self._checked = client, n_threads
        for other in others:
            _check_reach(client, other)
        resources: dict[str, Any] = vars(local) | {"workers": self._checked[1]}
        park = functools.partial(scratch.parked, store)
        return cluster.ClusterCompute(**resources, client=client, park=park)

    def close(self) -> None:
        if self._own_client:
            self._own_client.close()
            self._own_client = None


def _check_reach(client: Any, store: Store) -> None:
    head = store.head()
    # Not the `Store` itself: a worker that cannot open one must be able to say so.
    look = functools.partial(_look, store.location, store.options, head.version, head.id)
    for worker, fault in client.run(look, on_error="return").items():
        if isinstance(fault, str):  # Anything else is a worker that has just left.
            raise ClusterError(
                f"The worker {worker} cannot see the store: {fault} "
                "Use a shared file system or object storage that every worker can reach."
            )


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
