"""What `outliers` says of one image."""

from dataclasses import dataclass

from streampca.io.records import Record

COLUMNS: dict[str, type] = {
    "name": str,
    "label": str,
    "score": float,
    "residual": float,
    "distance": float,
    "rms": float,
    "kind": str,
    "likelier_label": str,
}


@dataclass(frozen=True)
class Outlier(Record):
    """`score` is the measure that was asked for.

    `residual` is the sum of squared differences between the image and its reconstruction, and `rms`
    is the same as the difference of one value. `distance` is its Mahalanobis distance from the
    mean, within the subspace.
    """

    name: str
    label: str | None
    score: float
    residual: float
    distance: float
    position: int
    rms: float
    kind: str | None = None  # "blank" or "noise". Only the overall measure looks for these.
    likelier_label: str | None = None  # Only when ranking by label.

    python_only = ("position",)

    @property
    def reason(self) -> str | None:
        """What is wrong, in a word or two for people, where that is known."""
        return f"likely {self.likelier_label}" if self.likelier_label else self.kind
