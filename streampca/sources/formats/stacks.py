"""Arrays as stacks of pictures: the parts that a file gives, and the rows of a part."""

import math
import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.grids import Grid
from streampca.io import failures, urls
from streampca.io.runs import chunk_rows, row_bytes, runs
from streampca.io.urls import Options
from streampca.recipe import stored_dtype
from streampca.sources import files
from streampca.sources.decoding import Pictures, Request
from streampca.sources.formats import choice, objects, openers, views, zarrs
from streampca.sources.formats.coordinates import grid_of
from streampca.sources.formats.layouts import NotImagesError, Wanted, layout_of
from streampca.sources.formats.variables import Entry, Variable
from streampca.sources.kinds import OBJECT_KINDS, STREAMED_KINDS
from streampca.sources.parts import Part


def _keys(entries: Mapping[str, Entry], part: Part) -> list[str]:
    """The key that the part names, or those of the file's images."""
    if "" in entries:
        return [""]
    if part.key is not None:
        return [choice.named(entries, part.key)]
    return choice.series(entries, f"{part.name}#{{}}")


@contextmanager
def open_variable(part: Part, options: Options) -> Iterator[Variable]:
    with openers.entries(part, options) as entries:
        yield _readable(entries[_keys(entries, part)[0]].open())


def _readable(variable: Variable) -> Variable:
    if variable.problem:
        raise InputError(variable.problem)
    return variable


class Stack(NamedTuple):
    images: Any  # It has a shape and a dtype, and takes a slice of rows.
    held_bytes: int  # What the library will hold while they are read.
    grid: Callable[[], Grid] | None


@contextmanager
def open_stack(part: Part, options: Options) -> Iterator[Stack]:
    """The images of a part that `describe` gave."""
    if part.kind in OBJECT_KINDS:
        grid = part.grid
        yield Stack(part.array, 0, (lambda: grid) if grid else None)
        return
    assert part.layout is not None
    with open_variable(part, options) as variable:
        layout = part.layout.on(variable.values.shape)
        key = (
            part.name
            if part.kind == "zarr" and variable.axes and variable.level is None
            else part.key
        )
        read_grid = partial(grid_of, variable._replace(name=posixpath.basename(key or "")), layout)
        yield Stack(views.stack_of(variable, layout), variable.held_bytes, read_grid)


def describe(part: Part, wanted: Wanted, options: Options) -> list[Part]:
    """A file's part, completed with its array's name and rows. A master file gives several."""
    with openers.entries(part, options, wanted.select) as entries:
        keys = _keys(entries, part)
        return [_described(part, key, entries[key], wanted, options) for key in keys]


def located(part: Part, key: str, entry: Entry, options: Options) -> Part:
    """The part under its array's own name and stamp, in whichever file a link led to."""
    if entry.home:
        location, key = entry.home
        size_bytes, stamp = files.info(location, options)
        name = location if urls.is_local(location) else urls.canonical(location)
        part = part._replace(name=name, url=location, stamp=stamp, size_bytes=size_bytes)
    if part.kind != "zarr":
        return part._replace(name=f"{part.name}#{key}", url=part.location, key=key) if key else part
    if key:
        url = urls.child(part.location, key)
        part = part._replace(name=urls.canonical(url), url=url, key=None)
    stamp = 0 if part.pick else zarrs.stamp(part.location, options)
    return part._replace(size_bytes=math.prod(entry.shape) * entry.dtype.itemsize, stamp=stamp)


def _described(part: Part, key: str, entry: Entry, wanted: Wanted, options: Options) -> Part:
    if entry.problem:
        return part._replace(name=f"{part.name}#{key}", url=part.location, problem=entry.problem)
    variable = entry.open()
    layout = layout_of(variable, wanted, is_picked=part.pick is not None)
    stack = views.stack_of(_readable(variable), layout)
    if not stack.shape[0]:
        raise NotImagesError("it holds no images")
    part = objects.with_rows(located(part, key, entry, options), stack, layout, wanted)
    is_streamed = part.kind in STREAMED_KINDS or variable.held_bytes
    return part._replace(
        n_rows=None if is_streamed else part.n_rows,
        holds_lock=variable.holds_lock,
        units=variable.units,
    )


