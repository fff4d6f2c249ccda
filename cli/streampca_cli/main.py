"""The entry point: finds a command's module, and turns errors into one line."""

import gc
import importlib
import io
import os
import sys
import warnings
from typing import Any

import click

from streampca.errors import StreamPCAError, printable
from streampca.runtime import machine

# Each section of `--help` lists modules and their commands. A module loads when one is used.
_SECTIONS = {
    "Build": {"index": "index ingest fit update remove move merge watch"},
    "Ask": {
        "search": "match project reconstruct",
        "recognition": "classify evaluate locate",
    },
    "Clean": {"duplicates": "duplicates", "outliers": "outliers"},
    "Look": {"maintenance": "info export", "serve": "report serve"},
    "Maintain": {"maintenance": "history rollback verify compact", "main": "completion"},
}
_MODULES = {
    name: module
    for modules in _SECTIONS.values()
    for module, names in modules.items()
    for name in names.split()
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"streampca_cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, modules in _SECTIONS.items():
            names = " ".join(modules.values()).split()
            commands = [(name, self.get_command(ctx, name)) for name in names]
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{n:<11}", c.get_short_help_str(64)) for n, c in commands if c]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StreamPCAError as error:
            raise click.ClickException(printable(str(error))) from error
        except BrokenPipeError:
            raise  # click ends quietly.
        except OSError as error:
            raise click.ClickException(f"{error.strerror or error}.") from error
        except MemoryError as error:
            raise click.ClickException(
                "The machine ran out of memory. Try a lower --memory."
            ) from error
        except KeyboardInterrupt:
            click.echo(
                "Interrupted. What was committed is safe; the same command continues.", err=True
            )
            sys.stdout.flush()
            os._exit(1)  # Running tasks need not finish: a kill at any moment is safe.


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="streampca")
def cli() -> None:
    """PCA and exact search for image collections bigger than RAM.

    \b
    Example:
      streampca index faces.zarr photos/ -k 0.9
      streampca match faces.zarr who.jpg --sheet hits.png
    """


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands in a shell.

    \b
    Example:
      eval "$(streampca completion bash)"
    """
    from click.shell_completion import shell_complete

    shell_complete(cli, {}, "streampca", "_STREAMPCA_COMPLETE", f"{shell}_source")


def main() -> None:
    # Imports make many objects and little garbage, so collecting as often as usual only costs.
    gc.set_threshold(100_000)
    # BLAS starts a thread for each of the machine's cores, whatever a container's quota is.
    os.environ.setdefault("OMP_NUM_THREADS", str(machine.n_cores()))
    # Once it has freed a block, glibc reuses memory up to that size, where it would have had every
    # page of each 4 MB read fault anew. Chosen: four reads. These pages are never touched.
    bytes(16 << 20)
    warnings.filterwarnings("ignore", module="PIL")  # Of damaged tags in readable images.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows cannot hold every letter.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Patterns are ours to match, and those for `remove` are about stored names, not files.
        cli(prog_name="streampca", windows_expand_args=False)
    finally:
        gc.freeze()
