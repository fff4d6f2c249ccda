"""An archive in a few words and pictures."""

from streampca.maintenance.info import describe
from streampca.pca.model import Model
from streampca.pictures import figures
from streampca.pictures.markup import Markup, tag
from streampca.report import scores
from streampca.report.preparation import preparation_of
from streampca.report.score_charts import charts_of
from streampca.runtime.budget import MB, format_bytes
from streampca.runtime.compute import Compute
from streampca.search.sheet import stored_pictures
from streampca.store import Snapshot
from streampca.store.codes import has_all_codes
from streampca.store.displays import model_display
from streampca.store.models import load_model

_N_PICTURES = 8
_QUICK_BYTES = 256 * MB


def figures_of(snapshot: Snapshot) -> dict[str, str]:
    info, recipe = describe(snapshot), snapshot.commit.recipe
    facts = {"Images": f"{info.n_images:,}"}
    if recipe:
        facts |= {"Each": recipe.describe(), "Size": format_bytes(info.size_bytes)}
    if info.n_pending:
        facts["Not yet in the model"] = f"{info.n_pending:,}"
    return facts | {"Version": str(info.version)}


def archive_html(snapshot: Snapshot, compute: Compute | None = None) -> str:
    """For a notebook: the archive's figures, a few of its images, and its model."""
    parts: list[Markup | None] = []
    if snapshot.n_images:
        positions = snapshot.spread(_N_PICTURES)
        pairs = zip(
            stored_pictures(snapshot, positions.tolist()), snapshot.describe(positions), strict=True
        )
        parts.append(figures.row((figures.picture(shown, one.name) for shown, one in pairs), 80))
    if snapshot.n_images and snapshot.commit.model:
        model = load_model(snapshot)
        parts.append(model.as_html(None if snapshot.recipe.embedding else model_display(snapshot)))
        if steps := preparation_of(snapshot):
            parts.append(tag("p", " ".join(steps)))
        parts.append(_scores(snapshot, model, compute or Compute()))
    return figures.card(snapshot.store.name, figures_of(snapshot), *parts)


def _scores(snapshot: Snapshot, model: Model, compute: Compute) -> Markup | None:
    """Only where they are quick to read, as a cell should not keep its reader waiting."""
    is_coded = has_all_codes(snapshot, model)
    row_bytes = 4 * model.n_components if is_coded else snapshot.recipe.raw_form.row_bytes
    n_bytes = scores.scores_bytes(snapshot) + snapshot.commit.n_rows * row_bytes
    if n_bytes > min(_QUICK_BYTES, compute.room_bytes):
        return tag("p", "Any time courses or score maps are in ", tag("code", "report()"), ".")
    found = scores.scores_of(snapshot, model, compute)
    return charts_of(found).as_html() if found else None
