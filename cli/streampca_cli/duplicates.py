"""`duplicates`."""

from __future__ import annotations

from typing import Any

import click

import streampca
from streampca_cli import option
from streampca_cli.option import store_command
from streampca_cli.output import counted, say, short, show, show_json


@store_command(
    option.typed(
        "--threshold",
        "RMS",
        click.FloatRange(0),
        "The greatest root-mean-square pixel difference; 0 for identical images.  "
        "[default: 4% of the pixels' range]",
    ),
    option.sheet("the largest groups"),
    reads=True,
)
def duplicates(archive: streampca.Archive, sheet: str | None, **options: Any) -> None:
    """List groups of near-identical images. Nothing is deleted.

    \b
    Example:
      streampca duplicates photos.zarr --sheet copies.png
    """
    groups = archive.duplicates(sheet=sheet, **options)
    show_json(groups)
    for number, group in enumerate(groups, 1):
        show(f"Group {number:,}: {len(group.names):,} images")
        for name in group.names:
            show(f"  {short(name)}")
    if groups:
        n_images = sum(len(group.names) for group in groups)
        say(
            f"{n_images:,} images in {counted(len(groups), 'group')}, at --threshold "
            f"{groups[0].threshold:.4g}."
        )
    else:
        say("No duplicates.")
    if sheet:
        say(f"Wrote {sheet}.")
