"""An archive in a few words and pictures."""

from streampca import pictures
from streampca.maintenance.info import describe
from streampca.pictures.markup import tag
from streampca.pictures.notebook import N_PICTURES, card
from streampca.runtime.budget import format_bytes
from streampca.store import Snapshot, pixels, vectors
from streampca.store.models import load_model


def figures_of(snapshot: Snapshot) -> dict[str, str]:
    info, recipe = describe(snapshot), snapshot.commit.recipe
    figures = {"Images": f"{info.n_images:,}"}
    if recipe:
        figures |= {"Each": recipe.describe(), "Size": format_bytes(info.size_bytes)}
    if info.n_pending:
        figures["Not yet in the model"] = f"{info.n_pending:,}"
    return figures | {"Version": str(info.version)}


def archive_html(snapshot: Snapshot) -> str:
    """For a notebook: the archive's figures, a few of its images, and its model."""
    titled, model = [], None
    if snapshot.n_images:
        positions = snapshot.spread(N_PICTURES)
        pairs = zip(pixels.take(snapshot, positions), snapshot.describe(positions), strict=True)
        titled = [(pictures.displayable(row, snapshot.recipe), image.name) for row, image in pairs]
    if snapshot.commit.model:
        model = load_model(snapshot)._repr_html_(vectors.image_form(snapshot).dtype)
    return tag("div", card(snapshot.store.name, figures_of(snapshot), titled), model)
