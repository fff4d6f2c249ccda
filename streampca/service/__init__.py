"""The HTTP API and the page that explores an archive. They need the `serve` extra."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from streampca.errors import require
from streampca.service.limits import Limits

if TYPE_CHECKING:
    from fastapi import FastAPI

    from streampca.archive import Archive

__all__ = ["Limits", "create_app", "serve"]


def create_app(
    archive: Archive,
    *,
    writable: bool = False,
    token: str | None = None,
    allow_hosts: Sequence[str] = (),
    limits: Limits | None = None,
) -> FastAPI:
    """An ASGI application. Without a token, here or in STREAMPCA_TOKEN, it answers loopback only.

    With one, it answers at any IP address, at this machine's name, and at `allow_hosts`.
    """
    for module in ("fastapi", "python_multipart"):
        require(module, "serve", "Serving")
    from streampca.service.access import Access
    from streampca.service.app import build

    return build(archive, Access.of(token, allow_hosts), limits or Limits(), writable=writable)


def serve(
    archive: Archive,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    writable: bool = False,
    token: str | None = None,
    allow_hosts: Sequence[str] = (),
    limits: Limits | None = None,
    on_ready: Callable[[str], object] | None = None,
) -> None:
    """Answer until interrupted. Port 0 takes a free one, and `on_ready` is given the address."""
    require("uvicorn", "serve", "Serving")
    from streampca.service import listening
    from streampca.service.access import Access

    has_token = Access.of(token, allow_hosts).token is not None
    with listening.bound(host, port, loopback_only=not has_token) as listener:
        names = [*allow_hosts, host] if has_token else []
        app = create_app(archive, writable=writable, token=token, allow_hosts=names, limits=limits)
        listening.run(app, listener, on_ready)
