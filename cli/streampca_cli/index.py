"""`index`, and the other commands that change the images or the model."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import click

import streampca
from streampca.io import urls
from streampca_cli import option
from streampca_cli.index_options import DRY_RUN, FIT, INGEST, NO_REFIT, UPDATE
from streampca_cli.index_output import finish_model, report, report_indexed, show_model, show_plan
from streampca_cli.option import paths, store_command
from streampca_cli.output import counted, say, show, show_json


def _sources(options: dict[str, Any]) -> dict[str, Any]:
    """The options, with None for no SOURCE."""
    if not (options["sources"] or options["labels"] or options["embed"]):
        raise click.UsageError("Give a SOURCE, or --labels or --embed for the stored images.")
    return options | {"sources": options["sources"] or None}


@store_command(
    paths("sources", "SOURCE", required=False),
    INGEST,
    FIT,
    UPDATE,
    DRY_RUN,
    option.flag("--prune", "Remove images whose files are gone."),
)
def index(archive: streampca.Archive, dry_run: bool, **options: Any) -> None:
    """Add images, then fit or update the model.

    A SOURCE is a file, folder, glob, URL or array, or - for paths on standard input. Run it again
    to take in what is new, and to follow files that have moved. With no SOURCE, --labels relabels
    the stored images.

    \b
    Example:
      streampca index faces.zarr photos/ -k 0.9
    """
    options = _sources(options)
    if dry_run:
        for name in ("forget", "reindex", "refit", "prune"):
            del options[name]
        show_plan(archive.plan(**options))
    else:
        report_indexed(archive.index(**options)).finish()


@store_command(paths("sources", "SOURCE", required=False), INGEST)
def ingest(archive: streampca.Archive, **options: Any) -> None:
    """Add images, and leave the model as it is.

    A SOURCE is a file, folder, glob, URL or array, or - for paths on standard input. With no
    SOURCE, --labels relabels the stored images.

    \b
    Example:
      streampca ingest faces.zarr 'photos/**/*.jpg' --size 64x64 --color gray
    """
    done = archive.ingest(**_sources(options))
    report(done, None, done).finish()


@store_command(FIT, DRY_RUN)
def fit(archive: streampca.Archive, dry_run: bool, **options: Any) -> None:
    """Fit the model to all the images.

    \b
    Example:
      streampca fit faces.zarr -k 100 --memory 512MB
    """
    if dry_run:
        show_plan(archive.plan(**options))
    else:
        finish_model(archive.fit(**options))


@store_command(UPDATE)
def update(archive: streampca.Archive, **options: Any) -> None:
    """Fold added and removed images into the model.

    Only those images are read.

    \b
    Example:
      streampca update faces.zarr --forget 0.9
    """
    finish_model(archive.update(**options))


@store_command(paths("names", "NAME"), heavy=False)
def remove(archive: streampca.Archive, names: tuple[str, ...]) -> None:
    """Remove images by name, folder or pattern.

    They leave matches at once, and the model at its next update. No file is deleted. A NAME of -
    reads names from standard input, one a line or separated by NULs.

    \b
    Example:
      streampca remove faces.zarr photos/s7/3.pgm '*/drafts/*'
    """
    count = archive.remove(names)
    show_json([{"removed": count}])
    show(f"Removed {counted(count, 'image')}.")


@store_command(
    click.argument("old", type=click.Path(readable=False)),
    click.argument("new", type=click.Path(readable=False)),
    heavy=False,
)
def move(archive: streampca.Archive, old: str, new: str) -> None:
    """Tell the store that a folder or file is elsewhere now.

    Only the stored names change. No file is read or moved.

    \b
    Example:
      streampca move faces.zarr /mnt/old/photos /data/photos
    """
    count = archive.move(old, new)
    show_json([{"moved": count}])
    show(f"Moved {counted(count, 'image')}.")
    if (path := urls.local_path(new)) and not os.path.lexists(path):
        say(
            f"There is nothing at {path} now. If that is a mistake, `streampca rollback` undoes it."
        )


@store_command(paths("others", "OTHER"), NO_REFIT)
def merge(archive: streampca.Archive, others: tuple[str, ...], refit: bool) -> None:
    """Take in other stores, with their models.

    \b
    Example:
      streampca merge all.zarr january.zarr february.zarr
    """
    merged = archive.merge(others, refit=refit)
    show_json([merged])
    show(
        f"Added {counted(merged.added, 'image')}, {merged.unchanged:,} unchanged, "
        f"{merged.replaced:,} replaced."
    )
    if merged.model:
        show_model(merged.model)


@store_command(
    paths("folders", "FOLDER"),
    INGEST,
    FIT,
    UPDATE,
    option.typed(
        "--settle settle_s",
        "SECONDS",
        click.FloatRange(0),
        "How long a file must be left alone before it is read.",
        default=2.0,
    ),
)
def watch(archive: streampca.Archive, folders: tuple[str, ...], **options: Any) -> None:
    """Keep indexing folders as files arrive.

    \b
    Example:
      streampca watch faces.zarr incoming/
    """
    say("Watching. Ctrl-C stops.")
    with contextlib.suppress(KeyboardInterrupt):
        for indexed in archive.watch(folders, **options):
            report_indexed(indexed)
