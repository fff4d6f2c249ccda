"""The memory budget: a cap on the peak resident size of the process and its children."""

import re
import weakref

from streampca.errors import InputError
from streampca.runtime import machine

MB = 10**6
_DEFAULT_BYTES = 1000 * MB
# Python with NumPy, SciPy and Dask loaded, and what the allocator and BLAS hold back.
BASE_BYTES = 130 * MB
CACHE_SHARE = 0.6  # Of what is left, for the store's cache while a query runs.
# Decoding a picture of up to this size needs no permission: every job's figures allow for it.
SMALL_PICTURE_BYTES = 16 * MB
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_set_aside = weakref.WeakKeyDictionary[object, int]()


def set_aside(owner: object, n_bytes: int) -> None:
    """Count memory that stays taken between jobs, such as a network's, while its owner lives."""
    _set_aside[owner] = n_bytes


def set_aside_bytes() -> int:
    return sum(_set_aside.values())


def parse_bytes(amount: str | int) -> int:
    """Bytes from 1_000_000, "512MB", "1.5G" or "2GiB"."""
    found = re.fullmatch(r"\s*(\d+\.?\d*)\s*([kmgt]?)(i?)b?\s*", str(amount).lower())
    if not found:
        raise InputError(f"{amount!r} is not an amount of memory. Write it like 512MB or 2GB.")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** _UNITS[found[2]])


def format_bytes(n_bytes: float) -> str:
    """Rounded up, so that the amount is enough when given back to `--memory`."""
    if n_bytes < MB:
        return f"{-(-n_bytes // 1000):.0f}kB"
    if n_bytes < 10_000 * MB:
        return f"{-(-n_bytes // MB):.0f}MB"
    return f"{-(-n_bytes // (1000 * MB)):.0f}GB"


def base_bytes() -> int:
    """What the process holds before any job."""
    return BASE_BYTES + set_aside_bytes()


def default_bytes(needed_bytes: int = 0) -> int:
    """The cap where the user gives none: 1 GB, or half as much again as a larger job needs.

    The 1 GB is beside what is set aside. Either way it leaves a quarter of what the machine,
    container or cluster job can give.
    """
    usual_bytes = int(min(_DEFAULT_BYTES + set_aside_bytes(), machine.memory_limit_bytes() * 0.75))
    if needed_bytes <= usual_bytes:
        return usual_bytes
    return min(needed_bytes * 3 // 2, machine.free_bytes() * 3 // 4)
