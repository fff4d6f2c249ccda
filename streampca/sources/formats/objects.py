"""Sources that are Python objects: arrays, PIL images and bytes."""

import math
import mmap
import os
import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io.runs import chunk_rows, row_bytes, runs
from streampca.recipe import Recipe
from streampca.sources.decoding import Request
from streampca.sources.formats import layouts
from streampca.sources.parts import BLOCK_BYTES, Part
from streampca.sources.stamps import STAMP_MASK

_MOST_RUN_BYTES = 8 * BLOCK_BYTES


@dataclass(frozen=True)
class Named:
    """An image file's bytes, to be known by `name` and not by their content."""

    name: str
    data: bytes = field(repr=False)


def _is_a(source: object, module: str, name: str) -> bool:
    """`isinstance`, without importing a library that the caller has not."""
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], name))


def is_object(source: object) -> bool:
    return isinstance(source, bytes | bytearray | memoryview | Named) or any(
        hasattr(source, name) for name in ("shape", "__array_interface__")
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
    if _is_a(source, "zarr", "Array") and _is_a(source.store, "zarr.storage", "LocalStore"):
        return str(source.store.root / source.path)
    return None


def run_rows(array: Any) -> int:
    """How many rows to read at a time: whole chunks, or part of them where that is too much."""
    chunk, most = chunk_rows(array), max(1, BLOCK_BYTES // row_bytes(array))
    if chunk <= most:
        return most // chunk * chunk
    if _is_a(array, "dask.array", "Array"):
        return chunk
    # One chunk is decoded whole in any case.
    most_bytes = max(_MOST_RUN_BYTES, math.prod(array.chunks) * int(array.dtype.itemsize))
    return min(chunk, max(1, most_bytes // row_bytes(array)))


def take(array: Any, start: int, stop: int) -> Array:
    """Rows of any array as a NumPy array."""
    rows = array[start:stop]
    if _is_a(rows, "dask.array", "Array"):
        rows = _computed(rows)
    if isinstance(rows, np.memmap) and rows.mode != "c":
        return _copied_and_released(rows)
    return np.asarray(rows)


def _computed(rows: Any) -> Any:
    """This already runs inside a task, so only blocks persisted on a cluster need a scheduler."""
    distributed = sys.modules.get("distributed")
    if distributed is None or not distributed.futures_of(rows):
        return rows.compute(scheduler="synchronous")
    try:
        distributed.get_worker()
    except ValueError:
        return rows.compute()
    with distributed.worker_client() as client:
        return client.compute(rows).result()


def _copied_and_released(rows: Array) -> Array:
    """Pages of a shared mapping count as resident until they are handed back."""
    copy = np.array(rows, subok=False)
    base: Any = rows
    while isinstance(base, np.ndarray):
        base = base.base
    if sys.platform != "win32" and isinstance(base, mmap.mmap):
        base.madvise(mmap.MADV_DONTNEED)
    return copy


def _digest(source: Any) -> str:
    from xxhash import xxh3_128

    if isinstance(source, bytes):
        return xxh3_128(source).hexdigest()
    if _is_a(source, "dask.array", "Array"):
        return xxh3_128(source.name.encode()).hexdigest()
    digest = xxh3_128(f"{tuple(source.shape)}{source.dtype.str}".encode())
    for start, stop in runs(source, 0, source.shape[0], run_rows(source)):
        digest.update(np.ascontiguousarray(take(source, start, stop)).view(np.uint8).data)
    return digest.hexdigest()


def _named(part: Part, name: str | None) -> Part:
    if name:
        return part._replace(name=name)
    digest = _digest(part.array)
    # A Dask array's name stands for its graph, and the files that the graph reads may have changed.
    # A stamp that no store has seen makes the ingest compare its rows with the stored ones.
    stamp = int.from_bytes(os.urandom(8)) if part.kind == "dask" else int(digest, 16)
    return part._replace(name=f"array-{digest[:20]}", stamp=stamp & STAMP_MASK)


def to_part(source: Any, recipe: Recipe | None, name: str | None = None) -> Part:
    """The part for an object. Without a `name`, it is named by its content or its graph."""
    if isinstance(source, Named):
        if not source.name:
            raise InputError("An image's name cannot be empty.")
        return to_part(source.data, recipe)._replace(name=source.name)
    if _is_a(source, "PIL.Image", "Image"):
        from streampca.sources.formats.pillow import from_image

        pixels = from_image(source, Request()).pixels[0]
        return _named(Part("", 0, "picture", pixels.nbytes, array=pixels), name)
    if not hasattr(source, "shape"):
        data = bytes(source)
        return _named(Part("", 0, "bytes", len(data), array=data), name)
    if _is_a(getattr(source, "variable", None), "xarray", "Variable"):
        source = source.data
    if isinstance(source, np.matrix) or not isinstance(getattr(source, "dtype", 0), np.dtype):
        source = np.asarray(source)
    return _named(_array_part(source, recipe), name)


def _array_part(array: Any, recipe: Recipe | None) -> Part:
    kind = "numpy" if isinstance(array, np.ndarray) else "sliceable"
    if _is_a(array, "dask.array", "Array"):
        kind = "dask"
    shape = tuple(array.shape)
    if any(math.isnan(side) for side in shape):
        raise InputError("The Dask array's shape is unknown. Call compute_chunk_sizes() on it.")
    try:
        layouts.check(shape, array.dtype, recipe)
    except InputError as error:
        fits = f" The store holds {recipe.describe()} images." if recipe else ""
        raise InputError(f"Cannot use the array: {error}.{fits}") from None
    part = Part("", 0, kind, shape[0] * row_bytes(array), array=array)
    return part if layouts.is_one_picture(shape, recipe) else with_rows(part, array, recipe)


def with_rows(part: Part, array: Any, recipe: Recipe | None) -> Part:
    """The part with the array's rows. Rows that are cut into patches are not a store's rows."""
    is_cut = recipe is not None and recipe.patches is not None
    n_rows = int(array.shape[0])
    return part._replace(
        n_rows=None if is_cut else n_rows,
        stop=n_rows,
        chunk_rows=chunk_rows(array),
        row_bytes=row_bytes(array),
    )
