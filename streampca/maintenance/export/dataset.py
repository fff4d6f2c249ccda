"""A store as one lazy xarray Dataset."""

from typing import Any

import numpy as np

from streampca.errors import require
from streampca.grids import Dimension, Grid
from streampca.maintenance.export import lazy
from streampca.maintenance.export.axes import grids_of, image_texts
from streampca.runtime.compute import Compute
from streampca.stacks import row_order
from streampca.store import Snapshot
from streampca.store.arrangement import arrange
from streampca.store.models import load_model
from streampca.store.order import order_bytes

_NAME_BYTES = 300  # For an image's name and label, as Python's strings.


def to_xarray(snapshot: Snapshot, compute: Compute) -> Any:
    """Without a model, it holds only the images."""
    xarray = require("xarray", "xarray", "Making a Dataset")
    if not snapshot.n_images:
        raise snapshot.empty()
    compute.local.allow("Ordering the images", lambda _: order_bytes(snapshot))
    arrangement, model = arrange(snapshot), snapshot.commit.model and load_model(snapshot)
    grids = grids_of(snapshot, arrangement, model.n_components if model else 0)
    picture = [grids.images.shape[place] for place in row_order(grids.images)]
    picture = picture[len(grids.images.counting) :]
    held = [(grids.images, lazy.arranged_images(snapshot, arrangement, picture))]
    if snapshot.recipe.embedding:
        held.append((grids.embeddings, lazy.arranged_embeddings(snapshot, arrangement)))
    if model:
        shape = [grids.mean.shape[place] for place in row_order(grids.mean)]
        held += [
            (grids.codes, lazy.arranged_codes(snapshot, arrangement, model)),
            (grids.components, lazy.lazy_components(snapshot, model, shape)),
            (grids.mean, lazy.lazy_mean(snapshot, shape)),
            (grids.explained_variance, model.explained_variance.copy()),
        ]
    variables = {grid.name: _variable(grid, array) for grid, array in held}
    axes = {axis.name: axis for grid, _ in held for axis in grid.dimensions}
    coordinates = {n: _decoded(axis) for n, axis in axes.items() if axis.coordinate is not None}
    if texts := image_texts(snapshot, arrangement, grids.images):
        n_bytes = order_bytes(snapshot) + _NAME_BYTES * snapshot.n_images
        compute.local.allow("Naming the images", lambda _: n_bytes)
        along = grids.images.counting[0].name  # They are not lazy, as xarray groups by no such.
        coordinates |= {name: (along, np.fromiter(own, object)) for name, own in texts.items()}
    return xarray.Dataset(variables, coordinates)


def _variable(grid: Grid, rows: Any) -> Any:
    """On the grid's axes, from an array whose axes stand as a store has them."""
    names = [axis.name for axis in grid.dimensions]
    return names, rows.transpose(np.argsort(row_order(grid)).tolist()), dict(grid.attributes)


def _decoded(axis: Dimension) -> Any:
    """Times become dates. Those that xarray cannot decode, such as months, stay numbers."""
    import xarray

    plain = xarray.Variable(axis.name, np.array(axis.coordinate), dict(axis.attributes))
    try:
        found = xarray.decode_cf(xarray.Dataset(coords={axis.name: plain}), decode_timedelta=False)
    except (ValueError, OverflowError):
        return plain
    return found[axis.name].variable
