"""From `--embed` and `--device`, and a store's record, to the network that is to run."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.embedding import Embedding
from streampca.errors import InputError, NetworkError, check_choice
from streampca.networks import hub
from streampca.networks.base import Network, Runners
from streampca.networks.function import Function
from streampca.networks.pretrained import Pretrained
from streampca.runtime import budget
from streampca.runtime.compute import Compute
from streampca.runtime.progress import Advance

DEVICES = ("cpu", "cuda", "mps")
_JOB_BYTES = 120 * budget.MB  # About the least that a job takes beside the network.


@dataclass(frozen=True)
class Embedder:
    """Embeds inputs as one store's were. It goes to tasks, and loads nothing until it is called."""

    network: Network | None  # None where the store's was not given, and cannot be found.
    embedding: Embedding
    owner: str  # The store's name.
    runners: Runners
    advance: Advance | None = None  # Told of each batch that is done.

    def checked(self) -> Network:
        wanted = self.embedding
        if self.network is None and wanted.digest:
            raise NetworkError(
                f"{self.owner} was embedded by {wanted.describe()}, a model in a folder. Say "
                "where that is with --embed FOLDER, or `embed=` in Python."
            )
        if self.network is None:
            raise NetworkError(
                f"{self.owner} was embedded by {wanted.describe()}, which a store cannot keep. In "
                "Python, give it again as `embed=`."
            )
        if not wanted.is_same(found := self.network.embedding):
            same_name = found.describe() == wanted.describe()
            other = "that now gives other vectors" if same_name else f"not by {found.describe()}"
            raise NetworkError(
                f"{self.owner} was embedded by {wanted.describe()}, and {other}. Vectors from two "
                "networks cannot be compared. Use the store's own, or make a new store."
            )
        return self.network

    def __call__(self, inputs: Sequence[Array]) -> Array:
        done = []
        for vectors in self.checked().batches(inputs, self.runners):
            if vectors.shape[1] != self.embedding.n_values:
                raise NetworkError(
                    f"{vectors.shape[1]} values came from {self.embedding.describe()}, in place of "
                    f"its usual {self.embedding.n_values}. It must give as many for any picture."
                )
            done.append(vectors)
            if self.advance:
                self.advance(len(vectors))
        return np.concatenate(done)


class NetworkChoice:
    """What a user asked for. Without `embed`, a store's own record names the network."""

    def __init__(self, embed: Any = None, device: str | None = None) -> None:
        if device is not None:
            check_choice("--device", device, DEVICES)
        is_name = isinstance(embed, str | os.PathLike) and os.fspath(embed)
        if not (embed is None or is_name or callable(embed)):
            raise InputError(
                f"--embed takes a model's name, its folder or a function, not {embed!r}."
            )
        self._embed, self._device = embed, device
        self._name = hub.full_name(embed) if is_name else None
        self._network: Network | None = Function(embed) if callable(embed) else None
        self.is_asked_for = embed is not None  # Whether a store without embeddings should get them.

    def overruled(self, embed: Any, device: str | None) -> "NetworkChoice":
        """With those that are not None in place of its own."""
        choice = NetworkChoice(self._embed if embed is None else embed, device or self._device)
        choice.is_asked_for = self.is_asked_for or embed is not None
        if embed is None or embed is self._embed:  # A function need not be probed again.
            choice._network = self._network
        return choice

    def at_hand(self, earlier: "NetworkChoice") -> "NetworkChoice":
        """For later calls, which may use its network, but ask for no more than `earlier` did."""
        choice = self.overruled(None, None)
        choice.is_asked_for = earlier.is_asked_for
        return choice

    def new_embedding(self, local: Compute) -> Embedding:
        """The record of the network that was given, for a store that has none."""
        network = self._acquire(None)
        assert network is not None
        _runners(network, local, None)
        local.allow("Embedding", lambda _: _JOB_BYTES)
        return network.embedding

    def check(self, embedding: Embedding, owner: str, local: Compute) -> None:
        """Refuse a network that was given by another name than the store's, unless it is the same.

        The store's own is not loaded for this. It is checked before it embeds.
        """
        if self._embed is not None and self._name != embedding.model:
            self._embedder(embedding, owner, local).checked()

    def embedder(self, embedding: Embedding, owner: str, compute: Compute) -> Embedder:
        """Where it is to run in this process, its memory now counts against the budget."""
        self.check(embedding, owner, compute.local)
        return self._embedder(embedding, owner, compute)

    def _embedder(self, embedding: Embedding, owner: str, compute: Compute) -> Embedder:
        network, runners = self._acquire(embedding), Runners()
        if network and compute.is_local:
            runners = _runners(network, compute, embedding.weights_bytes)
        elif network:  # Each of a worker's threads has a task, and may keep one runner busy.
            runners = Runners(compute.workers)
        return Embedder(network, embedding, owner, runners)

    def _acquire(self, stored: Embedding | None) -> Network | None:
        """The network, which this choice then keeps alive.

        A store's own model comes at the revision that it had, whatever the hub has now.
        """
        own = stored.model if stored and stored.can_be_found else None
        if not callable(self._embed) and (name := self._name or own):
            revision = stored.revision if stored and name == own else None
            self._network = Pretrained.shared(name, revision, self._device)
        return self._network


def _runners(network: Network, local: Compute, weights_bytes: int | None) -> Runners:
    room_bytes = math.inf if local.memory_bytes is None else local.memory_bytes - budget.BASE_BYTES
    return network.runners(local.local_threads, room_bytes, weights_bytes)
