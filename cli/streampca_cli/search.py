"""Commands that look images up, or put them through the model."""

from __future__ import annotations

import collections
import itertools
from functools import partial
from typing import Any

import click

import streampca
from streampca_cli import option
from streampca_cli.option import PATH, paths, store_command
from streampca_cli.output import (
    Skips,
    cell,
    counted,
    is_json,
    say,
    short,
    show,
    show_json,
    show_table,
)

_N_SHOWN = 5  # Of a code's values, in a table.


@store_command(
    paths("images", "IMAGE"),
    option.count(5, "Matches for each image."),
    option.metric,
    option.space,
    option.typed("--label", "LABEL", str, "Only stored images with this label."),
    option.typed("--under", "FOLDER", str, "Only stored images from this folder, or below it."),
    option.within("Only matches this near, and still at most -n of them."),
    option.flag("--others", "Leave out the query's own stored image, but not its copies."),
    option.table("the matches"),
    option.sheet("the queries beside their matches"),
    reads=True,
    embeds=True,
)
def match(archive: streampca.Archive, sheet: str | None, **options: Any) -> None:
    """Find the stored images nearest to each image, exactly.

    An IMAGE may be a stored name whose file is gone.

    \b
    Examples:
      streampca match photos.zarr photos/7.jpg --others --under photos/2019 -o alike.csv
      streampca match faces.zarr who.jpg -n 10 --sheet hits.png
    """
    from streampca.search.rms import distance_title

    skips, n_answered, n_matched, n_full = Skips(), 0, 0, 0
    output, within = options["output"], options["within"]
    unit = distance_title(options["metric"])
    ask = partial(archive.match, sheet=sheet) if sheet else archive.iter_match
    for n_answered, result in enumerate(ask(on_skip=skips, **options), 1):
        n_matched += bool(result.matches)
        n_full += len(result.matches) == options["n"]
        show_json([result])
        if is_json() or output:
            continue
        if n_answered > 1:
            show()
        elif result.model_version is not None:
            say(f"In the subspace of model version {result.model_version}.")
        show(short(result.query))
        if rows := [(m.shown, m.label, short(m.name)) for m in result.matches]:
            show_table(rows, (unit, "label", "name"), "  ")
        else:
            show("  (no match)")
    if n_matched < n_answered:
        cause = "--others left none" if within is None else f"none is within {within:g} ({unit})"
        say(f"No match for {n_answered - n_matched:,} of {counted(n_answered, 'image')}: {cause}.")
    if within is not None and n_full:
        say(f"{counted(n_full, 'image')} may have more matches that near. Raise -n for those.")
    if written := [path for path in (output if n_answered else None, sheet) if path]:
        say(f"Wrote {' and '.join(written)}.")
    skips.finish(n_answered)


@store_command(
    paths("images", "IMAGE"),
    option.typed("-o --output", "FILE", PATH, "Write the codes to a .npy or .csv file."),
    option.flag("--whiten", "Scale each component to unit variance."),
    option.force,
    reads=True,
    embeds=True,
    takes_model=True,
)
def project(archive: streampca.Archive, output: str | None, **options: Any) -> None:
    """Give images' codes in the model. STORE may be a model file from `export`.

    \b
    Example:
      streampca project faces.zarr new/ -o codes.csv
    """
    skips = Skips()
    results = archive.iter_project(output=output, on_skip=skips, **options)
    first = list(itertools.islice(results, 1))
    if not first:
        skips.finish(0)
    results = itertools.chain(first, results)
    show_json(results)
    if output:
        collections.deque(results, maxlen=0)  # Taking the results writes them.
        say(f"Wrote {output}.")
    elif first:
        more = " ..." if len(first[0].code) > _N_SHOWN else ""
        lines = (
            (short(r.query), r.rms, "  ".join(map(cell, r.code[:_N_SHOWN].tolist())) + more)
            for r in results
        )
        show_table(lines, ("query", "rms residual", "code"))
    skips.finish()


@store_command(
    paths("images", "IMAGE", required=False),
    option.typed(
        "-o --output",
        "DIR|FILE",
        PATH,
        "A folder for pictures, or one float32 stack: .npy, .tif, .zarr, .h5 or .nc.",
        required=True,
    ),
    option.typed("-k", "K", click.IntRange(0), "Use only the first K components."),
    option.flag("--residual", "Write what is left: each image less its reconstruction."),
    option.force,
    reads=True,
    takes_model=True,
)
def reconstruct(
    archive: streampca.Archive, images: tuple[str, ...], output: str, **options: Any
) -> None:
    """Rebuild images from their codes.

    With no IMAGE, it rebuilds all the store's. STORE may be a model file from `export`.

    \b
    Examples:
      streampca reconstruct movie.zarr -o denoised.tif
      streampca reconstruct faces.zarr who.jpg -o rebuilt/ -k 20
    """
    from streampca.io.outputs import is_stack

    if is_stack(output) and not images:
        show_json([stack := archive.reconstruct(None, output, **options)])
        say(f"Wrote {counted(stack.n_images, 'image')} to {output}.")
        return
    skips = Skips()
    results = list(archive.iter_reconstruct(images or None, output, on_skip=skips, **options))
    show_json(results)
    if results and is_stack(output):
        say(f"Wrote {counted(len(results), 'image')} to {output}.")
    elif results:
        rows = ((short(r.query), r.rms, short(r.path or "")) for r in results)
        show_table(rows, ("query", "rms residual", "written to"))
    skips.finish(len(results))
