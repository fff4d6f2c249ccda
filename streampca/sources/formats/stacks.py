"""Arrays in files: .npy, IDX, .npz, HDF5 and Zarr. A stack has a shape, a dtype and slices."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any

from streampca.errors import InputError, require
from streampca.io import failures, urls
from streampca.io.runs import row_bytes, runs
from streampca.io.urls import Options
from streampca.recipe import Recipe
from streampca.sources import files
from streampca.sources.decoding import Pictures, Request
from streampca.sources.formats import hdf5, layouts, objects, zarrs
from streampca.sources.formats.raw import PickledError, RawStack
from streampca.sources.kinds import OBJECT_KINDS, STREAMED_KINDS
from streampca.sources.parts import Part

_AHEAD_BYTES = {"hdf5": 2**18, "npy": 2**12, "idx": 2**12}


@contextmanager
def _contents(part: Part, options: Options) -> Iterator[Any]:
    """The file's stack, or its stacks by key."""
    with ExitStack() as opened:
        if part.kind == "zarr":
            node = zarrs.open_node(part.location, options)
            yield node if hasattr(node, "shape") else zarrs.arrays(node)
            return
        # A part with rows may be a slice, whose size is not the file's. 0 has that looked up.
        size_bytes = part.size_bytes if part.n_rows is None else 0
        ahead_bytes = _AHEAD_BYTES.get(part.kind, 2**22)
        file = opened.enter_context(
            files.open_file(part.location, options, size_bytes, ahead_bytes)
        )
        if part.kind == "hdf5":
            yield _datasets(file, part.key, opened)
        elif part.kind == "npz":
            yield _packed_arrays(file, part.key, opened)
        elif part.kind == "idx.gz":
            import gzip

            yield RawStack(opened.enter_context(gzip.open(file)))  # type: ignore[arg-type]
        else:
            yield RawStack(file)


def _datasets(file: IO[bytes], key: str | None, opened: ExitStack) -> dict[str, Any]:
    h5py = require("h5py", "hdf5", "Reading HDF5")
    # Given a file object, HDF5 takes no lock that would keep the array's owner out.
    h5 = opened.enter_context(h5py.File(file, "r"))
    if key and isinstance(h5.get(key, getlink=True), h5py.ExternalLink):
        raise InputError(f"{key} is a link to another file; give that file")
    paths = [key] if key and isinstance(h5.get(key), h5py.Dataset) else []
    if not paths:
        h5.visit(paths.append)
    return {path: h5[path] for path in paths if getattr(h5[path], "shape", None)}


def _packed_arrays(file: IO[bytes], key: str | None, opened: ExitStack) -> dict[str, Any]:
    import zipfile

    archive = opened.enter_context(zipfile.ZipFile(file))
    keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    stacks = {}
    for one in [key] if key and key in keys else keys:
        try:
            stacks[one] = RawStack(opened.enter_context(archive.open(f"{one}.npy")), is_stream=True)
        except PickledError:
            if one == key or len(keys) == 1:
                raise
    return stacks


def _choose(stacks: Mapping[str, Any], part: Part) -> str:
    """The key that the part names, or that of the file's only array of images."""
    if part.key is not None and part.key in stacks:
        return part.key
    keys = [k for k, s in stacks.items() if s.dtype.kind in "buif" and 2 <= len(s.shape) <= 4]
    keys = sorted([key for key in keys if len(stacks[key].shape) > 2] or keys)
    if part.key is not None:
        raise InputError(f"it has no array {part.key!r}, only {', '.join(sorted(stacks)[:8])}")
    if not keys:
        raise layouts.NotImagesError("it holds no array of images")
    if len(keys) > 1:
        raise InputError(
            f"it holds several arrays ({', '.join(keys[:8])}); "
            f"name one, as in {part.name}#{keys[0]}"
        )
    return keys[0]


@contextmanager
def open_stack(part: Part, options: Options) -> Iterator[Any]:
    if part.kind in OBJECT_KINDS:
        yield part.array
        return
    with _contents(part, options) as held:
        stack = held[_choose(held, part)] if isinstance(held, dict) else held
        yield hdf5.stack_of(stack) if part.kind == "hdf5" else stack


def describe(part: Part, recipe: Recipe | None, options: Options) -> Part:
    """Complete a file's part with its array's name and rows."""
    with _contents(part, options) as stack:
        if isinstance(stack, dict):
            key = _choose(stack, part)
            stack = stack[key]
            if part.kind == "zarr":
                url = urls.child(part.location, key)
                part = part._replace(name=urls.canonical(url), url=url, key=None)
            else:
                part = part._replace(name=f"{part.name}#{key}", url=part.location, key=key)
        shape = tuple(stack.shape)
        layouts.check(shape, stack.dtype, recipe)
        if part.kind in ("npy", "idx") and 0 < part.size_bytes < stack.end_bytes:
            raise InputError("the file is truncated")
        if getattr(stack, "is_virtual", False):  # It would read as its fill value.
            raise InputError("it is a virtual dataset; give the files that hold its values")
        if part.kind == "zarr":
            stamp = 0 if part.pick else zarrs.stamp(part.location, options)
            part = part._replace(size_bytes=math.prod(shape) * stack.dtype.itemsize, stamp=stamp)
        if layouts.is_one_picture(shape, recipe):
            return part
        if not shape[0]:
            raise layouts.NotImagesError("it holds no images")
        part = objects.with_rows(part, stack, recipe)
        if part.kind == "hdf5":
            return part._replace(holds_lock=hdf5.holds_lock(stack))
        return part._replace(n_rows=None) if part.kind in STREAMED_KINDS else part


def pictures(
    part: Part, recipe: Recipe | None, request: Request, options: Options
) -> Iterator[Pictures]:
    """The part's rows, a block at a time. A part with no rows is one picture."""
    with open_stack(part, options) as stack:
        if part.n_rows is None and not part.stop:
            _expect(stack, stack.shape[0], stack.shape, request)
            picture = objects.take(stack, 0, stack.shape[0])
            yield Pictures(layouts.as_pictures(picture[None], recipe))
            return
        start, stop = part.start - part.array_start, part.stop - part.array_start
        if stop > stack.shape[0]:
            raise InputError(f"it has only {stack.shape[0]} rows")
        reads = runs(stack, start, stop, objects.run_rows(stack))
        _expect(stack, max(last - first for first, last in reads), stack.shape[1:], request)
        for first, last in reads:
            block = failures.retrying(partial(objects.take, stack, first, last))
            yield Pictures(layouts.as_pictures(block, recipe), first + part.array_start)


def _expect(stack: Any, n_rows: int, picture: tuple[int, ...], request: Request) -> None:
    """Check one picture's size, and ask for the memory to read `n_rows`.

    That is four copies: the rows as stored, as decoded and as handed on, and the previous read.
    """
    if len(picture) > 1:
        request.check(picture[1], picture[0], math.prod(picture[2:]))
    n_pixels = math.prod(picture[:2])
    pixel_bytes = math.prod(picture[2:]) * stack.dtype.itemsize
    is_final = request.shrink_to is not None and picture[:2] == request.shrink_to.shape[:2]
    n_bytes = 4 * n_rows * row_bytes(stack)
    request.expect(n_pixels, n_bytes, 0 if is_final or len(picture) < 2 else pixel_bytes)
