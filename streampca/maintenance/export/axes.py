"""The axes, coordinates and units of each result, from those of the sources."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streampca.grids import Dimension, Grid
from streampca.pca.transforms.functions import LIGHT, NONE
from streampca.stacks import named
from streampca.store import Snapshot
from streampca.store.arrangement import Arrangement
from streampca.store.commit import StoredTransform
from streampca.store.whole_grid import whole_grid


class Grids(NamedTuple):
    """They share their dimensions, and each is named after its field."""

    images: Grid
    embeddings: Grid
    codes: Grid
    components: Grid
    mean: Grid
    explained_variance: Grid


def grids_of(snapshot: Snapshot, arrangement: Arrangement, k: int) -> Grids:
    """Components count from 1, as the columns of a table of codes do."""
    source = whole_grid(arrangement, snapshot.recipe)
    # `named` gives a name to the first that asks for it, and no dimension may take a variable's.
    taken = [Dimension(name, "n", 1) for name in (*Grids._fields, "name", "label")]
    component = Dimension("component", "c", k, np.arange(1, k + 1))
    feature = Dimension("feature", "c", snapshot.recipe.raw_form.n_values)
    every = named(Grid((*taken, *source.dimensions, component, feature))).dimensions
    *own, component, feature = every[len(taken) :]
    images = Grid(tuple(own), "images", source.attributes)
    picture = tuple(axis for axis in own if axis.letter != "n")

    if snapshot.recipe.embedding:  # The model's values are not pixels, and have no units.
        picture, source = (feature,), Grid(())
    transform = snapshot.commit.transform or StoredTransform()
    keeps_units = transform.function == NONE and not transform.standardize
    units = source.attributes.get("units") if keeps_units else None
    counted = component._replace(letter="n")
    return Grids(
        images,
        Grid((*images.counting, feature), "embeddings"),
        Grid((*images.counting, component), "codes", {"units": units} if units else {}),
        Grid((counted, *picture), "components"),
        Grid(picture, "mean", {} if transform.function == LIGHT else source.attributes),
        Grid((counted,), "explained_variance", {"units": f"({units})^2"} if units else {}),
    )


def image_texts(
    snapshot: Snapshot, arrangement: Arrangement, grid: Grid
) -> dict[str, Iterator[str]]:
    """The images' names, and any labels, where one axis counts them and nothing else names them."""
    first, *others = grid.counting
    if others or first.coordinate is not None:
        return {}

    def column(field: str) -> Iterator[str]:
        images, is_taken = iter(snapshot.images(arrangement.positions)), np.zeros(first.size, bool)
        is_taken[arrangement.slots] = True
        for has_image in is_taken:  # A hole has no name.
            # Bytes of a file's name that are not UTF-8 would stop NetCDF and Zarr.
            text: str = (has_image and getattr(next(images), field)) or ""
            yield text.encode(errors="backslashreplace").decode()

    return {"name": column("name")} | ({"label": column("label")} if any(column("label")) else {})
