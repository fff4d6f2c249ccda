"""`streampca.Archive` and `streampca.open`: an archive, joined to the service that uses it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from streampca import archive
from streampca.errors import require
from streampca.io import urls
from streampca.runtime.progress import Progress

if TYPE_CHECKING:
    from streampca.service import Limits


class Archive(archive.Archive):
    """A store of images with its model. Every call sees the newest commit, and is thread-safe."""

    def serve(
        self,
        host: str = "127.0.0.1",
        port: int = 8000,
        *,
        writable: bool = False,
        token: str | None = None,
        allow_hosts: Sequence[str] = (),
        limits: "Limits | None" = None,
        on_ready: Callable[[str], object] | None = None,
    ) -> None:
        """Answer over HTTP until interrupted. Port 0 takes a free one; `on_ready` gets the URL."""
        require("uvicorn", "serve", "Serving")
        from streampca.service import create_app, listening
        from streampca.service.access import Access

        access = Access.of(token, allow_hosts)
        with listening.bound(host, port, loopback_only=not access.token) as listener:
            names = [*access.names, host] if access.token else []
            app = create_app(self, writable=writable, token=token, allow_hosts=names, limits=limits)
            listening.run(app, listener, on_ready)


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
    embed: Any = None,
    device: str | None = None,
) -> Archive:
    """Open the store at a path or an fsspec URL, or with `create` make it if there is none.

    `version` opens an earlier version, read-only. `memory`, such as "512MB", caps the process's
    peak. `scheduler` is a Dask scheduler's address or a `Client`; an active one is used by default.
    `embed` and `device` are as in `ingest`. A store finds its own model, but not its own function.
    """
    opened = Archive(
        location,
        version=version,
        memory=memory,
        workers=workers,
        scheduler=scheduler,
        storage_options=storage_options,
        progress=progress,
        embed=embed,
        device=device,
    )
    if create:
        opened.store.create()
    opened.snapshot()
    return opened
