"""Arrays that a running job parks in the store: for its tasks, and for its own resumption."""

import contextlib
import functools
import io
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_128, xxh3_128_digest

from streampca.arrays import Array
from streampca.errors import ConflictError, StoreError
from streampca.io.storage import DiskFullError
from streampca.store.layout import SCRATCH
from streampca.store.log import Store

CHECKPOINT_AFTER_S = 10.0
_DIGEST_BYTES = 16


def _pack(arrays: Sequence[Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, *arrays)
    return xxh3_128_digest(buffer.getbuffer()) + buffer.getvalue()


def _unpack(store: Store, key: str) -> list[Array] | None:
    """None if the arrays are absent or damaged."""
    data = memoryview(store.storage.read(key) or b"")
    if data[:_DIGEST_BYTES] != xxh3_128_digest(data[_DIGEST_BYTES:]):
        return None
    return list(np.load(io.BytesIO(data[_DIGEST_BYTES:])).values())


def _fetch(store: Store, key: str) -> list[Array]:
    if (arrays := _unpack(store, key)) is None:
        raise ConflictError(f"{store.name}/{key} was cleared while a task needed it.")
    return arrays


@contextlib.contextmanager
def parked(store: Store, arrays: Sequence[Array]) -> Iterator[Callable[[], Sequence[Array]]]:
    """A function that fetches `arrays` from the store, for a cluster's tasks to call."""
    key = f"{SCRATCH}/{store.storage.new_name()}"
    store.storage.write(key, _pack(arrays))
    try:
        yield functools.partial(_fetch, store, key)
    finally:
        with contextlib.suppress(StoreError):
            store.storage.delete(key)


class Journal:
    """The results of a long job's tasks, which a rerun takes up however it cuts its own."""

    def __init__(self, store: Store, job: str) -> None:
        self._store, self._mark = store, xxh3_128(job.encode()).hexdigest()

    def _keys(self) -> list[str]:
        names = self._store.storage.names(SCRATCH)
        return [f"{SCRATCH}/{name}" for name in names if f"-{self._mark}" in name]

    def saved(self) -> Iterator[list[Array]]:
        return filter(None, (_unpack(self._store, key) for key in self._keys()))

    def save(self, arrays: Sequence[Array]) -> None:
        name = self._store.storage.new_name(self._mark + os.urandom(4).hex())
        self._store.storage.replace(f"{SCRATCH}/{name}", _pack(arrays))

    def clear(self) -> None:
        self._store.storage.delete(*self._keys())


class Checkpoints:
    """The results of a long job's passes, under a hash of all that they depend on.

    The solver is deterministic, so the same command asks for the same passes and finds them done.
    """

    def __init__(self, store: Store, job: str) -> None:
        self._store, self._job = store, job.encode()
        self._began_s = time.monotonic()
        self._saved = {name.partition("-")[2]: name for name in store.storage.names(SCRATCH)}
        self._used: list[str] = []
        self.n_resumed = 0

    def recall(self, inputs: Sequence[Array], run: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        digest = xxh3_128(self._job)
        for array in inputs:
            digest.update(np.ascontiguousarray(array).data)
        if name := self._saved.get(digest.hexdigest()):
            self._used.append(name)
            if (found := _unpack(self._store, f"{SCRATCH}/{name}")) is not None:
                self.n_resumed += 1
                return found
        result = run()
        if self.n_resumed or time.monotonic() - self._began_s > CHECKPOINT_AFTER_S:
            self._used.append(self._store.storage.new_name(digest.hexdigest()))
            with contextlib.suppress(DiskFullError):  # The job's result may still fit.
                self._store.storage.replace(f"{SCRATCH}/{self._used[-1]}", _pack(result))
        return result

    def clear(self) -> None:
        self._store.storage.delete(*(f"{SCRATCH}/{name}" for name in self._used))
