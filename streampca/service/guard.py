"""The door: access and limits are checked before any of a request's body is read."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streampca.service.access import Access
from streampca.service.bodies import Body, too_long
from streampca.service.limits import MAX_JSON_BYTES, Limits, RefusedError, busy
from streampca.service.replies import problem

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    b"img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


def _is_public(scope: Scope) -> bool:
    """The page's own files and the health check, which tell nothing of the archive."""
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    is_known = path in ("/", "/health") or path.startswith("/static/")
    return is_known and scope["method"] in ("GET", "HEAD")


class Guard:
    def __init__(self, app: ASGIApp, access: Access, limits: Limits, writable: bool) -> None:
        self._app, self._access, self._limits, self._writable = app, access, limits, writable
        self._in_hand: set[Body] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        try:
            body = self._admit(scope, receive)
        except RefusedError as error:
            return await problem(error.status, str(error))(scope, receive, marked)
        self._in_hand.add(body)
        try:
            await self._app(scope, body, marked)
        finally:
            self._in_hand.discard(body)

    def _admit(self, scope: Scope, receive: Receive) -> Body:
        headers = Headers(scope=scope)
        address, port = scope.get("server") or (None, None)  # A Unix socket has no port.
        self._access.check_host(headers, address if port else None)
        if _is_public(scope):
            return Body(receive, MAX_JSON_BYTES)
        self._access.check_origin(headers)
        self._access.check_token(headers)
        is_write = scope["method"] == "POST" and scope["path"].endswith("/api/images")
        if is_write and not self._writable:
            raise RefusedError(403, "This service is read-only. Start it with --writable.")
        # Files are spooled to disk. Any other body is parsed in memory.
        is_upload = headers.get("content-type", "").lower().startswith("multipart/form-data")
        is_upload &= not scope["path"].endswith(("/api/synthesize", "/api/duplicates/discard"))
        most_bytes = self._limits.upload_bytes if is_upload else MAX_JSON_BYTES
        if int(headers.get("content-length", 0)) > most_bytes:
            raise RefusedError(413, too_long(most_bytes))
        if len(self._in_hand) >= self._limits.n_requests:
            self._make_room()
        return Body(receive, most_bytes)

    def _make_room(self) -> None:
        """Uploads that trickle must not keep everyone else out, so the slowest gives way."""
        if not (slow := [body for body in self._in_hand if body.is_slow]):
            raise busy("requests", self._limits.n_requests)
        slowest = min(slow, key=lambda body: body.bytes_per_s)
        slowest.drop()
        self._in_hand.remove(slowest)
