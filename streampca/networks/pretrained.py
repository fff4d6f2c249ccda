"""A pretrained model as the network. A process holds one copy, which it loads when first needed."""

import functools
import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from streampca.arrays import Array
from streampca.embedding import Embedding
from streampca.networks import hub
from streampca.networks.base import Network, Runners
from streampca.runtime import budget, machine
from streampca.runtime.budget import MB

if TYPE_CHECKING:
    from streampca.networks.transformer import Transformer

# Measured with the CPU build and DINOv2-small, and rounded up: what importing PyTorch and
# `transformers` takes, and what one runner holds. The latter grows as the root of the weights.
_LIBRARY_BYTES = 330 * MB
_RUNNER_BYTES, _ITS_WEIGHTS_BYTES = 70 * MB, 88 * MB


class Pretrained(Network):
    _lock: ClassVar = threading.RLock()
    _in_use: ClassVar = weakref.WeakValueDictionary[tuple[str | None, ...], "Pretrained"]()
    _library_bytes: ClassVar = 0  # Once the libraries are loaded, as they then stay for good.

    def __init__(self, name: str, revision: str | None, device: str | None) -> None:
        self._name, self._revision, self._device = name, revision, device
        self._transformer: Transformer | None = None
        self._model_bytes = self._runners_bytes = 0
        self._runners = Runners()

    @classmethod
    def shared(cls, name: str, revision: str | None, device: str | None) -> "Pretrained":
        with cls._lock:
            return cls._in_use.setdefault((name, revision, device), cls(name, revision, device))

    def __reduce__(self) -> tuple[Any, ...]:
        return _on_worker, (self._name, self._revision, self._device)

    @functools.cached_property
    def _files(self) -> hub.ModelFiles:
        files = hub.find(self._name, self._revision)
        self._in_use[self._name, files.revision, self._device] = self  # As its stores will ask.
        return files

    def runners(self, n_cores: int, room_bytes: float, weights_bytes: int | None) -> Runners:
        weights_bytes = weights_bytes or self._files.weights_bytes
        # While the weights are converted, the file's and the new ones are both in memory.
        self._model_bytes = 3 * weights_bytes // 2
        each_bytes = int(_RUNNER_BYTES * math.sqrt(max(weights_bytes / _ITS_WEIGHTS_BYTES, 1)))
        # Half of what the model leaves is for decoding or searching.
        left_bytes = room_bytes - max(self._library_bytes, _LIBRARY_BYTES) - self._model_bytes
        count = int(max(1, min(n_cores, left_bytes / 2 / each_bytes)))
        self._runners, self._runners_bytes = Runners(count, n_cores // count), count * each_bytes
        self._set_aside()
        return self._runners

    def _set_aside(self) -> None:
        to_import_bytes = 0 if self._library_bytes else _LIBRARY_BYTES
        budget.set_aside(self, to_import_bytes + self._model_bytes + self._runners_bytes)

    def _loaded(self) -> "Transformer":
        with self._lock:
            if self._transformer is None:
                before_bytes, folder = machine.resident_bytes(), self._files.folder
                for module in ("torch", "transformers"):
                    hub.required(module)
                from streampca.networks.transformer import Transformer

                self._transformer = Transformer(self._name, folder, self._device)
                if not Pretrained._library_bytes:  # A build for GPUs takes more than was foreseen.
                    taken_bytes = machine.resident_bytes() - before_bytes - self._model_bytes
                    Pretrained._library_bytes = max(_LIBRARY_BYTES, taken_bytes)
                    budget.set_aside(Pretrained, Pretrained._library_bytes)
                self._set_aside()
            return self._transformer

    def batches(self, inputs: Sequence[Array], runners: Runners) -> Iterator[Array]:
        return self._loaded().batches(inputs, runners)

    @functools.cached_property
    def embedding(self) -> Embedding:
        files, first_step = self._files, self._loaded().first_step()
        facts = {"revision": files.revision, "weights_bytes": files.weights_bytes}
        return self._probed(self._name, self._runners, digest=files.digest(), **facts, **first_step)


@functools.lru_cache(maxsize=1)
def _on_worker(name: str, revision: str | None, device: str | None) -> Pretrained:
    """A cluster's worker keeps its model from one task to the next."""
    return Pretrained.shared(name, revision, device)
