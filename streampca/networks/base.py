"""What all networks have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from hashlib import shake_128
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.embedding import N_PROBE_VALUES, N_PROBES, Embedding
from streampca.errors import NetworkError

if TYPE_CHECKING:
    from PIL.Image import Image

_PROBE_SIDE = 224


class Runners(NamedTuple):
    """The threads of one process that run a network, each on a batch of its own."""

    n_threads: int = 1
    cores_each: int = 1


class Network(ABC):
    """It takes inputs, which are (H, W) or (H, W, 3) uint8 pictures of any size."""

    @abstractmethod
    def batches(self, inputs: Sequence[Array], runners: Runners) -> Iterator[Array]:
        """The inputs' embeddings, a few at a time and in order. It is thread-safe."""

    @property
    @abstractmethod
    def embedding(self) -> Embedding:
        """Its record. The first use loads the network, and runs it on the probes."""

    def runners(self, n_cores: int, room_bytes: float, weights_bytes: int | None) -> Runners:
        """Set aside its memory in this process, with as many runners as suit `room_bytes`."""
        return Runners()

    def _probed(self, model: str, runners: Runners, **facts: Any) -> Embedding:
        vectors = np.concatenate(list(self.batches(_probes(), runners)), dtype=np.float64)
        n_values = vectors.shape[1]
        bits = np.frombuffer(shake_128(b"streampca networks").digest(n_values), np.uint8)
        signs = np.unpackbits(bits).reshape(n_values, N_PROBE_VALUES) * 2.0 - 1
        sketch = (float(f"{value:.7g}") for value in (vectors @ signs).flat)
        return Embedding(model, n_values, tuple(sketch), **facts)


def _probes() -> list[Array]:
    """Coloured waves, each with its own brightness, direction and scale."""
    y, x, color = np.indices((_PROBE_SIDE, _PROBE_SIDE, 3))
    waves = (
        np.sin((n + 1) * x / 30 + color * n)
        * np.cos((N_PROBES - n) ** 2 * y / 40 + x * y * n / 4000)
        for n in range(N_PROBES)
    )
    return [(70 + 30 * n + 8 * color * n + 45 * w).astype(np.uint8) for n, w in enumerate(waves)]


def as_pictures(inputs: Sequence[Array]) -> list["Image"]:
    from PIL.Image import fromarray

    return [fromarray(one).convert("RGB") for one in inputs]


def checked_vectors(given: Any, n_pictures: int, name: str) -> Array:
    """What a network gave, as (n, d) float32."""
    try:
        vectors = np.asarray(given, np.float32)
    except (TypeError, ValueError, RuntimeError) as error:  # A tensor's own are among these.
        raise NetworkError(f"What {name} gave is not an array of numbers: {error}") from error
    if vectors.ndim != 2 or len(vectors) != n_pictures or not vectors.size:
        raise NetworkError(
            f"For {n_pictures} pictures, {name} gave an array of shape {vectors.shape}. It must "
            "give one row of numbers for each."
        )
    if not np.isfinite(vectors).all():
        raise NetworkError(f"An embedding from {name} holds NaN or infinity.")
    return vectors
