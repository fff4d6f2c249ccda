"""Reads parts of every kind."""

import io
from collections.abc import Iterable, Iterator
from concurrent import futures
from functools import partial
from itertools import groupby, repeat
from typing import IO

import numpy as np

from streampca.errors import InputError
from streampca.io import failures, urls
from streampca.io.urls import Options
from streampca.recipe import Recipe
from streampca.runtime.read_ahead import in_order
from streampca.sources import files
from streampca.sources.decoding import NO_CHECKS, Checks, Fault, Item, Pictures, Request, error_kind
from streampca.sources.formats import images, plain_tiffs, selections, stacks
from streampca.sources.kinds import OBJECT_KINDS, PICTURE_KINDS, STACK_KINDS, place_label
from streampca.sources.parts import BLOCK_BYTES, Ignored, Part, Rows, Skipped
from streampca.sources.preprocess.rows import preprocess

FILES_AHEAD = 32
AHEAD_BYTES = 2 * BLOCK_BYTES


def request_for(recipe: Recipe, checks: Checks = NO_CHECKS, *, whole: bool = False) -> Request:
    request = Request(
        admit=checks.admit, recipe=recipe, embedding=None if whole else recipe.embedding
    )
    if recipe.size and not (recipe.patches or whole or recipe.keeps_size):
        return request._replace(shrink_to=recipe)
    pixel_bytes = recipe.n_channels * np.dtype(recipe.dtype).itemsize
    return request._replace(kept_pixel_bytes=pixel_bytes)


def read(
    parts: Iterable[Part],
    recipe: Recipe,
    options: Options = None,
    checks: Checks = NO_CHECKS,
    *,
    whole: bool = False,
) -> Iterator[Rows | Skipped | Ignored]:
    """The parts' images as the recipe's rows, in order. A bad file never stops the others.

    With `whole`, each picture comes alone and at its own size.
    """
    request = request_for(recipe, checks, whole=whole)
    # Rows of this shape and type need nothing more done to them.
    is_final = (
        not (whole or recipe.patches or recipe.embedding) and np.dtype(recipe.dtype).kind != "f"
    )
    shape, dtype = (1, *recipe.shape) if is_final else None, np.dtype(recipe.dtype)
    for part, data in _fetched_ahead(parts, options):
        label = _folder_name(part)
        try:
            for item in decoded(part, request, options, data):
                if isinstance(item, int):
                    yield Ignored(part, item)
                    continue
                done: Iterable[Pictures | Fault] = (item,)
                if isinstance(item, Pictures) and (
                    item.pixels.shape != shape or item.pixels.dtype != dtype
                ):
                    done = _preprocessed(item, part, recipe, checks, whole)
                for rows in done:
                    if isinstance(rows, Fault):
                        name = urls.image_name(part.name, rows.member, rows.number)
                        yield Skipped(part, name, rows.reason, rows.error)
                    else:
                        pixels, number, member, own_label, _, _, changes, grid, inputs = rows
                        pixels = np.ascontiguousarray(pixels)
                        grid = None if member else grid  # A member's axes are not its file's.
                        own_label = label if own_label is None else own_label or None
                        yield Rows(part, member, number, pixels, own_label, changes, grid, inputs)
        except Exception as error:
            yield Skipped(part, part.name, failures.reason(error, part.location), error_kind(error))


def _preprocessed(
    item: Pictures, part: Part, recipe: Recipe, checks: Checks, whole: bool
) -> Iterator[Pictures | Fault]:
    """An unusable page or member is skipped alone. An array's rows are alike, so it all fails."""
    try:
        yield from preprocess(item, recipe, checks.levels, whole=whole)
    except InputError as error:
        if part.kind not in (*PICTURE_KINDS, "tar", "zip", "parquet"):
            raise
        yield Fault(str(error), item.number, item.member)


def _folder_name(part: Part) -> str | None:
    if part.array is not None:
        return None
    return place_label(part.name.removesuffix(f"#{part.key}") if part.key else part.name)


