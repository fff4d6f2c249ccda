"""An archive and its model in a few words."""

from streampca.maintenance.info import describe
from streampca.pca.model import Model
from streampca.runtime.budget import format_bytes
from streampca.store.snapshot import Snapshot

Facts = dict[str, str]


def of_archive(snapshot: Snapshot) -> Facts:
    info, recipe = describe(snapshot), snapshot.commit.recipe
    facts = {"Images": f"{info.n_images:,}"}
    if recipe:
        facts |= {"Each": recipe.describe(), "Size": format_bytes(info.size_bytes)}
    if info.n_pending:
        facts["Not yet in the model"] = f"{info.n_pending:,}"
    return facts | {"Version": str(info.version)}


def of_model(model: Model) -> Facts:
    return {
        "Components": f"{model.n_components:,}",
        "Variance explained": f"{model.explained_variance_ratio.sum():.1%}",
        "Estimated excess error": f"{model.estimated_error:.2g}",
    }
