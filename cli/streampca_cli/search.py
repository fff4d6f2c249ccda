"""The command that finds the stored images nearest to a query."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from streampca_cli.common import Decorator, force_option, paths, stacked, store_command
from streampca_cli.output import Skips, say, short, show, show_json, show_table

if TYPE_CHECKING:
    from streampca import Archive


def count_option(default: int, meaning: str) -> Decorator:
    return click.option(
        "-n",
        type=click.IntRange(1),
        default=default,
        metavar="N",
        help=f"{meaning}  [default: {default}]",
    )


def choice_option(name: str, choices: str, meaning: str) -> Decorator:
    """The first of the space-separated `choices` is the default."""
    words = choices.split()
    return click.option(
        name, type=click.Choice(words), default=words[0], show_default=True, help=meaning
    )


def sheet_option(subject: str) -> Decorator:
    sheet = click.option(
        "--sheet", type=click.Path(), metavar="FILE", help=f"Draw {subject} in this picture."
    )
    return stacked(sheet, force_option)


metric_option = choice_option(
    "--metric", "ssd cosine correlation", "Cosine ignores gain; correlation ignores offset too."
)
space_option = choice_option(
    "--space", "pixels subspace", "Compare the images themselves, or their reconstructions."
)


@store_command(
    paths("images", "IMAGE"),
    count_option(5, "Matches for each image."),
    metric_option,
    space_option,
    sheet_option("the queries beside their matches"),
    reads=True,
)
def match(
    archive: Archive,
    images: tuple[str, ...],
    n: int,
    metric: str,
    space: str,
    sheet: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Find the stored images nearest to each image, exactly.

    \b
    Example:
      streampca match faces.zarr who.jpg -n 10 --sheet hits.png
    """
    skips, n_answered = Skips(), 0
    if sheet:
        results = iter(
            archive.match(
                images, n, metric=metric, space=space, sheet=sheet, force=force, on_skip=skips
            )
        )
    else:
        results = archive.iter_match(images, n, metric=metric, space=space, on_skip=skips)
    for n_answered, result in enumerate(results, 1):
        if as_json:
            show_json([result])
            continue
        if n_answered > 1:
            show()
        elif result.model_version is not None:
            say(f"In the subspace of model version {result.model_version}.")
        show(short(result.query))
        rows = ((m.distance, m.label, short(m.name)) for m in result.matches)
        show_table(rows, (metric, "label", "name"), "  ")
    if sheet:
        say(f"Wrote {sheet}.")
    skips.finish(n_answered)
