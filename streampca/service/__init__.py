"""The HTTP API and the page that explores an archive. They need the `serve` extra."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from streampca.archive import Archive
from streampca.errors import require
from streampca.service.limits import Limits

if TYPE_CHECKING:
    from fastapi import FastAPI

__all__ = ["Limits", "create_app"]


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
