"""The one way from decoded pictures to a store's rows, for ingest and queries alike."""

import math
from collections.abc import Iterator

import numpy as np

from streampca.arrays import Array, has_gaps
from streampca.embedding import Embedding
from streampca.errors import InputError
from streampca.io.urls import image_name
from streampca.recipe import Recipe
from streampca.sources import units
from streampca.sources.changes import OF_PICTURES, Change
from streampca.sources.decoding import Fault, Pictures
from streampca.sources.parts import BLOCK_BYTES
from streampca.sources.preprocess import binning, color, geometry, inputs


def preprocess(
    pictures: Pictures,
    recipe: Recipe,
    levels: units.StoredLevels | None = None,
    *,
    whole: bool = False,
) -> Iterator[Pictures | Fault]:
    """Runs of (n, *recipe.shape) rows, and a Fault for each picture that cannot be one.

    With `whole`, pictures take the recipe's colour and units but keep their size. Raises
    InputError where no picture of this shape and type could be used.
    """
    pixels = originals = _unflattened(pictures.pixels, recipe, whole)
    embedding = None if whole else recipe.embedding
    if recipe.keeps_size and pixels.ndim > 2:
        sides, pixels = pixels.shape[1:3], _binned_or_native(pixels, recipe, whole)
        if recipe.bin:
            has_edges = sides != pixels.shape[1:3] and any(side % recipe.bin for side in sides)
            pictures = pictures._replace(white=None).noting(Change.PARTIAL_BINS, has_edges)
    color.check_scale(pixels.dtype, recipe)
    bad = color.faults(pixels, recipe)
    if whole and has_gaps(pixels):
        raise InputError("it holds NaN, and a scene cannot have missing pixels")
    if levels is not None:
        is_averaged = not whole and geometry.resized_dtype(pixels, recipe) != pixels.dtype
        bad = units.faults(pixels, pictures.white, recipe.dtype, levels, is_averaged) | bad
    if embedding:
        bad = inputs.faults(pixels) | bad
    step = 1 if whole or recipe.patches else max(1, BLOCK_BYTES // recipe.row_bytes)
    start = 0
    for stop in (*sorted(bad), len(pixels)):
        for first in range(start, stop, step):
            run = pixels[first : min(first + step, stop)]
            rows, changes = _converted(run, recipe, pictures.white, whole)
            done = pictures._replace(
                pixels=rows, number=pictures.number + first, changes=changes | pictures.changes
            )
            if recipe.patches and not whole:
                for tiles in _tiled(done, recipe):
                    yield (
                        tiles
                        if isinstance(tiles, Fault)
                        else _with_inputs(tiles, tiles.pixels, embedding)
                    )
            else:
                yield _with_inputs(done, originals[first : first + len(run)], embedding)
        if stop in bad:
            yield Fault(bad[stop], pictures.number + stop, pictures.member)
        start = stop + 1


def _with_inputs(done: Pictures, originals: Array, embedding: Embedding | None) -> Pictures:
    if embedding is None or done.inputs:
        return done
    return done._replace(inputs=inputs.inputs_of(originals, embedding))


def _unflattened(pixels: Array, recipe: Recipe, whole: bool) -> Array:
    """The pixels with the recipe's shape, where either side is flat."""
    if pixels.ndim > 2 and recipe.size is not None:
        return pixels
    if whole and recipe.size is None:
        raise InputError("the store holds flat rows, not pictures")
    n_values = math.prod(pixels.shape[1:])
    if n_values != recipe.n_values:
        hint = "; give one picture as (1, H, W)" if recipe.size else ""
        raise InputError(
            f"it has {n_values} values a row, and the store's {recipe.describe()} images "
            f"have {recipe.n_values}{hint}"
        )
    return pixels.reshape(len(pixels), *recipe.shape)


def _binned_or_native(pixels: Array, recipe: Recipe, whole: bool) -> Array:
    """The pixels for a store that never resamples."""
    if recipe.bin and whole:
        raise InputError("the store was made with --bin, so its images are not parts of a scene")
    if recipe.bin:
        return binning.binned(pixels, recipe)
    if not whole and pixels.shape[1:3] != recipe.shape[:2]:
        raise InputError(
            f"it is {pixels.shape[2]}x{pixels.shape[1]}, and the store holds {recipe.describe()} "
            "images with --size native"
        )
    return pixels


def _converted(
    pixels: Array, recipe: Recipe, white: int | None, whole: bool
) -> tuple[Array, Change]:
    before, sides = (math.prod(pixels.shape[3:]), pixels.dtype.name), pixels.shape[1:3]
    if recipe.size is not None:
        if pixels.shape[3:] == (4,):  # Padding must not be taken for transparency.
            pixels = color.in_color(pixels, recipe, white)
        if not whole and not recipe.patches:
            pixels = geometry.resized(pixels, recipe)
        pixels = color.in_color(pixels, recipe, white)
    rows = np.ascontiguousarray(color.in_depth(pixels, recipe, white))
    changes = Change.CONVERTED.when(before != (recipe.n_channels, recipe.dtype))
    return rows, changes | Change.RESIZED.when(rows.shape[1:3] != sides)


def _tiled(picture: Pictures, recipe: Recipe) -> Iterator[Pictures | Fault]:
    """Tiles are numbered from 0, and their picture's own number becomes part of the member."""
    if picture.number >= 0 and picture.pixels.shape[1:] == recipe.shape:
        yield picture  # A row that is one patch already keeps its name.
        return
    member = image_name("", picture.member, picture.number)[1:] or None
    tiles = picture._replace(member=member, grid=None)
    tiles = tiles.noting(
        Change.PARTIAL_TILES, geometry.has_partial_tiles(picture.pixels[0], recipe)
    )
    try:
        for first, rows in geometry.tiles(picture.pixels[0], recipe):
            yield tiles._replace(pixels=rows, number=first)
            tiles = tiles._replace(changes=tiles.changes & ~OF_PICTURES)
    except InputError as error:
        yield Fault(str(error), picture.number, picture.member)
