"""Replies, and the one place where errors become statuses."""

import json
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from PIL.Image import Image

from streampca.errors import BudgetError, InputError, NoModelError
from streampca.pictures import encode
from streampca.service.limits import RefusedError
from streampca.sources import TooLargeError

PICTURE_PX = 256
_STATUSES = ((TooLargeError, 413), (BudgetError, 413), (InputError, 422), (NoModelError, 409))
_ADVICE = {
    202: {"Retry-After": "1"},
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
}


def as_json(record: dict[str, Any], status: int = 200) -> Response:
    """In ASCII, as names may hold bytes that are not UTF-8. JSON has no infinity: it is null."""
    try:
        text = json.dumps(record, allow_nan=False)
    except ValueError:
        text = json.dumps(json.loads(json.dumps(record), parse_constant=lambda _: None))
    headers = {"Cache-Control": "no-store"} | _ADVICE.get(status, {})
    return Response(text, status, headers, "application/json")


def as_png(picture: Image, side_px: int = PICTURE_PX, cache: str = "no-store") -> Response:
    return Response(encode(picture, side_px), 200, {"Cache-Control": cache}, "image/png")


def with_peak(reply: Response, peak: float) -> Response:
    """A signed picture's scale runs from minus `peak` to `peak`."""
    reply.headers["Streampca-Peak"] = repr(peak)
    return reply


def problem(status: int, message: str) -> Response:
    return as_json({"detail": message}, status)


async def explain(_: Request, error: Exception) -> Response:
    """What is not the request's fault is the store's or the cluster's, and may pass."""
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return problem(422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}.")
    if isinstance(error, RefusedError):
        return problem(error.status, str(error))
    return problem(next((s for kind, s in _STATUSES if isinstance(error, kind)), 503), str(error))
