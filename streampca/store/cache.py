"""A bounded cache of what was read or derived from write-once arrays."""

import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

_LEAST_BYTES = 16 << 20  # For catalogues. The interpreter's own allowance has room for this.


class Cache:
    """Least recently used first out. Keys name immutable arrays, so nothing goes stale."""

    def __init__(self, capacity_bytes: int = 64 << 20) -> None:
        self.wanted_bytes, self._ceiling_bytes = capacity_bytes, sys.maxsize
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._size_bytes = 0
        self._lock = threading.Lock()

    @property
    def capacity_bytes(self) -> int:
        return min(self.wanted_bytes, self._ceiling_bytes)

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: Any, size_bytes: int) -> None:
        size_bytes += 512  # Many tiny entries cost memory too.
        with self._lock:
            if key in self._entries or size_bytes > self.capacity_bytes:
                return
            self._entries[key] = (value, size_bytes)
            self._size_bytes += size_bytes
        self.trim(self.capacity_bytes)

    def resize(self, capacity_bytes: int) -> None:
        self.wanted_bytes = capacity_bytes
        self.trim(self.capacity_bytes)

    def make_way(self, free_bytes: int) -> None:
        """Whatever its size, stay within the memory that running jobs leave free."""
        self._ceiling_bytes = max(free_bytes, _LEAST_BYTES)
        self.trim(self.capacity_bytes)

    def trim(self, size_bytes: int) -> None:
        """Drop the oldest entries until no more than `size_bytes` remain."""
        with self._lock:
            while self._size_bytes > size_bytes:
                self._size_bytes -= self._entries.popitem(last=False)[1][1]

    def fetch(self, key: Hashable, make: Callable[[], T], size_bytes: int) -> T:
        value: T | None = self.get(key)
        if value is None:
            value = make()
            self.put(key, value, size_bytes)
        return value

    def clear(self) -> None:
        self.trim(0)
