"""A request's body as it arrives: within its limit of bytes, and not too slowly."""

import asyncio
import time

from fastapi import HTTPException
from starlette.types import Message, Receive

from streampca.service.limits import SLOW_BYTES_PER_S, STALL_S

# Counted as received from the start, so that a request that has only just come is not slow.
_HEAD_START_BYTES = 1 << 16


def too_long(most_bytes: int) -> str:
    return (
        f"The request is over the limit of {most_bytes:,} bytes. "
        "Send a smaller image, as the multipart field `image`."
    )


class Body:
    """Stands in for ASGI's `receive`."""

    def __init__(self, receive: Receive, most_bytes: int) -> None:
        self._receive, self._most_bytes = receive, most_bytes
        self._n_bytes, self._began_s = 0, time.monotonic()
        self._waiting: asyncio.Timeout | None = None
        self._is_whole = self._is_dropped = False

    @property
    def bytes_per_s(self) -> float:
        return (self._n_bytes + _HEAD_START_BYTES) / max(time.monotonic() - self._began_s, 1e-6)

    @property
    def is_slow(self) -> bool:
        """Whether the service is waiting for a sender that trickles."""
        is_awaited = self._waiting is not None and not (self._is_whole or self._waiting.expired())
        return is_awaited and self.bytes_per_s < SLOW_BYTES_PER_S

    def drop(self) -> None:
        """End a slow upload now, with a reply that says why."""
        assert self._waiting is not None
        self._is_dropped = True
        self._waiting.reschedule(0)

    async def __call__(self) -> Message:
        try:
            async with asyncio.timeout(STALL_S) as self._waiting:
                message = await self._receive()
        except TimeoutError:
            if not self._is_dropped:
                raise HTTPException(408, f"The upload paused for over {STALL_S:g} s.") from None
        finally:
            self._waiting = None
        if self._is_dropped:
            raise HTTPException(408, "The service is full, and this was its slowest upload.")
        self._is_whole = not message.get("more_body")
        self._n_bytes += len(message.get("body", b""))
        if self._n_bytes > self._most_bytes:
            raise HTTPException(413, too_long(self._most_bytes))
        return message
