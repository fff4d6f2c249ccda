"""Natural order, in which the numbers in names count as numbers: `f_2` comes before `f_10`."""

import re
from collections.abc import Iterable

_NUMBER = re.compile(r"0*([0-9]+)")
_AS_ZEROS = str.maketrans("123456789", "0" * 9)


def natural_key(name: str) -> str:
    """Text that sorts naturally. Each number is led by its length, so that longer is greater."""
    return _NUMBER.sub(lambda found: f"0{chr(len(found[1]))}{found[1]}", name)


def series_of(name: str) -> str:
    """What is left of a name without its numbers, which the files of a numbered series share."""
    return _NUMBER.sub("0", name)


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Names that differ only in leading zeros keep their plain order."""
    ordered = sorted(names)
    # Where the digits of all names line up, the plain order is the natural one, and much quicker.
    if len(set("\0".join(ordered).translate(_AS_ZEROS).split("\0"))) > 1:
        ordered.sort(key=natural_key)
    return ordered
