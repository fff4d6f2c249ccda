"""`outliers`."""

from __future__ import annotations

from typing import Any

import streampca
from streampca_cli import option
from streampca_cli.option import store_command
from streampca_cli.output import say, short, show_json, show_table


@store_command(
    option.count(20, "Images to list."),
    option.choice(
        "--by", "residual distance", "What the subspace leaves, or the distance within it."
    ),
    option.sheet("the outliers"),
    reads=True,
)
def outliers(archive: streampca.Archive, sheet: str | None, **options: Any) -> None:
    """List the images that the model explains worst.

    \b
    Example:
      streampca outliers faces.zarr -n 12 --sheet odd.png
    """
    found = archive.outliers(sheet=sheet, **options)
    show_json(found)
    rows = ((one.residual, one.distance, one.label, short(one.name)) for one in found)
    show_table(rows, ("residual", "distance", "label", "name"))
    if sheet:
        say(f"Wrote {sheet}.")
