"""The arguments and options that commands share. Nothing here imports NumPy."""

import functools
import json
import sys
from collections.abc import Callable
from typing import Any

import click

from streampca.errors import InputError
from streampca.runtime import budget

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def stacked(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda f, d: d(f), reversed(decorators), command)


def parsed(parse: Callable[[str], Any]) -> Callable[[Any, Any, Any], Any]:
    """An option's callback, under which a value that `parse` refuses is wrong usage."""

    def callback(_context: Any, _parameter: Any, text: str | None) -> Any:
        try:
            return None if text is None else parse(text)
        except (InputError, ValueError) as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _storage_options(_context: Any, _parameter: Any, pairs: tuple[str, ...]) -> dict[str, Any]:
    options = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter("Write it as KEY=VALUE.")
        is_secret = any(word in key for word in ("key", "secret", "password", "token"))
        is_json = text.lower() in ("true", "false") or text.startswith(("{", "["))
        try:
            literal = text.lower() if text.isalpha() else text
            options[key] = (
                json.loads(literal) if is_json or (text.isdecimal() and not is_secret) else text
            )
        except ValueError:
            raise click.BadParameter(f"The value of {key} is not valid JSON.") from None
    return options


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
force_option = click.option(
    "--force", is_flag=True, help="Replace a file that streampca did not write."
)
_STORAGE = click.option(
    "--storage-option",
    "storage_options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_storage_options,
    help="An fsspec option for remote stores and sources. May be repeated.",
)
_RESOURCES = stacked(
    click.option(
        "--memory",
        metavar="SIZE",
        callback=parsed(budget.parse_bytes),
        help="The cap on peak memory, such as 512MB.  [default: 1GB, or what the job needs]",
    ),
    click.option(
        "--workers",
        type=click.IntRange(1),
        metavar="N",
        help="Tasks at once.  [default: one for each core]",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
)
_AT = click.option(
    "--at", "version", type=int, metavar="VERSION", help="Answer from an earlier version."
)
_OPENING = ("version", "memory", "workers", "scheduler", "storage_options")


def paths(name: str, metavar: str) -> Decorator:
    """One or more files, folders, globs or URLs."""
    return click.argument(
        name, metavar=f"{metavar}...", nargs=-1, required=True, type=click.Path(readable=False)
    )


def store_command(
    *own: Decorator, heavy: bool = True, reads: bool = False
) -> Callable[[Command], click.Command]:
    """Make a command of STORE, its `own` parameters, `--json` and the shared options.

    The function gets the open `archive`, `as_json` and its own parameters. `heavy` adds the
    resources, and `reads` adds `--at`.
    """

    def decorate(function: Command) -> click.Command:
        @functools.wraps(function)
        def run(store: str, **options: Any) -> None:
            from streampca import Archive

            opening = {name: options.pop(name) for name in _OPENING if name in options}
            with Archive(store, progress=sys.stderr.isatty(), **opening) as archive:
                function(archive, **options)

        shared = [json_option, *[_AT] * reads, *[_RESOURCES] * heavy, _STORAGE]
        store = click.argument("store", type=click.Path(readable=False))
        return click.command()(stacked(store, *own, *shared)(run))

    return decorate
