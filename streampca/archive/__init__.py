"""The public facade. Each command is one method here, and each method delegates.

Methods import what they need when they are called, so that a query loads no more than it uses.
"""

from typing import Any

from streampca import urls
from streampca.archive.answering import Answering
from streampca.archive.changing import Changing, Indexed
from streampca.archive.keeping import Keeping
from streampca.progress import Progress

__all__ = ["Archive", "Indexed", "open"]


class Archive(Changing, Answering, Keeping):
    """A store of images with its model. Every call sees the newest commit, and is thread-safe."""

    def serve(self, host: str = "127.0.0.1", port: int = 8000, **options: Any) -> None:
        """Answer over HTTP until interrupted. The options are `service.serve`'s."""
        from streampca.service import serve

        serve(self, host, port, **options)


def open(
    location: urls.Location,
    *,
    create: bool = False,
    version: int | None = None,
    memory: str | int | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    storage_options: urls.Options = None,
    progress: bool | Progress = False,
) -> Archive:
    """Open the store at a path or an fsspec URL, or with `create` make it if there is none.

    `version` opens an earlier version, read-only. `memory`, such as "512MB", caps the process's
    peak. `scheduler` is a Dask scheduler's address or a `Client`; an active one is used by default.
    """
    archive = Archive(
        location,
        version=version,
        memory=memory,
        workers=workers,
        scheduler=scheduler,
        storage_options=storage_options,
        progress=progress,
    )
    if create:
        archive.store.create()
    archive.snapshot()
    return archive
