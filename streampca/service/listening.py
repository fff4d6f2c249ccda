"""The socket, and the server on it."""

import contextlib
import socket
from collections.abc import Callable, Iterator
from typing import Any

import uvicorn

from streampca.errors import InputError
from streampca.service.access import TOKEN_VARIABLE, is_loopback

_GRACE_S = 10  # For requests in hand, after an interrupt.
_IDLE_S = 75  # Longer than a proxy or a client's pool usually keeps an idle connection.


@contextlib.contextmanager
def bound(host: str, port: int, *, loopback_only: bool) -> Iterator[socket.socket]:
    if loopback_only and not is_loopback(host):
        raise InputError(
            f"Other machines could reach {host or 'every address'}, so it needs a token. "
            f"Set {TOKEN_VARIABLE} to a long secret, or drop --host."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0].rstrip(".")
        raise InputError(
            f"Cannot listen on {host} port {port}: {cause}. Choose another --host or --port."
        ) from error
    with listener:
        # Connections inherit this. Without it, a reply's body waits 40 ms behind its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield listener


def configured(app: Any) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            app,
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_S,
            timeout_graceful_shutdown=_GRACE_S,
        )
    )


def run(app: Any, listener: socket.socket, on_ready: Callable[[str], object] | None) -> None:
    """Until SIGINT or SIGTERM."""
    host, port = listener.getsockname()[:2]
    with contextlib.suppress(KeyboardInterrupt):
        if on_ready:
            on_ready(f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/")
        configured(app).run([listener])
