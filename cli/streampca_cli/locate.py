"""The command that finds objects in scenes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from streampca_cli.common import force_option, parsed, paths, store_command
from streampca_cli.output import Skips, say, short, show_json, show_table
from streampca_cli.search import count_option

if TYPE_CHECKING:
    from streampca import Archive


def _scales(text: str) -> tuple[float, float]:
    from streampca.recognition.locate.options import parse_scales

    return parse_scales(text)


@store_command(
    paths("scenes", "SCENE"),
    count_option(1, "Detections in each scene."),
    click.option(
        "--scales",
        default="1",
        metavar="LOW:HIGH",
        callback=parsed(_scales),
        help="The objects' size against the stored size, such as 0.5:2.  [default: 1]",
    ),
    click.option(
        "--draw",
        type=click.Path(),
        metavar="DIR",
        help="Write each scene with its boxes, and a heat map, in this folder.",
    ),
    force_option,
    reads=True,
)
def locate(
    archive: Archive,
    scenes: tuple[str, ...],
    n: int,
    scales: tuple[float, float],
    draw: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Find objects like the stored images in larger pictures.

    \b
    Example:
      streampca locate faces.zarr party.jpg -n 5 --scales 0.5:2 --draw found/
    """
    skips = Skips()
    results = archive.locate(scenes, n, scales=scales, draw=draw, force=force, on_skip=skips)
    rows = [
        (short(one.scene), d.x, d.y, d.width, d.height, d.score, d.label, short(d.name))
        for one in results
        for d in one.detections
    ]
    if as_json:
        show_json(results)
    elif rows:
        show_table(rows, ("scene", "x", "y", "width", "height", "score", "label", "most like"))
    for one in results:
        if not one.detections:
            say(f"Nothing found in {short(one.scene)}: it is flat, or too small for --scales.")
    if draw and results:
        say(f"Drew the boxes and heat maps in {draw}.")
    skips.finish(len(results))
