"""Scored boxes in a scene, and the suppression of those that overlap."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampca.io.records import Record


class Box(NamedTuple):
    """In the scene's pixels; (x, y) is the top left."""

    score: float
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Detection(Record):
    """A box in the scene's pixels, with (x, y) its top left, and the stored image most like it.

    `score` is the correlation of their fine detail and edges: 1 for the same picture.
    `is_clutter` says that it is no higher than the scene would give without the object.
    """

    x: int
    y: int
    width: int
    height: int
    score: float
    name: str
    label: str | None
    position: int
    is_clutter: bool

    python_only = ("position",)


def best_first(boxes: Iterable[Box]) -> list[Box]:
    return sorted(boxes, key=lambda box: (-box.score, box.y, box.x, box.width))


def suppress(boxes: Iterable[Box], n: int, *, nested: bool) -> list[Box]:
    """The best `n` boxes of which none overlaps a better one by more than half.

    That is half of the smaller box or, where `nested` boxes may stay, half of the larger.
    """
    ranked = best_first(boxes)
    _, x, y, width, height = np.array(ranked).reshape(-1, 5).T
    area, free = width * height, np.ones(len(ranked), bool)
    kept: list[Box] = []
    while len(kept) < n and free.any():
        box = ranked[int(free.argmax())]
        kept.append(box)
        across = np.minimum(x + width, box.x + box.width) - np.maximum(x, box.x)
        down = np.minimum(y + height, box.y + box.height) - np.maximum(y, box.y)
        whole = (np.maximum if nested else np.minimum)(area, box.width * box.height)
        free &= across.clip(0) * down.clip(0) <= whole / 2
    return kept