def decoded(
    part: Part,
    request: Request,
    options: Options,
    data: bytes | None = None,  # The file's content, if it was fetched ahead.
) -> Iterable[Item]:
    """A part's pictures as they are. Raises whatever stops the whole file."""
    if part.problem is not None:
        raise InputError(part.problem)
    if part.pick is not None:
        request = request._replace(pick=part.pick)
    if part.wanted:
        request = request._replace(wanted=part.wanted)
    if part.kind in PICTURE_KINDS and part.every > 1:
        request = request._replace(every=part.every)
    # Held whole, a small file costs its parser no further system call.
    if part.kind in PICTURE_KINDS and part.size_bytes <= BLOCK_BYTES and not part.piece:
        data = files.read_all(part.location, options) if data is None else data
        if part.kind == "image":
            return images.decode_image(data, request)
    if part.kind == "dicom":
        return _dicom_frames(part, request, options, data)
    if part.kind == "parquet":
        from streampca.sources.formats import parquet

        return parquet.pictures(part, request, options)
    if part.kind == "bytes":
        from streampca.sources.formats import encoded

        return encoded.decode_bytes(part.array, request)
    if part.kind == "picture":
        picture = Pictures(part.array[None], changes=part.changes)
        return selections.selected(picture, request) if part.wanted else (picture,)
    if part.kind in STACK_KINDS or part.kind in OBJECT_KINDS:
        return stacks.pictures(part, request, options)
    return _streamed(part, request, options)


def _opened(part: Part, options: Options) -> IO[bytes]:
    # A piece's size is not the file's. 0 has that looked up.
    return files.open_file(part.location, options, 0 if part.piece else part.size_bytes)


def _dicom_frames(
    part: Part, request: Request, options: Options, data: bytes | None
) -> Iterator[Item]:
    from streampca.sources.formats import encoded

    numbers = part.piece.entries if part.piece else None
    with _opened(part, options) if data is None else io.BytesIO(data) as file:
        yield from encoded.decode_dicom(file, part.size_bytes, request, numbers)


def _streamed(part: Part, request: Request, options: Options) -> Iterator[Item]:
    with _opened(part, options) as file:
        if part.kind == "image" and part.piece:
            from streampca.sources.formats import tiff

            # Only the first piece brings the file's axes, for which its pages must be listed.
            recipe = None if part.is_first else request.recipe
            header = plain_tiffs.header(part, recipe) if recipe else None
            yield from tiff.some_pages(file, part.piece.entries, request, header)
        elif part.kind == "image":
            yield from images.decode_file(file, part.size_bytes, request)
        elif part.kind == "video":
            from streampca.sources.formats import video

            yield from video.frames(file, part.every, request)
        else:
            from streampca.sources.formats import containers

            yield from containers.pictures(file, part, request)


def _fetched_ahead(parts: Iterable[Part], options: Options) -> Iterator[tuple[Part, bytes | None]]:
    """Each part, with its bytes if it is a small remote image. Those are fetched side by side."""
    for is_remote, run in groupby(parts, lambda part: "://" in part.name):
        if not is_remote:
            yield from zip(run, repeat(None))
            continue
        pool = futures.ThreadPoolExecutor(FILES_AHEAD)
        try:
            yield from in_order(pool.submit, partial(_fetch, options), run, AHEAD_BYTES, _weight)
        finally:
            pool.shutdown(wait=False)


def _weight(part: Part) -> int:
    """A file's share of AHEAD_BYTES. No more than FILES_AHEAD fit, however small they are."""
    return max(part.size_bytes, AHEAD_BYTES // FILES_AHEAD)


def _fetch(options: Options, part: Part) -> tuple[Part, bytes | None]:
    if part.kind not in PICTURE_KINDS or part.size_bytes > BLOCK_BYTES or part.problem:
        return part, None
    try:
        return part, files.read_all(part.location, options)
    except Exception as error:
        return part._replace(problem=failures.reason(error, part.location)), None
