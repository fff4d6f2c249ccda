"""Printing: results on standard output, and messages on standard error.

A command shows its results both as records and as text. `--json` decides which of them is printed.
"""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

import click

from streampca.errors import printable
from streampca.io import urls

if TYPE_CHECKING:
    from streampca.pca.model import Drift

_MAX_SKIPS_SHOWN = 50


class HasJson(Protocol):
    def to_json(self) -> dict[str, Any]: ...


def say(message: str) -> None:
    click.echo(printable(message), err=True)


def is_json() -> bool:
    return bool(click.get_current_context().params["as_json"])


def show(line: str = "") -> None:
    if not is_json():
        click.echo(printable(line))


def show_json(records: Iterable[HasJson | dict[str, Any]]) -> None:
    """One object a line. Without `--json`, `records` is not read."""
    for record in records if is_json() else ():
        form = record if isinstance(record, dict) else record.to_json()
        sys.stdout.write(json.dumps(form) + "\n")
    sys.stdout.flush()


def short(name: str) -> str:
    """An image's name, relative to the working folder where it is inside that."""
    return name.removeprefix(_prefix(os.getcwd()))


@lru_cache(maxsize=1)
def _prefix(folder: str) -> str:
    """Windows gives the working folder as it was typed: in any letter case, or through a link."""
    return urls.real_path(folder).rstrip("/") + "/"


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "-" if value is None else printable(str(value))


def show_table(rows: Iterable[Sequence[Any]], titles: Sequence[str] = (), indent: str = "") -> None:
    """Aligned columns. Under titles, numbers go to the right."""
    if is_json():
        return
    rows = list(rows)
    lines = [[cell(value) for value in row] for row in ([titles, *rows] if titles else rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    columns = zip(*rows, strict=True) if rows else [()] * len(widths)
    right = [bool(titles) and any(isinstance(v, int | float) for v in column) for column in columns]
    for line in lines:
        cells = (
            t.rjust(w) if r else t.ljust(w) for t, w, r in zip(line, widths, right, strict=True)
        )
        click.echo(indent + "  ".join(cells).rstrip())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_drift(drift: "Drift") -> str:
    text = f"the last update turned the subspace by {drift.turn_degrees:.2g} degrees"
    if drift.new_explained is None:
        return text
    return (
        f"{text}; the old basis explained {drift.new_explained:.1%} of the new images, and "
        f"{drift.old_explained:.1%} of its own"
    )


class Skips:
    """Reports unreadable images as they come; pass it as `on_skip`. `finish` sets exit status 3."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, skipped: Any) -> None:
        self.count += 1
        if self.count <= _MAX_SKIPS_SHOWN:
            say(f"Skipped {short(skipped.name)}: {skipped.reason.rstrip('.')}.")

    def finish(self, n_answered: int = 1) -> None:
        """Exit with 3 if anything was skipped, or with 1 if that left nothing to answer."""
        if self.count > _MAX_SKIPS_SHOWN:
            say(f"Skipped {self.count - _MAX_SKIPS_SHOWN:,} more.")
        if self.count:
            click.get_current_context().exit(3 if n_answered else 1)
