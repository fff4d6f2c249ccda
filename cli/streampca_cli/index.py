"""`index`, and the other commands that change the images or the model."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING, Any

import click

import streampca
from streampca.io import urls
from streampca.runtime import budget
from streampca_cli import option
from streampca_cli.option import COUNT, PATH, paths, stacked, store_command
from streampca_cli.output import Skips, counted, say, short, show, show_json, show_table

if TYPE_CHECKING:
    from streampca.archive import Indexed
    from streampca.indexing.fit import FitPlan
    from streampca.ingest import Ingested
    from streampca.pca.model import Drift


def _size(text: str) -> tuple[int, int]:
    from streampca.recipe import parse_size

    return parse_size(text)


def _axes(text: str) -> str:
    from streampca.recipe import checked_axes

    return checked_axes(text)


def _k(text: str) -> float | str:
    from streampca.pca.options import AUTO, FitOptions

    if text == AUTO:
        return AUTO
    try:
        k: float = int(text)  # So that 1 is one component, and 1.0 all the variance.
    except ValueError:
        k = float(text)
    return FitOptions(k).k


_INGEST = stacked(
    option.parsed(
        "--size",
        "WxH|native",
        lambda text: text if text == "native" else _size(text),
        "The size of a new store's images; native never resizes.  [default: their own if shared, "
        "but 64x64 for 8-bit pictures over 256x256]",
    ),
    option.typed("--bin", "N", COUNT, "Sum N x N pixels."),
    option.one_of("--color", "gray rgb", "Their colour.  [default: gray if all are]"),
    option.one_of(
        "--resize", "stretch crop pad", "How other shapes are fitted.  [default: stretch]"
    ),
    option.parsed("--patches", "WxH", _size, "Store tiles of this size instead of whole pictures."),
    option.typed("--stride", "S", COUNT, "Pixels between tiles.  [default: their size]"),
    option.parsed(
        "--axes",
        "SPEC",
        _axes,
        "A letter for each axis of an array or TIFF: n counts images, y and x are the picture, "
        "and c stays in the image.  [default: the file's own]",
    ),
    click.option(
        "--select",
        metavar="AXIS=I[:J]",
        multiple=True,
        help="Take part of an axis, such as c=1 or z=0:5. May be repeated.",
    ),
    option.typed(
        "--labels",
        "FILE",
        PATH,
        "A table of name and label, or one label a row.  [default: each image's folder]",
    ),
    option.typed("--every", "N", COUNT, "Take every Nth image of a video or a stack.", default=1),
    option.flag("--videos", "Also read the videos that lie inside folders."),
    option.flag("--link", "Leave an array in its file instead of copying it."),
    option.flag("--compress", "Compress a new store, losslessly. Matching is slower."),
    option.typed(
        "--embed",
        "MODEL",
        str,
        "Compare images by a network's embeddings: dinov2, a Hugging Face model's name, or its "
        "folder. A store that exists reads its sources again.",
    ),
    option.device,
)
_FIT = stacked(
    option.parsed(
        "-k",
        "K",
        _k,
        "Components, a share of the variance such as 0.9 or 1.0, or auto for those above the "
        "noise.  [default: as before, or 100]",
    ),
    option.typed(
        "--tol",
        "T",
        click.FloatRange(0, min_open=True),
        "The excess error wanted.  [default: as before, or 3e-4]",
    ),
    option.one_of(
        "--solver",
        "auto krylov tsqr",
        "For this fit only. tsqr is exact, and slow on large stores.  [default: auto]",
    ),
    option.typed("--seed", "S", click.IntRange(0), "For the solver's samples.  [default: 0]"),
    click.option(
        "--center/--no-center",
        default=None,
        help="Take out the mean image.  [default: as before, or --center]",
    ),
    option.one_of(
        "--transform",
        "none sqrt log anscombe light",
        "Applied to each image. anscombe evens out the noise of counts, and light takes out the "
        "lighting.  [default: as before, or none]",
    ),
    option.typed("--mask", "FILE|none", PATH, "A picture or array. Its zero pixels play no part."),
    option.typed(
        "--weights",
        "FILE|area|none",
        PATH,
        "Each pixel's weight in the variance. area is the cosine of the latitude.",
    ),
    click.option(
        "--standardize/--no-standardize", default=None, help="Give each pixel unit variance."
    ),
)
_DRY_RUN = option.flag("--dry-run", "Show the fit's plan, and do nothing.")
_NO_REFIT = click.option(
    "--no-refit",
    "refit",
    is_flag=True,
    flag_value=False,
    default=True,
    help="Put off the refit that a drifted model needs.",
)
_UPDATE = stacked(
    option.typed(
        "--forget",
        "F",
        click.FloatRange(0, 1, min_open=True),
        "Multiply the weight of all earlier images by F.",
        default=1.0,
    ),
    option.flag("--reindex", "Encode every image in the new basis."),
    _NO_REFIT,
)


def _show_ingested(done: Ingested) -> None:
    changes = {
        "unchanged": done.unchanged,
        "moved": done.moved,
        "replaced": done.replaced,
        "removed": done.removed,
        "relabelled": done.relabelled,
        "embedded": done.embedded,
    }
    on_the_way = {
        "converted in colour or depth": done.converted,
        f"resized to {done.resized_to} (--size native avoids that in a new store)": done.resized,
        "with transparency put on white": done.flattened,
        "animated (only the first frame was read)": done.animations,
        "trimmed (edges that fill no whole patch or bin were dropped)": done.trimmed,
        "with missing pixels": done.with_gaps,
        "blank (all white; transparency becomes white too)": done.blank,
    }
    left_out = {"skipped": len(done.skipped), "ignored (not images)": done.ignored}
    others = changes | (on_the_way if done.added or done.replaced else {}) | left_out
    details = "".join(f", {count:,} {what}" for what, count in others.items() if count)
    show(f"Added {counted(done.added, 'image')}{details}.")
    if done.first_missing:
        show(
            f"Missing: the files of {counted(done.missing, 'stored image')}, such as "
            f"{short(done.first_missing)}. If they are gone for good, use `index --prune`."
        )


def _show_model(model: streampca.Model) -> None:
    for note in model.notes:
        say(note)
    share = model.explained_variance_ratio.sum()
    summary = (
        f"{counted(model.n_components, 'component')} of "
        f"{counted(model.n_images, 'image')}: {share:.1%} of the variance."
    )
    if not model.passes:
        show(summary)
    else:
        show(f"{'Updated' if model.drift else 'Fitted'} the model. {summary}")
        if model.n_images > 4 * model.n_components:  # With fewer, it explains only its own.
            _warn_of_drift(model.drift)


def _warn_of_drift(drift: Drift | None) -> None:
    if drift and drift.new_explained is not None and drift.new_explained < drift.old_explained / 2:
        say(
            f"The new images are unlike the others: the model explained {drift.new_explained:.0%} "
            f"of their variance before this update, and {drift.old_explained:.0%} of the others'."
        )


def _report(done: Ingested, model: streampca.Model | None, record: Any) -> Skips:
    skips = Skips()
    for note in done.notes:
        say(note)
    for skipped in done.skipped:
        skips(skipped)
    show_json([record])
    _show_ingested(done)
    if model:
        _show_model(model)
    return skips


def _report_indexed(indexed: Indexed) -> Skips:
    return _report(indexed.ingested, indexed.model, indexed)


def _sources(options: dict[str, Any]) -> dict[str, Any]:
    """The options, with None for no SOURCE."""
    if not (options["sources"] or options["labels"] or options["embed"]):
        raise click.UsageError("Give a SOURCE, or --labels or --embed for the stored images.")
    return options | {"sources": options["sources"] or None}


@store_command(
    paths("sources", "SOURCE", required=False),
    _INGEST,
    _FIT,
    _UPDATE,
    _DRY_RUN,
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
        _show_plan(archive.plan(**options))
    else:
        _report_indexed(archive.index(**options)).finish()


@store_command(paths("sources", "SOURCE", required=False), _INGEST)
def ingest(archive: streampca.Archive, **options: Any) -> None:
    """Add images, and leave the model as it is.

    A SOURCE is a file, folder, glob, URL or array, or - for paths on standard input. With no
    SOURCE, --labels relabels the stored images.

    \b
    Example:
      streampca ingest faces.zarr 'photos/**/*.jpg' --size 64x64 --color gray
    """
    done = archive.ingest(**_sources(options))
    _report(done, None, done).finish()


@store_command(_FIT, _DRY_RUN)
def fit(archive: streampca.Archive, dry_run: bool, **options: Any) -> None:
    """Fit the model to all the images.

    \b
    Example:
      streampca fit faces.zarr -k 100 --memory 512MB
    """
    if dry_run:
        _show_plan(archive.plan(**options))
    else:
        _finish_model(archive.fit(**options))


def _show_plan(plan: FitPlan) -> None:
    show_json([plan])
    tasks = f"{counted(plan.n_tasks, 'task')}, {plan.workers} at once"
    rows = [
        ("images", f"{plan.n_images:,} of {plan.n_values:,} values"),
        ("solver", f"{plan.solver}, keeping {plan.n_directions:,} directions"),
        ("each pass", f"{budget.format_bytes(plan.pass_bytes)} in {tasks}"),
        ("peak memory", f"at most {budget.format_bytes(plan.peak_bytes)}"),
    ]
    show_table(rows)


def _finish_model(model: streampca.Model) -> None:
    _show_model(model)
    show_json([model])


@store_command(_UPDATE)
def update(archive: streampca.Archive, **options: Any) -> None:
    """Fold added and removed images into the model.

    Only those images are read.

    \b
    Example:
      streampca update faces.zarr --forget 0.9
    """
    _finish_model(archive.update(**options))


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


@store_command(paths("others", "OTHER"), _NO_REFIT)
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
        _show_model(merged.model)


@store_command(
    paths("folders", "FOLDER"),
    _INGEST,
    _FIT,
    _UPDATE,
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
            _report_indexed(indexed)
