"""What is printed of an ingest, a model and a fit's plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from streampca.runtime import budget
from streampca_cli.output import Skips, counted, say, short, show, show_json, show_table

if TYPE_CHECKING:
    import streampca
    from streampca.archive import Indexed
    from streampca.indexing.fit import FitPlan
    from streampca.ingest import Ingested
    from streampca.pca.model import Drift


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


def show_model(model: streampca.Model) -> None:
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


def report(done: Ingested, model: streampca.Model | None, record: Any) -> Skips:
    skips = Skips()
    for note in done.notes:
        say(note)
    for skipped in done.skipped:
        skips(skipped)
    show_json([record])
    _show_ingested(done)
    if model:
        show_model(model)
    return skips


def report_indexed(indexed: Indexed) -> Skips:
    return report(indexed.ingested, indexed.model, indexed)


def show_plan(plan: FitPlan) -> None:
    show_json([plan])
    tasks = f"{counted(plan.n_tasks, 'task')}, {plan.workers} at once"
    rows = [
        ("images", f"{plan.n_images:,} of {plan.n_values:,} values"),
        ("solver", f"{plan.solver}, keeping {plan.n_directions:,} directions"),
        ("each pass", f"{budget.format_bytes(plan.pass_bytes)} in {tasks}"),
        ("peak memory", f"at most {budget.format_bytes(plan.peak_bytes)}"),
    ]
    show_table(rows)


def finish_model(model: streampca.Model) -> None:
    show_model(model)
    show_json([model])
