"""Checking the numbers and choices that callers give. NumPy's scalars become Python's own."""

from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from streampca.errors import InputError


def checked_number(value: Any, is_valid: Callable[[float], bool], rule: str) -> float:
    """`value` as Python's own int or float, which JSON can hold. `rule` says what is valid."""
    plain = value.item() if isinstance(value, np.ndarray | np.bool) and not value.ndim else value
    if isinstance(plain, Real) and not isinstance(plain, bool):
        number = int(plain) if isinstance(plain, Integral) else float(plain)
        if is_valid(number):
            return number
    raise InputError(f"{rule}, not {value!r}.")


def checked_count(option: str, value: Any, least: int = 1) -> int:
    rule = f"{option} must be a whole number of at least {least}"
    return int(checked_number(value, lambda n: isinstance(n, int) and n >= least, rule))


def check_choice(option: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{option} must be one of {', '.join(choices)}, not {value!r}.")
