"""Commands that put images through the model."""

from __future__ import annotations

import collections
import itertools
from typing import TYPE_CHECKING

import click

from streampca_cli.common import force_option, paths, store_command
from streampca_cli.output import Skips, cell, say, short, show_json, show_table

if TYPE_CHECKING:
    from streampca import Archive

_N_SHOWN = 5


@store_command(
    paths("images", "IMAGE"),
    click.option(
        "-o",
        "--output",
        type=click.Path(),
        metavar="FILE",
        help="Write the codes to a .npy or .csv file.",
    ),
    click.option("--whiten", is_flag=True, help="Scale each component to unit variance."),
    force_option,
    reads=True,
)
def project(
    archive: Archive,
    images: tuple[str, ...],
    output: str | None,
    whiten: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Give images' codes in the model.

    \b
    Example:
      streampca project faces.zarr new/ -o codes.csv
    """
    skips = Skips()
    results = archive.iter_project(images, output, whiten=whiten, force=force, on_skip=skips)
    first = list(itertools.islice(results, 1))
    if not first:
        skips.finish(0)
    results = itertools.chain(first, results)
    if as_json:
        show_json(results)
    elif output:
        collections.deque(results, maxlen=0)  # Taking the results writes them.
    else:
        more = " ..." if len(first[0].code) > _N_SHOWN else ""
        lines = (
            (short(r.query), r.residual, "  ".join(map(cell, r.code[:_N_SHOWN].tolist())) + more)
            for r in results
        )
        show_table(lines, ("query", "residual", "code"))
    if output:
        say(f"Wrote {output}.")
    skips.finish()


@store_command(
    paths("images", "IMAGE"),
    click.option(
        "-o",
        "--output",
        type=click.Path(),
        required=True,
        metavar="DIR",
        help="The folder for the pictures. Without --force, nothing in it is overwritten.",
    ),
    click.option(
        "-k", type=click.IntRange(0), metavar="K", help="Use only the first K components."
    ),
    force_option,
    reads=True,
)
def reconstruct(
    archive: Archive,
    images: tuple[str, ...],
    output: str,
    k: int | None,
    force: bool,
    as_json: bool,
) -> None:
    """Rebuild images from their codes.

    \b
    Example:
      streampca reconstruct faces.zarr who.jpg -o rebuilt/ -k 20
    """
    skips = Skips()
    results = archive.reconstruct(images, output, k=k, force=force, on_skip=skips)
    if as_json:
        show_json(results)
    elif results:
        show_table(
            ((short(r.query), r.residual, short(r.path or "")) for r in results),
            ("query", "residual", "written to"),
        )
    skips.finish(len(results))
