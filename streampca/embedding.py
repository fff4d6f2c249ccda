"""What a store records of the network that embeds its images."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from streampca.arrays import Array

# From n inputs, which are (H, W) or (H, W, 3) uint8 pictures, to their (n, d) float32 embeddings.
Embed = Callable[[Sequence[Array]], Array]
N_PROBES, N_PROBE_VALUES = 4, 8
# As a share of the probes' spread about their mean. Measured: bfloat16 moves DINOv2's by 0.02, and
# an unrelated network's are more than 1 away.
_PROBE_TOLERANCE = 0.1
_BICUBIC = 3  # Pillow's number for that filter.


@dataclass(frozen=True)
class Embedding:
    """A network is known by the digest of its weights, and by its `probe`.

    The probe is a sketch of its vectors for a few fixed pictures. It tells functions apart, which
    have no weights to read, and so it does models that differ only in their preprocessing.
    """

    model: str  # Its name on the hub, its folder, or a function's name.
    n_values: int
    probe: tuple[float, ...]
    digest: str | None = None  # None for a function.
    revision: str | None = None  # The hub's commit.
    weights_bytes: int = 0
    # The model's first step resizes a picture, to this (width, height) or to this shortest side.
    size: tuple[int, int] | None = None
    shortest_side: int | None = None
    resample: int = _BICUBIC

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Embedding":
        size = data["size"] and tuple(data["size"])
        return cls(**{**data, "probe": tuple(data["probe"]), "size": size})

    @property
    def can_be_found(self) -> bool:
        """Whether `model` leads to the network: on the hub, or in a folder of this system."""
        return self.digest is not None and (self.revision is not None or os.path.isabs(self.model))

    @property
    def without_path(self) -> "Embedding":
        """With only the last name of a folder, whichever kind of slash its path has."""
        is_folder = self.digest is not None and self.revision is None
        return replace(self, model=PureWindowsPath(self.model).name) if is_folder else self

    def describe(self) -> str:
        if self.digest is None:
            return f"the function {self.model}"
        return f"{self.model} (weights {self.digest[:12]})"

    def is_same(self, other: "Embedding") -> bool:
        """Whether both give the same vectors, but for rounding."""
        if (self.digest, self.n_values) != (other.digest, other.n_values):
            return False
        ours, theirs = (np.reshape(one.probe, (N_PROBES, -1)) for one in (self, other))
        spread = np.linalg.norm(ours - ours.mean(axis=0))
        return bool(np.linalg.norm(ours - theirs) <= _PROBE_TOLERANCE * spread)

    @property
    def is_shrinking(self) -> bool:
        """Whether pictures can be shrunk for it. Otherwise it is given them whole."""
        return bool(self.size or self.shortest_side)

    def input_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The size at which a picture is kept for the network. Enlarging is left to the model."""
        wanted = self.size or size
        if side := self.shortest_side:
            wanted = int(side * size[0] / min(size)), int(side * size[1] / min(size))
        return min(size, wanted, key=math.prod)
