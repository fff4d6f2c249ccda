"""Reading a map: one picture or array that gives a value for each pixel, as a mask does."""

import contextlib
import io
import math
import os
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError, StreamPCAError
from streampca.grids import Dimension
from streampca.io import failures, urls
from streampca.io.urls import Options
from streampca.sources import files
from streampca.sources.changes import Change
from streampca.sources.decoding import MAX_PIXELS, Fault, Pictures, Request
from streampca.sources.discovery.names import Finder
from streampca.sources.formats import choice, images, objects, openers, views
from streampca.sources.formats.coordinates import grid_of
from streampca.sources.formats.variables import Variable
from streampca.sources.kinds import STACK_KINDS
from streampca.sources.parts import Layout, Part

NONE, AREA = "none", "area"  # These words stand where a file may.


class Map(NamedTuple):
    values: Array  # Missing ones are NaN.
    dimensions: tuple[Dimension, ...]  # A letter is "?" where the file does not say.
    is_lossy: bool = False


def map_files(given: Iterable[Any], options: Options) -> tuple[str, ...]:
    """The names that a listing would give those of the maps that are files."""
    names = []
    for one in given:
        if isinstance(one, os.PathLike) or (isinstance(one, str) and one not in (NONE, AREA)):
            with contextlib.suppress(OSError):  # Reading it says what is wrong.
                part = Finder(options).find(os.fsdecode(one))
                keyed = urls.child(part.name, part.key or "") if part.kind == "zarr" else None
                names.append((keyed or f"{part.name}#{part.key}") if part.key else part.name)
    return tuple(names)


def read_map(given: Any, what: str, options: Options) -> Map:
    """From a path, a URL, a PIL image or any array that could be a source."""
    is_file = isinstance(given, str | os.PathLike)
    location = os.fsdecode(given) if is_file else ""
    try:
        if is_file:
            return _of_file(Finder(options).find(location), options)
        if views.is_a(given, "PIL.Image", "Image"):
            return _of_picture(np.asarray(given) if given.mode[0] in "IF" else _visible(given))
        return _of_variable(objects.variable_of(given))
    except Exception as error:
        if isinstance(error, StreamPCAError) and not isinstance(error, InputError):
            raise
        is_absent = isinstance(error, FileNotFoundError)
        cause = "it does not exist" if is_absent else failures.reason(error, location)
        name = f" {urls.canonical(location)}" if location else ""
        raise InputError(f"Cannot use the {what}{name}: {cause.rstrip('.')}.") from error


def _of_file(part: Part, options: Options) -> Map:
    if part.problem or part.pick is not None:
        raise InputError(part.problem or "#NAME picks an array of a file, and not one of its rows")
    if part.kind == "image":
        data = files.read_all(part.location, options)
        return _of_picture(_decoded(data))._replace(is_lossy=data.startswith(b"\xff\xd8"))
    if part.kind not in STACK_KINDS:
        raise InputError("it is neither a picture nor a file of arrays")
    with openers.entries(part, options) as entries:
        if part.key and "" not in entries:
            key = choice.named(entries, part.key)
        else:
            key = min(entries) if len(entries) == 1 else choice.only(entries, f"{part.name}#{{}}")
        return _of_variable(entries[key].open())


def _of_variable(variable: Variable) -> Map:
    shape, dtype = tuple(variable.values.shape), variable.values.dtype
    if variable.problem or dtype.kind not in "buif":
        raise InputError(variable.problem or f"it holds {dtype.name} values, and not numbers")
    if not shape or not 0 < math.prod(shape) <= MAX_PIXELS or sum(n > 1 for n in shape) > 3:
        raise InputError(f"it has the shape {shape}, which is not that of one image")
    layout = Layout(shape, "c" * len(shape), tuple(map(range, shape)))
    values = views.take(views.stack_of(variable, layout), 0, 1).reshape(shape)
    letters = [axis.letter for axis in variable.axes] or ["?"] * len(shape)
    dimensions = zip(grid_of(variable, layout).dimensions, letters, strict=True)
    return Map(values, tuple(one._replace(letter=letter) for one, letter in dimensions))


def _of_picture(pixels: Array) -> Map:
    """The colours of an 8-bit picture are paint, and not a value for each channel."""
    if pixels.shape[2:] == (3,) and (pixels.dtype == np.uint8 or (pixels == pixels[..., :1]).all()):
        pixels = pixels.max(axis=2)
    return Map(pixels, tuple(map(Dimension, [""] * 3, "yxc", pixels.shape)))


def _decoded(data: bytes) -> Array:
    from streampca.sources.formats import pillow

    picture, *others = islice(images.decode_image(data, Request()), 2)
    if isinstance(picture, Fault):
        raise picture.error(picture.reason)
    assert isinstance(picture, Pictures)
    if others or len(picture.pixels) > 1:
        raise InputError("it holds several pictures")
    if picture.changes & Change.FLATTENED:  # That made transparency white, which is not zero.
        from streampca.sources.preprocess.geometry import upright

        image = pillow.open_image(io.BytesIO(data))
        return upright(_visible(image), pillow.orientation(image))
    if data.startswith(images.TIFF_MAGIC):
        import tifffile

        # Libraries save booleans so that True shows as black. It is the numbers that count.
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            if (page := file.pages.first).photometric == tifffile.PHOTOMETRIC.MINISWHITE:
                return page.asarray()
    return np.asarray(picture.pixels[0])


def _visible(image: Any) -> Array:
    """The brightest colour times the opacity, or the opacity alone if all that shows is black."""
    layer = np.asarray(image.convert("RGBA"))
    opacity = layer[..., 3]
    shown: Array = layer[..., :3].max(axis=2) * (opacity / np.float32(255))
    return shown if shown.any() or opacity.all() else opacity
