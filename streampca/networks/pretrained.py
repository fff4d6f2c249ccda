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
    _last_loaded: ClassVar["Pretrained | None"] = None  # It stays for a worker's next task.

    def __init__(self, name: str, revision: str | None, device: str | None) -> None:
        self._name, self._revision, self._device = name, revision, device
        self._transformer: Transformer | None = None
        self._own_bytes = self._runners_bytes = 0
        self._runners = Runners()

    @classmethod
    def shared(cls, name: str, revision: str | None, device: str | None) -> "Pretrained":
        with cls._lock:
            return cls._in_use.setdefault((name, revision, device), cls(name, revision, device))

    def __reduce__(self) -> tuple[Any, ...]:
        return Pretrained.shared, (self._name, self._revision, self._device)

    @functools.cached_property
    def _files(self) -> hub.ModelFiles:
        files = hub.find(self._name, self._revision)
        self._in_use[self._name, files.revision, self._device] = self  # As its stores will ask.
        return files

    def runners(self, n_cores: int, room_bytes: float, weights_bytes: int | None) -> Runners:
        weights_bytes = weights_bytes or self._files.weights_bytes
        # While the weights are converted, the file's and the new ones are both in memory.
        self._own_bytes = max(self._own_bytes, _LIBRARY_BYTES + 3 * weights_bytes // 2)
        each_bytes = int(_RUNNER_BYTES * math.sqrt(max(weights_bytes / _ITS_WEIGHTS_BYTES, 1)))
        # Half of what the model leaves is for decoding or searching.
        count = int(max(1, min(n_cores, (room_bytes - self._own_bytes) / 2 / each_bytes)))
        self._runners, self._runners_bytes = Runners(count, n_cores // count), count * each_bytes
        self._set_aside()
        return self._runners

    def _set_aside(self) -> None:
        budget.set_aside(self, self._own_bytes + self._runners_bytes)

    def _loaded(self) -> "Transformer":
        with self._lock:
            if self._transformer is None:
                before_bytes, folder = machine.resident_bytes(), self._files.folder
                for module in ("torch", "transformers"):
                    hub.required(module)
                from streampca.networks.transformer import Transformer

                self._transformer = Transformer(self._name, folder, self._device)
                Pretrained._last_loaded = self
                # A build for GPUs takes far more than was foreseen.
                self._own_bytes = max(self._own_bytes, machine.resident_bytes() - before_bytes)
                self._set_aside()
            return self._transformer

    def batches(self, inputs: Sequence[Array], runners: Runners) -> Iterator[Array]:
        return self._loaded().batches(inputs, runners)

    @functools.cached_property
    def embedding(self) -> Embedding:
        files, first_step = self._files, self._loaded().first_step()
        facts = {"revision": files.revision, "weights_bytes": files.weights_bytes}
        return self._probed(self._name, self._runners, digest=files.digest(), **facts, **first_step)
