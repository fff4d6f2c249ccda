"""Summaries for notebooks. Styles are inline, so that they touch no other cell."""

from collections.abc import Iterable

import numpy as np
from PIL.Image import Image

from streampca import pictures
from streampca.pca.model import Model
from streampca.pictures.markup import Markup, tag
from streampca.pictures.thumbnails import img
from streampca.recipe import Recipe
from streampca.report import figures
from streampca.store import pixels
from streampca.store.models import load_model
from streampca.store.snapshot import Snapshot

_N_PICTURES = 8
_PICTURE = "height:64px;max-width:128px;object-fit:contain;image-rendering:pixelated;margin:2px"


def _heading(title: str, given: figures.Facts) -> Markup:
    line = " \u00b7 ".join(f"{name}: {value}" for name, value in given.items())
    return tag("p", tag("strong", title), " \u00b7 ", line)


def _strip(titled: Iterable[tuple[Image, str]]) -> Markup:
    images = (img(picture, title, title=title, style=_PICTURE) for picture, title in titled)
    return tag("div", *images, style="display:flex;flex-wrap:wrap")


def _model(model: Model, recipe: Recipe) -> Markup:
    shares = model.explained_variance_ratio
    basis = (
        (pictures.signed(component, recipe), f"Component {i + 1}: {shares[i]:.1%}")
        for i, component in enumerate(model.components[: _N_PICTURES - 1])
    )
    strip = _strip([(pictures.displayable(model.mean, recipe), "Mean"), *basis])
    return tag(
        "div", _heading(f"Model of {model.n_images:,} images", figures.of_model(model)), strip
    )


def model_html(model: Model) -> str:
    """The model's figures, its mean and its first components."""
    return _model(model, Recipe(model.shape, "float64"))


def archive_html(snapshot: Snapshot) -> str:
    """The archive's figures, a few of its images, and its model."""
    n_images = snapshot.commit.n_images
    parts = [_heading(snapshot.store.name, figures.of_archive(snapshot))]
    if count := min(n_images, _N_PICTURES):
        positions = snapshot.live_positions(np.arange(count) * n_images // count)
        pairs = zip(pixels.take(snapshot, positions), snapshot.describe(positions), strict=True)
        parts.append(_strip((pictures.displayable(r, snapshot.recipe), i.name) for r, i in pairs))
    if snapshot.commit.model:
        parts.append(_model(load_model(snapshot), snapshot.recipe))
    return tag("div", *parts)
