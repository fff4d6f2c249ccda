"""The arguments and options that commands share. Nothing here imports NumPy."""

import functools
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import click

import streampca
from streampca.errors import InputError
from streampca.runtime import budget

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

COUNT, PATH = click.IntRange(1), click.Path()


def stacked(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda f, d: d(f), reversed(decorators), command)


def parsed(
    names: str, metavar: str, parse: Callable[[str], Any], meaning: str, **more: Any
) -> Decorator:
    """A value that `parse` refuses is wrong usage. Here and below, spaces separate the `names`."""

    def callback(_context: Any, _parameter: Any, text: str | None) -> Any:
        try:
            return None if text is None else parse(text)
        except (InputError, ValueError) as error:
            raise click.BadParameter(str(error)) from None

    return click.option(*names.split(), metavar=metavar, callback=callback, help=meaning, **more)


def typed(names: str, metavar: str, kind: Any, meaning: str, **more: Any) -> Decorator:
    return click.option(
        *names.split(), metavar=metavar, type=kind, help=meaning, show_default=True, **more
    )


def flag(name: str, meaning: str) -> Decorator:
    return click.option(name, is_flag=True, help=meaning)


def count(default: int | None, meaning: str) -> Decorator:
    return typed("-n", "N", COUNT, meaning, default=default)


def one_of(name: str, choices: str, meaning: str, **more: Any) -> Decorator:
    return click.option(name, type=click.Choice(choices.split()), help=meaning, **more)


def choice(name: str, choices: str, meaning: str) -> Decorator:
    """The first of the space-separated `choices` is the default."""
    return one_of(name, choices, meaning, default=choices.split()[0], show_default=True)


def sheet(subject: str) -> Decorator:
    return stacked(typed("--sheet", "FILE", PATH, f"Draw {subject} in this picture."), force)


def within(meaning: str) -> Decorator:
    shown = "DISTANCE is as the table shows it: under ssd, an RMS difference."
    return typed("--within", "DISTANCE", click.FloatRange(0), f"{meaning} {shown}")


def table(subject: str) -> Decorator:
    return typed("-o --output", "FILE", PATH, f"Write {subject} to a .csv or .parquet file.")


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


_JSON = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
force = flag("--force", "Replace a file that streampca did not write.")
metric = choice(
    "--metric", "ssd cosine correlation", "Cosine ignores gain; correlation ignores offset too."
)
space = choice(
    "--space",
    "full pixels subspace",
    "Compare the images after any transform, as they are stored, or by their reconstructions.",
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
    parsed(
        "--memory",
        "SIZE",
        budget.parse_bytes,
        "The cap on peak memory, such as 512MB.  [default: 1GB, or what the job needs]",
    ),
    typed("--workers", "N", COUNT, "Tasks at once.  [default: one for each core]"),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
)
device = one_of("--device", "cpu cuda mps", "Where a network runs.  [default: the best there is]")
_NETWORK = stacked(
    typed("--embed", "FOLDER", str, "Where the store's own network is, if it is elsewhere now."),
    device,
)
_AT = typed("--at version", "VERSION", int, "Answer from an earlier version.")
_OPENING = ("version", "memory", "workers", "scheduler", "storage_options")


def paths(name: str, metavar: str, *, required: bool = True) -> Decorator:
    """Files, folders, globs or URLs."""
    shown = f"{metavar}..." if required else f"[{metavar}...]"
    return click.argument(
        name, metavar=shown, nargs=-1, required=required, type=click.Path(readable=False)
    )


def _model_file(path: str, opening: dict[str, Any], has_images: bool) -> Any:
    from streampca.archive.model_file import ModelFile

    del opening["workers"]
    if opening.pop("version") is not None or opening.pop("scheduler"):
        raise click.UsageError("--at and --scheduler are for a store. Drop them for a model file.")
    if not has_images:
        raise click.UsageError("A model file holds no images. Give one or more after it.")
    return ModelFile(path, **opening)


def _is_model_file(path: str) -> bool:
    from streampca.io import urls

    name = urls.canonical(path)
    return name.lower().endswith(".npz") and not os.path.isdir(name)


def store_command(
    *own: Decorator,
    heavy: bool = True,
    reads: bool = False,
    embeds: bool = False,
    takes_model: bool = False,
) -> Callable[[Command], click.Command]:
    """Make a command of STORE, its `own` parameters, `--json` and the shared options.

    The function gets the open `archive` and its own parameters. `heavy` adds the
    resources, `reads` adds `--at`, and `embeds` the options for embedding queries. With
    `takes_model`, STORE may be a model file.
    """

    def decorate(function: Command) -> click.Command:
        @functools.wraps(function)
        def run(store: str, **options: Any) -> None:
            del options["as_json"]  # `output.is_json` reads it from click's context.
            names = (*_OPENING, "embed", "device") if embeds else _OPENING
            opening = {name: options.pop(name) for name in names if name in options}
            if takes_model and _is_model_file(store):
                function(_model_file(store, opening, bool(options["images"])), **options)
                return
            with streampca.Archive(store, progress=sys.stderr.isatty(), **opening) as archive:
                function(archive, **options)

        shared = [_JSON, *[_AT] * reads, *[_NETWORK] * embeds, *[_RESOURCES] * heavy, _STORAGE]
        store = click.argument("store", type=click.Path(readable=False))
        return click.command()(stacked(store, *own, *shared)(run))

    return decorate
