"""`outliers`."""

from __future__ import annotations

from typing import Any

import streampca
from streampca_cli import option
from streampca_cli.option import store_command
from streampca_cli.output import say, short, show_json, show_table

# The title of each field that the table for people shows, before the name.
_MEASURED = {"rms": "rms residual", "distance": "distance", "label": "label"}
_TITLES = {
    "overall": {"score": "score", "kind": "kind", **_MEASURED},
    "label": {"score": "score", "label": "label", "likelier_label": "likelier"},
}


@store_command(
    option.count(20, "Images to list."),
    option.choice(
        "--by",
        "overall residual distance label",
        "How odd an image is to a model that has not seen it, what the subspace leaves, the "
        "distance within it, or how much its neighbours disagree with its label.",
    ),
    option.table("the outliers"),
    option.sheet("the outliers"),
    reads=True,
)
def outliers(archive: streampca.Archive, **options: Any) -> None:
    """List the images that do not belong, or whose labels look wrong.

    \b
    Examples:
      streampca outliers faces.zarr -n 12 --sheet odd.png
      streampca outliers faces.zarr --by label -o doubts.csv
    """
    found = archive.outliers(**options)
    show_json(found)
    titles = _TITLES.get(options["by"], _MEASURED)
    rows = [(*(getattr(one, field) for field in titles), short(one.name)) for one in found]
    if rows:
        show_table(rows, (*titles.values(), "name"))
    elif options["by"] == "label":
        say("No image's neighbours favour another label.")
    for path in filter(None, (options["output"], options["sheet"])):
        say(f"Wrote {path}.")
