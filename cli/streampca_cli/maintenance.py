"""Commands that describe, export and look after a store."""

from __future__ import annotations

import itertools
from typing import Any

import click

import streampca
from streampca.runtime import budget
from streampca_cli import option
from streampca_cli.option import PATH, store_command
from streampca_cli.output import cell, counted, describe_drift, say, show, show_json, show_table


@store_command(heavy=False, reads=True)
def info(archive: streampca.Archive) -> None:
    """Describe a store and its model.

    \b
    Example:
      streampca info faces.zarr
    """
    from streampca.report.preparation import preparation_of

    found, recipe = archive.info(), archive.snapshot().commit.recipe
    show_json([found])
    size = budget.format_bytes(found.size_bytes) + " before compression" * found.compressed
    rows = [
        ("store", f"{found.store}, version {found.version}"),
        ("images", f"{found.n_images:,}" + (f", {recipe.describe()}" if recipe else "")),
        ("size", f"{size} in {counted(found.n_segments, 'segment')}"),
    ]
    if found.n_linked:
        rows.append(("linked", counted(found.n_linked, "image")))
    # The mean has a row of its own.
    steps = preparation_of(archive.snapshot().changed(target={}))
    if steps or found.n_components:
        titles = itertools.chain(["prepared"], itertools.repeat(""))
        rows += zip(titles, steps or ["no transform, mask or weights"], strict=False)
    if found.n_components:
        components = counted(found.n_components, "component")
        share = f"{found.explained_variance_ratio:.1%} of the variance"
        excess = f"excess {found.estimated_error:.1e} (tolerance {found.tol:.1e})"
        advice = " (run `streampca update`)" if found.n_pending else ""
        rows += [
            ("model", f"{components}, {share} (version {found.model_version})"),
            ("estimated error", f"{excess}, variances {found.estimated_variance_error:.2%}"),
            ("pending", counted(found.n_pending, "image") + advice),
        ]
    else:
        rows.append(("model", "none (run `streampca fit`)"))
    if found.noise_floor is not None:
        rows.append(("noise floor", f"a variance of {found.noise_floor:.4g}"))
    if found.n_components or not found.center:
        rows.append(("mean", "taken out" if found.center else "not taken out (--no-center)"))
    if found.drift:
        rows.append(("drift", describe_drift(found.drift)))
    show_table(rows)


@store_command(
    option.typed(
        "-o --output",
        "FILE",
        PATH,
        "The model, as .npz.  [default: model.npz, if nothing else is asked for]",
    ),
    option.typed(
        "--components", "FILE", PATH, "The components as images: .npy, .tif, .zarr, .h5 or .nc."
    ),
    option.typed(
        "--codes", "FILE", PATH, "Every image's code: as those, or with names as .csv or .parquet."
    ),
    option.typed("--images", "ZARR", PATH, "Every image, as one Zarr array."),
    option.typed("--names", "FILE", PATH, "Their names and labels, in the same order, as .csv."),
    option.force,
    reads=True,
)
def export(archive: streampca.Archive, force: bool, **wanted: Any) -> None:
    """Write the model, components, codes or images to files.

    \b
    Example:
      streampca export faces.zarr -o model.npz --codes codes.csv
      streampca export sst.zarr --components eofs.nc --codes pcs.nc
    """
    wanted = {what: path for what, path in wanted.items() if path} or {"output": "model.npz"}
    archive.export(**wanted, force=force)
    show_json([wanted])
    say(f"Wrote {' and '.join(wanted.values())}.")


@store_command(option.count(None, "Only the last N versions."), heavy=False)
def history(archive: streampca.Archive, n: int | None) -> None:
    """List a store's versions.

    Those that are kept can be queried with --at, and rolled back to.

    \b
    Example:
      streampca history faces.zarr -n 10
    """
    versions = archive.history(n)
    show_json(versions)
    rows = []
    for v in versions:
        details = {k: x for k, x in v.summary.items() if k not in ("n_images", "skipped")}
        text = ", ".join(
            f"{k.removeprefix('n_').replace('_', ' ')} {cell(x)}" for k, x in details.items()
        )
        kept = "yes" if v.kept else "no"
        rows.append((v.version, v.time, v.command, v.summary.get("n_images"), kept, text))
    show_table(rows, ("version", "time", "command", "images", "kept", "details"))


@store_command(click.argument("to", metavar="VERSION", type=int), heavy=False)
def rollback(archive: streampca.Archive, to: int) -> None:
    """Go back to an earlier version.

    This is a new commit, so it can be undone in turn.

    \b
    Example:
      streampca rollback faces.zarr 7
    """
    version = archive.rollback(to)
    show_json([{"version": version, "to": to, "n_images": len(archive)}])
    show(f"Version {version} has the state of version {to}: {counted(len(archive), 'image')}.")


@store_command(option.flag("--repair", "Give up what is damaged, keep the rest, and fit again."))
def verify(archive: streampca.Archive, repair: bool) -> None:
    """Check every checksum, and the codes against the pixels.

    \b
    Example:
      streampca verify faces.zarr
    """
    found = archive.verify(repair=repair)
    show_json([found])
    for name in found.lost or ():
        show(f"Lost {name}")
    if found.lost is not None:
        show("Repaired. Index the sources again to bring back any images that were lost.")
    for problem in found.problems:
        show(f"{problem.path} {problem.fault}. {problem.remedy}")
    if not found.ok:
        raise click.ClickException(
            f"{archive.store.name} has {counted(len(found.problems), 'problem')}."
        )
    show(
        f"Version {found.version} is whole: {counted(found.n_images, 'image')}, "
        f"{budget.format_bytes(found.n_bytes)}."
    )


@store_command(
    option.typed(
        "--grace grace_s",
        "SECONDS",
        click.FloatRange(0),
        "Leave unused files younger than this: a running command may need them.",
        default=3600.0,
    )
)
def compact(archive: streampca.Archive, grace_s: float) -> None:
    """Reclaim space, and give up earlier versions.

    Other commands may run meanwhile.

    \b
    Example:
      streampca compact faces.zarr
    """
    done = archive.compact(grace_s=grace_s)
    show_json([done])
    show(
        f"{counted(done.segments_before, 'segment')} became {done.segments_after:,}. "
        f"Reclaimed {counted(done.reclaimed_images, 'removed image')} and "
        f"{counted(done.orphans_deleted, 'orphan')}."
    )
    if versions := done.versions_given_up:
        show(
            f"Gave up the history: {counted(len(versions), 'version')}, from "
            f"{versions[0]} to {versions[-1]}."
        )
    if done.orphans_spared:
        show(
            f"Left {counted(done.orphans_spared, 'recent orphan')}. If nothing else is "
            "writing, --grace 0 clears them."
        )
