"""Sources that are Python objects: arrays, PIL images and bytes."""

import math
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampca.errors import InputError
from streampca.io.runs import row_bytes, runs
from streampca.sources.changes import Change
from streampca.sources.decoding import Request
from streampca.sources.formats import choice, zarrs
from streampca.sources.formats.coordinates import grid_of
from streampca.sources.formats.layouts import Wanted, layout_of
from streampca.sources.formats.variables import Variable
from streampca.sources.formats.views import (
    in_order,
    is_a,
    is_dask,
    is_masked,
    run_rows,
    shared_rows,
    stack_of,
    take,
)
from streampca.sources.parts import Layout, Part
from streampca.sources.stamps import STAMP_MASK


@dataclass(frozen=True)
class Named:
    """An image file's bytes, to be known by `name` and not by their content."""

    name: str
    data: bytes = field(repr=False)


def is_object(source: object) -> bool:
    return (
        isinstance(source, bytes | bytearray | memoryview | Named)
        or is_a(source, "xarray", "Dataset")
        or any(hasattr(source, name) for name in ("shape", "__array_interface__"))
    )


def contents(file: Any) -> bytes:
    """All of an open file, wherever an earlier read or write left its position."""
    if getattr(file, "seekable", bool)():
        file.seek(0)
    if not isinstance(data := file.read(), bytes):
        raise InputError('A file has to be open in binary mode, as with open(path, "rb").')
    return data


def path_on_disk(source: Any) -> str | None:
    """The folder of a local Zarr array, which is better read and named as that folder."""
    if is_a(source, "zarr", "Array") and is_a(source.store, "zarr.storage", "LocalStore"):
        return str(source.store.root / source.path)
    return None


def _digest(source: Any) -> str:
    from xxhash import xxh3_128

    if isinstance(source, bytes):
        return xxh3_128(source).hexdigest()
    if is_dask(source):
        return xxh3_128(source.name.encode()).hexdigest()
    digest = xxh3_128(f"{tuple(source.shape)}{source.dtype.str}".encode())
    source = in_order(source, 0, source.shape[0])
    for start, stop in runs(source, 0, source.shape[0], run_rows(source)):
        digest.update(np.ascontiguousarray(take(source, start, stop)).view(np.uint8).data)
    return digest.hexdigest()


def _named(part: Part, name: str | None, content: Any) -> Part:
    if name:
        return part._replace(name=name)
    digest = _digest(content)
    # A Dask array's name stands for its graph, and the files that the graph reads may have changed.
    # A stamp that no store has seen makes the ingest compare its rows with the stored ones.
    stamp = int.from_bytes(os.urandom(8)) if is_dask(content) else int(digest, 16)
    return part._replace(name=f"array-{digest[:20]}", stamp=stamp & STAMP_MASK)


def to_part(source: Any, wanted: Wanted, name: str | None = None) -> Part:
    """The part for an object. Without a `name`, it is named by its content or its graph."""
    if isinstance(source, Named):
        if not source.name:
            raise InputError("An image's name cannot be empty.")
        return to_part(source.data, wanted)._replace(name=source.name)
    if is_a(source, "PIL.Image", "Image"):
        from streampca.sources.formats.pillow import from_image, is_animated

        picture = from_image(source, Request()).noting(Change.FIRST_FRAME, is_animated(source))
        pixels = picture.pixels[0]
        part = Part("", 0, "picture", pixels.nbytes, array=pixels, changes=picture.changes)
        return _named(part, name, pixels)
    if not hasattr(source, "shape") and not is_a(source, "xarray", "Dataset"):
        data = bytes(source)
        return _named(Part("", 0, "bytes", len(data), array=data), name, data)
    try:
        variable = variable_of(source)
        layout = layout_of(variable, wanted)
        stack = stack_of(variable, layout)
    except InputError as error:
        fits = f" The store holds {wanted.recipe.describe()} images." if wanted.recipe else ""
        raise InputError(f"Cannot use the array: {str(error).rstrip('.')}.{fits}") from None
    kind = "numpy" if isinstance(stack, np.ndarray) else "dask" if is_dask(stack) else "sliceable"
    grid = grid_of(variable, layout)
    part = Part("", 0, kind, stack.shape[0] * row_bytes(stack), array=stack, grid=grid)
    part = part._replace(units=variable.units)
    # The same numbers may stand for other images, through their packing or their axes' names.
    is_interpreted = getattr(stack, "packing", None) is not None or bool(variable.axes)
    keeps_graph = is_dask(stack) or not is_dask(variable.values)
    content = stack if is_interpreted and keeps_graph else variable.values
    return _named(with_rows(part, stack, layout, wanted), name, content)


def variable_of(source: Any) -> Variable:
    from streampca.sources.formats import hdf5, xarrays

    if is_a(source, "xarray", "Dataset"):
        source = source[choice.only(xarrays.entries(source), 'dataset["{}"]')]
    if is_a(source, "xarray", "DataArray") or is_a(source, "xarray", "Variable"):
        return xarrays.variable(source)
    if is_a(source, "h5py", "Dataset"):
        return hdf5.with_metadata(source, source)
    if is_a(source, "zarr", "Array"):
        return zarrs.variable(source)
    if isinstance(source, np.matrix) or not isinstance(getattr(source, "dtype", 0), np.dtype):
        source = np.asarray(source)
    if any(math.isnan(side) for side in source.shape):
        raise InputError("the Dask array's shape is unknown. Call compute_chunk_sizes() on it")
    if is_a(source, "numpy.ma", "MaskedArray") and not is_masked(source):
        source = source.data
    return Variable(source)


def with_rows(part: Part, stack: Any, layout: Layout, wanted: Wanted) -> Part:
    """The part with the stack's rows. Rows that are cut into patches are not a store's rows."""
    if not layout.counts:
        return part._replace(layout=layout)
    n_rows = layout.n_selected
    return part._replace(
        layout=layout,
        n_rows=None if wanted.has_patches else n_rows,
        stop=n_rows,
        chunk_rows=shared_rows(stack),
        row_bytes=row_bytes(stack),
    )
