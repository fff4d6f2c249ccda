"""What a search can be asked for."""

from typing import Literal, get_args

from streampca.errors import check_choice, checked_count

MetricName = Literal["ssd", "cosine", "correlation"]
Space = Literal["pixels", "subspace"]
METRICS, SPACES = get_args(MetricName), get_args(Space)


def check_search(n: int, metric: str, space: str) -> None:
    checked_count("-n", n)
    check_choice("--metric", metric, METRICS)
    check_choice("--space", space, SPACES)
