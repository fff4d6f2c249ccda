"""One function for each format, which takes the values in the file's own order."""

import contextlib
import itertools
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from streampca.arrays import Array, aligned
from streampca.errors import require
from streampca.grids import Grid
from streampca.io import outputs, urls
from streampca.io.disk import DiskStorage
from streampca.io.system import PAGE_BYTES
from streampca.io.tables import npy_header
from streampca.stacks import imagej
from streampca.stacks.names import named
from streampca.stacks.order import in_file_order, in_slabs, slab_shape

_TIFFS = (".tif", ".tiff")
_TEXTS_AT_ONCE = 1 << 14
SUFFIXES = outputs.STACK_SUFFIXES

Texts = Mapping[str, Iterator[str]]


def write_stack(
    location: urls.Location,
    grid: Grid,
    blocks: Iterable[Array],
    options: urls.Options = None,
    dtype: str = "float32",
    texts: Texts | None = None,
) -> None:
    """Write an array of the grid's shape, whole or not at all. A TIFF has ImageJ's order of axes.

    The `blocks` hold a row for each of the grid's images in turn, in (H, W, C) order. The caller
    checks the path with `Outputs.check_file`. `texts` are more coordinates of the first axis, for
    the formats that have those.
    """
    suffix = outputs.suffix_of(location, *SUFFIXES)
    order = imagej.axis_order(grid) if suffix in _TIFFS else range(len(grid.shape))
    dtype = "float32" if suffix in _TIFFS else dtype  # ImageJ has no other floats.
    floats = (block.astype(dtype, copy=False) for block in blocks)
    stage = outputs.staged_zarr if suffix == ".zarr" else outputs.staged_file
    with stage(location, options) as path:
        pieces = in_file_order(floats, grid, order, str(Path(path).parent))
        _WRITERS[suffix](path, named(grid), _written_behind(path, pieces), dtype, texts or {})


def _written_behind(path: str, pieces: Iterable[Array]) -> Iterator[Array]:
    """Have the drive take the file as it grows, so that it neither fills the cache nor waits."""
    for piece in pieces:
        yield piece
        if sys.platform == "linux":
            with contextlib.suppress(OSError), open(path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _write_npy(path: str, grid: Grid, pieces: Iterator[Array], dtype: str, texts: Texts) -> None:
    with open(path, "xb") as file:
        file.write(npy_header(dtype, grid.shape))
        _write_values(file, pieces)


def _write_tiff(path: str, grid: Grid, pieces: Iterator[Array], dtype: str, texts: Texts) -> None:
    with open(path, "x+b") as file:
        file.seek(imagej.write_tags(file, grid))
        _write_values(file, pieces)


def _write_values(file: IO[bytes], pieces: Iterator[Array]) -> None:
    for piece in pieces:
        file.write(piece.data)


def _write_netcdf(path: str, grid: Grid, pieces: Iterator[Array], dtype: str, texts: Texts) -> None:
    """NetCDF-4 is HDF5 with named dimensions, so it serves both."""
    h5netcdf, h5py = (require(m, "xarray", "Writing NetCDF or HDF5") for m in ("h5netcdf", "h5py"))
    # Unlike an attribute, a comment does not pass into the files that users derive from this one.
    with h5py.File(path, "x", track_order=True) as plain:
        plain["/"].id.set_comment(b".", outputs.STACK_MARK.encode())
    with h5netcdf.File(path, "a") as file:
        file.dimensions = {axis.name: axis.size for axis in grid.dimensions}
        for axis in grid.dimensions:
            if (values := axis.coordinate) is not None:
                is_text = values.dtype.kind == "U"
                kind = h5py.string_dtype() if is_text else values.dtype
                own = file.create_variable(axis.name, [axis.name], kind)
                own[:] = values.astype(kind)
                own.attrs.update(axis.attributes)
        for name, column in texts.items():
            along = [grid.dimensions[0].name]
            _fill(file.create_variable(name, along, h5py.string_dtype()), column)
        variable = file.create_variable(grid.name, list(file.dimensions), dtype)
        variable.attrs.update(_attributes(grid, texts))
    with h5py.File(path, "r+") as plain:
        array = plain[grid.name]
        for box, slab in in_slabs(pieces, grid.shape):
            array[box] = slab


def _write_zarr(path: str, grid: Grid, pieces: Iterator[Array], dtype: str, texts: Texts) -> None:
    import zarr

    group = zarr.create_group(Path(path), zarr_format=3)
    for axis in grid.dimensions:
        if (values := axis.coordinate) is not None:
            group.create_array(
                axis.name,
                shape=values.shape,
                dtype=str if values.dtype.kind == "U" else values.dtype,
                dimension_names=[axis.name],
                attributes=dict(axis.attributes),
            )[:] = values
    for name, column in texts.items():
        first = grid.dimensions[0]
        chunks = (_TEXTS_AT_ONCE,)
        own = group.create_array(
            name, shape=first.size, dtype=str, chunks=chunks, dimension_names=[first.name]
        )
        _fill(own, column)
    array = group.create_array(
        grid.name,
        shape=grid.shape,
        dtype=dtype,
        chunks=slab_shape(grid.shape),
        compressors=None,  # Computed floats hardly shrink.
        fill_value=np.nan,
        dimension_names=[axis.name for axis in grid.dimensions],
        attributes=_attributes(grid, texts),
    )
    # Zarr's own writes copy each chunk and fill the file cache, and take several times as long.
    storage, chunk = DiskStorage(path), aligned(array.chunks, dtype, PAGE_BYTES)
    for box, slab in in_slabs(pieces, grid.shape):
        if slab.shape != chunk.shape:
            chunk.fill(np.nan)
        chunk[tuple(map(slice, slab.shape))] = slab
        corner = tuple(run.start // side for run, side in zip(box, chunk.shape, strict=True))
        storage.write_uncached({f"{grid.name}/{array.metadata.encode_chunk_key(corner)}": chunk})
    with warnings.catch_warnings():  # xarray warns without this, and Zarr warns of it.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(group.store)
    root = Path(path, outputs.ZARR_ROOT)
    root.write_bytes(outputs.ZARR_START + root.read_bytes())


def _attributes(grid: Grid, texts: Texts) -> dict[str, Any]:
    """CF's `coordinates` is how xarray knows the texts from variables of their own."""
    return {**grid.attributes} | ({"coordinates": " ".join(texts)} if texts else {})


def _fill(array: Any, column: Iterator[str]) -> None:
    for start in range(0, array.shape[0], _TEXTS_AT_ONCE):
        run = np.fromiter(itertools.islice(column, _TEXTS_AT_ONCE), object)
        array[start : start + len(run)] = run


_WRITERS = {
    ".npy": _write_npy,
    **dict.fromkeys(_TIFFS, _write_tiff),
    ".zarr": _write_zarr,
    **dict.fromkeys((".h5", ".nc"), _write_netcdf),
}
