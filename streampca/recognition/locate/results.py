"""What `locate` returns."""

from dataclasses import dataclass

from streampca.io.records import Record


@dataclass(frozen=True)
class Detection(Record):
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

    python_only = ("position",)


@dataclass(frozen=True)
class Located(Record):
    """One scene's detections, best first, and the pictures that were drawn of it."""

    scene: str
    detections: list[Detection]
    drawn: tuple[str, ...] = ()

    optional = ("drawn",)
