"""A user's own function as the network."""

import functools
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from streampca.arrays import Array
from streampca.embedding import Embedding
from streampca.networks.base import Network, Runners, as_pictures, checked_vectors

_BATCH_PICTURES = 32


class Function(Network):
    """The function takes a list of RGB Pillow images. One thread calls it at a time."""

    def __init__(self, function: Callable[[list[Any]], Any]) -> None:
        self._function, self._lock = function, threading.Lock()
        self._name: str = getattr(function, "__name__", type(function).__name__)

    def __reduce__(self) -> tuple[Any, ...]:
        return _on_worker, (self._pickled,)

    @functools.cached_property
    def _pickled(self) -> bytes:
        import cloudpickle

        return bytes(cloudpickle.dumps(self._function))

    def batches(self, inputs: Sequence[Array], runners: Runners) -> Iterator[Array]:
        for first in range(0, len(inputs), _BATCH_PICTURES):
            pictures = as_pictures(inputs[first : first + _BATCH_PICTURES])
            with self._lock:
                given = self._function(pictures)
                # A copy, as the function may fill the same array each time.
                vectors = checked_vectors(given, len(pictures), f"the function {self._name}").copy()
            yield vectors

    @functools.cached_property
    def embedding(self) -> Embedding:
        return self._probed(self._name, Runners())


@functools.lru_cache(maxsize=1)
def _on_worker(pickled: bytes) -> Function:
    """A cluster's tasks share one copy of the function, and so of any model that it holds."""
    return Function(pickle.loads(pickled))
