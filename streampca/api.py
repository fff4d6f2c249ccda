"""`streampca.Archive` and `streampca.open`: an archive, joined to the service that uses it."""

from typing import Any

from streampca import archive
from streampca.io import urls
from streampca.runtime.progress import Progress


class Archive(archive.Archive):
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
    opened = Archive(
        location,
        version=version,
        memory=memory,
        workers=workers,
        scheduler=scheduler,
        storage_options=storage_options,
        progress=progress,
    )
    if create:
        opened.store.create()
    opened.snapshot()
    return opened