def pictures(part: Part, request: Request, options: Options) -> Iterator[Pictures]:
    """The part's rows, a block at a time. A part with no rows is one picture."""
    request.check_units(part.units)
    with open_stack(part, options) as (stack, held_bytes, grid):
        request = request._replace(held_bytes=request.held_bytes + held_bytes)
        if part.kind in ("hdf5", "zarr", *OBJECT_KINDS):
            _check_version(stack, part, request)
        if not part.stop:
            _expect(stack, 1, request)
            blocks = iter([Pictures(_block(stack, 0, 1))])
        elif part.is_thinned:
            blocks = _some_rows(stack, part, request)
        else:
            blocks = rows(stack, part.start, part.stop, request, part.array_start)
        yield from (block._replace(grid=grid) for block in blocks)


def _check_version(stack: Any, part: Part, request: Request) -> None:
    """Release 0.1.0 read these kinds without their metadata, and the two must not be mixed."""
    assert part.layout is not None
    packing = getattr(stack, "packing", None)
    if packing and (packing.scale, packing.offset) != (1, 0):
        request.check_version("scale_factor and add_offset")
    if packing and packing.has_range:
        request.check_version("valid_range")
    if part.layout.letters.replace("c", "").replace("-", "") not in ("", "n", "yx", "nyx"):
        request.check_version("arrays that name their axes")


def rows(
    stack: Any, start: int, stop: int, request: Request, array_start: int = 0
) -> Iterator[Pictures]:
    """Consecutive rows of a stack whose own first row has the number `array_start`."""
    if stop - array_start > stack.shape[0]:
        raise InputError(f"it has only {stack.shape[0]} rows")
    stack, reads = _planned(stack, start - array_start, stop - array_start, request)
    for first, last in reads:
        yield Pictures(_block(stack, first, last), first + array_start)


def _some_rows(stack: Any, part: Part, request: Request) -> Iterator[Pictures]:
    """The rows that `--select` and `--every` leave. No run of the array is read twice."""
    numbers = part.numbers(part.start, part.stop)
    stack, reads = _planned(stack, int(numbers[0]), int(numbers[-1]) + 1, request)
    for run in np.split(numbers, np.searchsorted(numbers, [first for first, _ in reads[1:]])):
        if len(run):
            block = _block(stack, int(run[0]), int(run[-1]) + 1)
            for close in np.split(run, np.flatnonzero(np.diff(run) > 1) + 1):
                yield Pictures(block[close - run[0]], int(close[0]))


def _planned(
    stack: Any, start: int, stop: int, request: Request
) -> tuple[Any, list[tuple[int, int]]]:
    """What to read these rows from, and each read's bounds. It asks for their memory."""
    most_rows = views.run_rows(stack)
    is_one_read = chunk_rows(stack) == 1 and 0 < stop - start <= most_rows
    reads = [(start, stop)] if is_one_read else runs(stack, start, stop, most_rows)
    _expect(stack, max(last - first for first, last in reads), request)
    return stack if request.n_samples else views.in_order(stack, start, stop), reads


def _block(stack: Any, start: int, stop: int) -> Array:
    """Rows in a native type that a store can hold."""
    block = failures.retrying(partial(views.take, stack, start, stop))
    return block.astype(stored_dtype(block.dtype), copy=False)


def _expect(stack: Any, n_rows: int, request: Request) -> None:
    """Check one picture's size, and ask for the memory to read `n_rows`.

    That is four copies: the rows as stored, as decoded and as handed on, and the previous read.
    """
    picture = tuple(stack.shape[1:])
    if len(picture) > 1:
        request.check(picture[1], picture[0], math.prod(picture[2:]))
    n_pixels = math.prod(picture[:2])
    pixel_bytes = math.prod(picture[2:]) * stack.dtype.itemsize
    is_final = request.shrink_to is not None and picture[:2] == request.shrink_to.shape[:2]
    n_bytes = 4 * n_rows * row_bytes(stack)
    request.expect(n_pixels, n_bytes, 0 if is_final or len(picture) < 2 else pixel_bytes)
