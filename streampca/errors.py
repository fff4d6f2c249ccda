"""Every error that streampca raises on purpose, and the checks of arguments that raise them.

Each message says what, where and what next.
"""

import importlib
import math
import re
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from types import ModuleType
from typing import Any

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class StreamPCAError(Exception):
    """Base class. Front ends print the message and no traceback."""


class InputError(StreamPCAError, ValueError):
    """An argument, source or query cannot be used."""


class StoreError(StreamPCAError):
    """The store cannot be opened, read or written."""


class DamagedError(StoreError):
    """Stored bytes are missing, cut short or fail their checksum."""


class ConflictError(StoreError):
    """Another writer changed the store in a way that this work cannot be rebased on."""


class NoModelError(StreamPCAError):
    """The operation needs a model, and there is none."""


class NoVarianceError(InputError):
    """The images do not vary, so they have no principal components."""


class BudgetError(StreamPCAError):
    """The job cannot fit the memory budget."""


class NetworkError(StreamPCAError):
    """The network that embeds images cannot be had or run, or is not the store's own."""


class ClusterError(StreamPCAError):
    """The Dask cluster cannot run this job."""


class MissingExtraError(StreamPCAError, ImportError):
    """An optional dependency is not installed."""


def printable(text: str) -> str:
    """A user's text with control characters escaped, so that it cannot drive a terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or name the extra that provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the '{extra}' extra: install streampca[{extra}]."
        ) from error


def checked_number(value: Any, is_valid: Callable[[float], bool], rule: str) -> float:
    """`value` as Python's own int or float, which JSON can hold. `rule` says what is valid."""
    plain = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(plain, Real) and not isinstance(plain, bool):
        number = int(plain) if isinstance(plain, Integral) else float(plain)
        if is_valid(number):
            return number
    raise InputError(f"{rule}, not {value!r}.")


def checked_count(option: str, value: Any, least: int = 1) -> int:
    rule = f"{option} must be a whole number of at least {least}"
    return int(checked_number(value, lambda n: isinstance(n, int) and n >= least, rule))


def checked_seconds(option: str, value: Any) -> float:
    rule = f"{option} must be 0 or more seconds"
    return float(checked_number(value, lambda seconds: 0 <= seconds < math.inf, rule))


def check_choice(option: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{option} must be one of {', '.join(choices)}, not {value!r}.")
