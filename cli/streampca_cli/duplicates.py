"""`duplicates`."""

from __future__ import annotations

import sys
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

import streampca
from streampca_cli import option
from streampca_cli.option import PATH, paths, store_command
from streampca_cli.output import Skips, counted, is_json, say, short, show, show_table

if TYPE_CHECKING:
    from streampca.recognition.copies.records import Group


@store_command(
    paths("images", "IMAGE", required=False),
    option.choice("--keep", "largest oldest newest", "Which file of a group comes first."),
    option.typed("--discard", "FILE", PATH, "List the copies that may be deleted in this file."),
    option.typed(
        "--threshold",
        "RMS",
        click.FloatRange(0),
        "Group by the root-mean-square difference of raw pixels instead; 0 for identical images.",
    ),
    option.table("a row for each image in a group"),
    option.sheet("the largest groups"),
    reads=True,
)
def duplicates(archive: streampca.Archive, images: tuple[str, ...], **options: Any) -> None:
    """Find copies of one picture, or the stored copies of each IMAGE. Nothing is deleted.

    \b
    Examples:
      streampca duplicates photos.zarr --sheet copies.png --discard copies.txt
      streampca duplicates train.zarr test/
    """
    skips = Skips()
    groups = archive.duplicates(images or None, on_skip=skips, **options)
    for number, group in enumerate(groups, 1):
        _show_group(number, group)
    sys.stdout.flush()
    say(_found_for_queries(groups) if images else _found(groups))
    if any(g.threshold is None and not m.confirmed for g in groups for m in g.members):
        say("Unconfirmed images may only look alike: their originals are out of reach.")
    if path := options["discard"]:
        n_listed = sum(len(group.discardable) for group in groups)
        n_left = sum(len(group.names) - 1 for group in groups) - n_listed
        left = f" It leaves off {n_left:,} that cannot be deleted safely." if n_left else ""
        say(f"Wrote {path}, which lists {counted(n_listed, 'file')}.{left} Nothing was deleted.")
    for path in filter(None, (options["output"], options["sheet"])):
        say(f"Wrote {path}.")
    skips.finish()


def _show_group(number: int, group: Group) -> None:
    from streampca.recognition.copies.records import RUN

    if is_json():
        sys.stdout.writelines(chain(group.json_pieces(), "\n"))
        return
    show(short(group.query or f"Group {number:,}: {len(group.names):,} images"))
    for at in range(0, len(group.members), RUN):
        members = enumerate(group.members[at : at + RUN], at)
        show_table(((group.role(i), m.size, short(m.name)) for i, m in members), indent="  ")


def _found(groups: list[Group]) -> str:
    if not groups:
        return "No duplicates."
    n_images, threshold = sum(len(group.names) for group in groups), groups[0].threshold
    rule = "" if threshold is None else f", at --threshold {threshold:.4g}"
    return f"{n_images:,} images in {counted(len(groups), 'group')}{rule}."


def _found_for_queries(groups: list[Group]) -> str:
    return f"The store has copies of {len(groups):,} of the images given."
