"""What a search can be asked for."""

from dataclasses import dataclass
from typing import Literal, get_args

from streampca.errors import check_choice, checked_count

MetricName = Literal["ssd", "cosine", "correlation"]
Space = Literal["pixels", "subspace"]
METRICS, SPACES = get_args(MetricName), get_args(Space)


@dataclass(frozen=True)
class Question:
    """The `n` nearest images. In the subspace, `k` keeps only the leading components."""

    n: int
    metric: str = "ssd"
    space: str = "pixels"
    k: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", checked_count("-n", self.n))
        check_choice("--metric", self.metric, METRICS)
        check_choice("--space", self.space, SPACES)
        if self.k is not None:
            object.__setattr__(self, "k", checked_count("-k", self.k))

    @property
    def ignores_gain(self) -> bool:
        """Whether the answer is the same in any units."""
        return self.metric != "ssd" and self.space == "pixels"
