"""Whether two texts, such as "m/s" and "m s-1", name the same unit. Nothing is ever converted."""

import functools
import re
from collections import Counter
from unicodedata import normalize

_SPELLINGS = {
    "k": "kelvin degk degkelvin",
    "degc": "c celsius centigrade degcelsius degcentigrade",
    "degf": "fahrenheit degfahrenheit",
    "m": "meter metre",
    "km": "kilometer kilometre",
    "cm": "centimeter centimetre",
    "mm": "millimeter millimetre",
    "um": "\u03bcm micron micrometer micrometre",
    "s": "sec second",
    "h": "hr hour",
    "d": "day",
    "yr": "year",
    "g": "gram",
    "kg": "kilogram",
    "pa": "pascal",
    "hpa": "hectopascal mb mbar millibar",
    "w": "watt",
    "j": "joule",
    "jy": "jansky",
    "count": "ct",
    "electron": "e",
    "%": "percent",
    "0.001": "psu",  # CF gives salinity this unit.
    "1": "dimensionless unitless fraction",
}
_SYMBOLS = {word: symbol for symbol, text in _SPELLINGS.items() for word in (symbol, *text.split())}
_NOT_GIVEN = ("", "-", "unknown", "none", "n/a")
_DEGREES = re.compile(r"(?:°|\bdeg(?:rees?)?)[ _.]*", re.IGNORECASE)
_POWER_OF_TEN = re.compile(r"\b10(?:\^|\*\*)\(?([-+]?\d+)\)?")
# A number, a word with its power, or a sign that says where a divisor begins or ends.
_TOKEN = re.compile(r"(\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)|([^\W\d]+|%)(?:\^|\*\*)?([-+]?\d+)?|([/()])")


def is_given(units: str) -> bool:
    return units.strip().lower() not in _NOT_GIVEN


def are_compatible(one: str, other: str) -> bool:
    """True also where either names no unit."""
    return not (is_given(one) and is_given(other)) or _powers(one) == _powers(other)


@functools.lru_cache(maxsize=64)
def _powers(units: str) -> frozenset[tuple[str, int]]:
    """Each symbol in a product of units, with its power."""
    text = normalize("NFKC", units).replace("\u2212", "-")  # Superscripts become plain.
    text = _DEGREES.sub("deg", text.replace(" per ", "/").replace("(0 - 1)", "1"))
    text = _POWER_OF_TEN.sub(r"1e\1", text).replace("Wm-", "W m-")
    powers, signs, sign = Counter[str](), [1], 1  # `signs` has one for each open bracket.
    for number, word, power, mark in _TOKEN.findall(text):
        if mark == "(":
            signs.append(sign)
        elif mark == ")":
            signs = signs[:-1] or [1]
        elif not mark:
            powers[f"{float(number):g}" if number else _symbol(word)] += sign * int(power or 1)
        sign = -signs[-1] if mark == "/" else signs[-1]
    return frozenset((symbol, n) for symbol, n in powers.items() if n and symbol != "1")


def _symbol(word: str) -> str:
    """Files often have all capitals, so case counts only where it tells mega from milli."""
    folded = word.casefold()
    singular = folded if len(folded) <= 3 or folded in _SYMBOLS else folded.removesuffix("s")
    is_mega = word[0] == "M" and len(word) <= 3
    return _SYMBOLS.get(singular, f"M{folded[1:]}" if is_mega else singular)
