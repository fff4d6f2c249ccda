"""What `locate` returns."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Detection:
    """A box in the scene's pixels, with (x, y) its top left, and the stored image most like it.

    `score` is the correlation of their fine detail and edges: 1 for the same picture.
    """

    x: int
    y: int
    width: int
    height: int
    score: float
    name: str
    label: str | None
    position: int

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "position"}


@dataclass(frozen=True)
class Located:
    """One scene's detections, best first, and the pictures that were drawn of it."""

    scene: str
    detections: list[Detection]
    drawn: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        record = {"scene": self.scene, "detections": [one.to_json() for one in self.detections]}
        return {**record, "drawn": list(self.drawn)} if self.drawn else record
