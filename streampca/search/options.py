"""What a search can be asked for."""

from streampca.errors import check_choice, checked_count

METRICS = ("ssd", "cosine", "correlation")
SPACES = ("pixels", "subspace")


def check_search(n: int, metric: str, space: str) -> None:
    checked_count("-n", n)
    check_choice("--metric", metric, METRICS)
    check_choice("--space", space, SPACES)
