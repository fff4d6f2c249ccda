"""Image files that come over the network, decoded as ingest decodes. Nothing else is opened."""

import io
import math
from collections.abc import Iterator
from typing import IO

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io import failures
from streampca.recipe import Recipe, Size, format_size
from streampca.sources.decoding import Checks, Fault, Pictures, TooLargeError, error_kind
from streampca.sources.formats import images
from streampca.sources.parts import Wanted
from streampca.sources.preprocess.inputs import inputs_of
from streampca.sources.preprocess.rows import preprocess
from streampca.sources.reading.reader import request_for


def decode(file: IO[bytes], recipe: Recipe, checks: Checks, *, max_pixels: int) -> Pictures:
    """All of the file's pages or patches as rows. `max_pixels` bounds them together."""
    held: list[Pictures] = []
    n_bytes = n_admitted = 0
    for rows in _rows(file, recipe, checks, max_pixels, whole=False):
        held.append(rows)
        n_bytes += 2 * rows.pixels.nbytes  # Joining them makes a copy.
        n_bytes += sum(one.nbytes for one in rows.inputs)
        if checks.admit and n_bytes > n_admitted:
            checks.admit(n_admitted := n_bytes * 5 // 4)
    inputs = [one for rows in held for one in rows.inputs]
    return Pictures(np.concatenate([rows.pixels for rows in held]), inputs=inputs)


def decode_scene(file: IO[bytes], recipe: Recipe, checks: Checks, *, max_pixels: int) -> Array:
    """The file's first picture, as `Scenes` would give it."""
    scene: Array = next(_rows(file, recipe, checks, max_pixels, whole=True)).pixels[0]
    return scene


def pages(
    file: IO[bytes], recipe: Recipe, checks: Checks, *, max_pixels: int
) -> Iterator[Pictures]:
    """Each page by itself: as a row, or whole if the store holds patches."""
    for rows in _rows(file, recipe, checks, max_pixels, whole=recipe.patches is not None):
        for at in range(len(rows.pixels)):
            yield Pictures(rows.pixels[at : at + 1], inputs=rows.inputs[at : at + 1])


def decode_part(
    file: IO[bytes],
    recipe: Recipe,
    checks: Checks,
    page: int,
    corner: Size | None,
    *,
    max_pixels: int,
) -> Pictures:
    """One row: a page, or in a store of patches its patch with that top left `corner`."""
    if corner and not recipe.patches:
        raise InputError("`x` and `y` choose a patch, and the store holds whole pictures.")
    n_pages = 0
    for n_pages, found in enumerate(pages(file, recipe, checks, max_pixels=max_pixels), 1):
        if n_pages > page:
            return _patch(found.pixels, recipe, corner or (0, 0)) if recipe.patches else found
    raise no_such_page(n_pages)


def no_such_page(n_pages: int) -> InputError:
    return InputError(f"The file has only {n_pages:,} page{'s' * (n_pages != 1)}.")


def _patch(scene: Array, recipe: Recipe, corner: Size) -> Pictures:
    (x, y), (height, width) = corner, recipe.shape[:2]
    patch = np.ascontiguousarray(scene[:, y : y + height, x : x + width])
    if patch.shape[1:] != recipe.shape:
        size = format_size((scene.shape[2], scene.shape[1]))
        raise InputError(f"A {width}x{height} patch at {x}, {y} does not fit a picture of {size}.")
    return Pictures(patch, inputs=inputs_of(patch, recipe.embedding) if recipe.embedding else ())


def _rows(
    file: IO[bytes], recipe: Recipe, checks: Checks, max_pixels: int, *, whole: bool
) -> Iterator[Pictures]:
    wanted = Wanted.by(recipe.for_scenes if whole else recipe, is_query=True).for_pictures
    request = request_for(recipe, checks, whole=whole)._replace(
        max_pixels=max_pixels, wanted=wanted
    )
    size_bytes, n_decoded, n_given = file.seek(0, io.SEEK_END), 0, 0
    file.seek(0)
    try:
        for page in images.decode_file(file, size_bytes, request):
            if isinstance(page, Fault):
                raise page.error(page.reason)
            for rows in preprocess(page, recipe, checks.levels, whole=whole):
                if isinstance(rows, Fault):
                    raise rows.error(rows.reason)
                n_given += rows.pixels.size // recipe.n_channels
                _check_total(n_given - recipe.n_values // recipe.n_channels, max_pixels)
                yield rows
            n_decoded += len(page.pixels) * math.prod(page.native or page.pixels.shape[1:3])
            _check_total(n_decoded, max_pixels)
    except Exception as error:
        cause = failures.reason(error).rstrip(".")
        raise error_kind(error)(f"Cannot read the image: {cause}.") from error


def _check_total(n_pixels: int, max_pixels: int) -> None:
    if n_pixels > max_pixels:
        raise TooLargeError(
            f"its pages or patches are over the limit of {max_pixels:,} pixels in all"
        )
