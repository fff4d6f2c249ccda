"""Sharing one memory budget among requests: those that need much of it wait their turn."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from streampca.archive import Archive
from streampca.runtime import machine


class Turns:
    """Hands out `room_bytes`, in the order of asking. A job that needs more than that runs alone.

    `on_change` is told the bytes that are free, so that the cache can make way.
    """

    def __init__(self, room_bytes: int, on_change: Callable[[int], None]) -> None:
        self._room_bytes = self._free_bytes = room_bytes
        self._on_change = on_change
        self._changed = threading.Condition()
        self._first_in_line = threading.Lock()  # Keeps small jobs from starving a large one.

    @contextmanager
    def turn(self) -> Iterator[Callable[[int], None]]:
        """A function that waits until the job holds so many bytes. They are its own to the end."""
        held_bytes = 0

        def reserve(n_bytes: int) -> None:
            nonlocal held_bytes
            if (n_bytes := min(n_bytes, self._room_bytes)) > held_bytes:
                # Two jobs that each kept a part while they waited for more would wait for ever.
                self._add(held_bytes)
                with self._first_in_line, self._changed:
                    self._changed.wait_for(lambda: self._free_bytes >= n_bytes)
                    self._add(-n_bytes)
                held_bytes = n_bytes

        try:
            yield reserve
        finally:
            if held_bytes:
                machine.release_freed_memory()
            self._add(held_bytes)

    @contextmanager
    def waiting(self, archive: Archive) -> Iterator[Archive]:
        """The archive, with jobs that wait until the memory that they need is free."""
        with self.turn() as reserve:
            yield archive.reserving(reserve)

    def _add(self, n_bytes: int) -> None:
        if n_bytes:
            with self._changed:
                self._free_bytes += n_bytes
                self._on_change(self._free_bytes)
                self._changed.notify_all()
