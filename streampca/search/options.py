"""What a search can be asked for."""

from collections.abc import Sequence
from numbers import Integral

from streampca.errors import InputError

METRICS = ("ssd", "cosine", "correlation")
SPACES = ("pixels", "subspace")


def check_choice(option: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{option} must be one of {', '.join(choices)}, not {value!r}.")


def check_count(option: str, value: object) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise InputError(f"{option} must be a whole number of at least 1, not {value!r}.")


def check_search(n: int, metric: str, space: str) -> None:
    check_count("-n", n)
    check_choice("--metric", metric, METRICS)
    check_choice("--space", space, SPACES)
