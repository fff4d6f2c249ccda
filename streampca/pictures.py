"""Stored rows as pictures: to look at, on contact sheets, and in files that keep their depth."""

import contextlib
import hashlib
import io
import itertools
import math
import os
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from streampca import outputs, urls
from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io import open_storage
from streampca.recipe import Recipe

MAX_SHEET_TILES = 2000
_SHEET_COLUMNS = 12  # A longer row wraps.
_TILE_PX = 128
_GAP_PX = 8
_LINE_PX = 14
_CAPTION_LINES = 3
_STEM_BYTES = 150  # With a digest, a count and a suffix, still under file systems' 255.

Span = tuple[float, float]  # The values shown as black and as white.


class Tile(NamedTuple):
    """A stored row, or a finished picture, with a caption of up to three lines."""

    pixels: Array | Image.Image
    caption: str = ""


def displayable(pixels: Array, recipe: Recipe, span: Span | None = None) -> Image.Image:
    """An 8-bit grey or RGB picture of one row, or of a whole scene in the store's colour.

    Without `span`, the pixels of an 8-bit store are shown as they are, and others are stretched
    over their own range. Channels that are not RGB are averaged. A flat row is folded to a square.
    """
    values = _plane(pixels, recipe)
    if span is None:
        span = (0, 255) if recipe.dtype == "uint8" else (values.min(), values.max())
    if values.dtype != np.uint8 or span != (0, 255):
        low, high = float(span[0]) / 2, float(span[1]) / 2  # Halved, their difference is finite.
        shares = (values.astype(np.float64) / 2 - low) / (high - low) if high > low else 0.5
        levels = np.broadcast_to(np.rint(np.clip(shares, 0, 1) * 255), values.shape)
        values = levels.astype(np.uint8)
    return Image.fromarray(values)


def signed(vector: Array, recipe: Recipe) -> Image.Image:
    """A basis image or a difference: zero is mid-grey, and the largest magnitude black or white."""
    peak = float(np.abs(_plane(vector, recipe)).max())
    return displayable(vector, recipe, (-peak, peak))


def _plane(pixels: Array, recipe: Recipe) -> Array:
    """(H, W) or (H, W, 3)."""
    values = np.asarray(pixels)
    if values.ndim == 1 or recipe.size is None:
        values = values.reshape(recipe.shape)
    if values.ndim == 1:
        width = math.isqrt(len(values) - 1) + 1
        return np.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)
    if values.ndim == 3 and values.shape[2] != 3:
        values = values.mean(axis=2, dtype=np.float64)
    return values


def sheet(rows: Sequence[Sequence[Tile]], recipe: Recipe) -> Image.Image:
    """A contact sheet of at most MAX_SHEET_TILES tiles. Long rows wrap."""
    check_sheet_size(sum(map(len, rows)))
    lines = [
        row[first : first + _SHEET_COLUMNS]
        for row in rows
        for first in range(0, len(row), _SHEET_COLUMNS)
    ] or [[Tile(Image.new("L", (1, 1), "white"), "Nothing to show")]]
    pictures = [[_thumbnail(tile.pixels, recipe) for tile in line] for line in lines]
    n_caption_lines = max(len(_caption(tile)) for line in lines for tile in line)
    picture_height = max(picture.height for line in pictures for picture in line)
    across, down = _TILE_PX + _GAP_PX, picture_height + n_caption_lines * _LINE_PX + 2 * _GAP_PX
    size = (max(map(len, lines)) * across + _GAP_PX, len(lines) * down + _GAP_PX)
    page = Image.new("RGB", size, "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(_LINE_PX - 3)
    for row, line in enumerate(lines):
        for column, (tile, picture) in enumerate(zip(line, pictures[row], strict=True)):
            x, y = _GAP_PX + column * across, _GAP_PX + row * down
            # The frame shows where a white picture ends.
            pen.rectangle((x - 1, y - 1, x + picture.width, y + picture.height), "lightgray")
            page.paste(picture, (x, y))
            for number, text in enumerate(_caption(tile)):
                top = y + picture_height + 3 + number * _LINE_PX
                pen.text((x, top), _shortened(text, font), "black", font)
    return page


def check_sheet_size(n_tiles: int) -> None:
    """Refuse a sheet that is too big. Call it before reading the tiles' pixels."""
    if n_tiles > MAX_SHEET_TILES:
        raise InputError(
            f"A sheet holds at most {MAX_SHEET_TILES:,} pictures, not {n_tiles:,}. "
            "Ask for fewer results, or for no sheet."
        )


def _thumbnail(pixels: Array | Image.Image, recipe: Recipe) -> Image.Image:
    picture = pixels if isinstance(pixels, Image.Image) else displayable(pixels, recipe)
    zoom = _TILE_PX / max(picture.size)
    if zoom >= 2:  # A whole factor keeps every pixel the same size.
        zoom = math.floor(zoom)
    size = (max(1, round(picture.width * zoom)), max(1, round(picture.height * zoom)))
    return picture.resize(size, Image.Resampling.NEAREST if zoom >= 2 else Image.Resampling.LANCZOS)


def _caption(tile: Tile) -> list[str]:
    return [printable(line) for line in tile.caption.splitlines()[:_CAPTION_LINES]]


def printable(text: str) -> str:
    """`text` in the ASCII that Pillow's own font has: without accents, and the rest escaped."""
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return "".join(c if " " <= c <= "~" else ascii(c)[1:-1] for c in letters)


def _shortened(text: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> str:
    """The end of `text` that fits under a tile: it is a path's end that tells images apart."""
    shown, text = text[-_TILE_PX:], text[-_TILE_PX // 3 :]
    while font.getlength(shown) > _TILE_PX:
        text = text[1:]
        shown = "..." + text
    return shown


def encode(image: Image.Image, file_format: str = "PNG") -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, file_format, compress_level=3)
    return buffer.getvalue()


def format_of(location: urls.Location) -> str:
    """Pillow's name for the format of a picture to be written there."""
    suffix = outputs.suffix_of(location, ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")
    return Image.registered_extensions()[suffix]


def save(image: Image.Image, location: urls.Location, options: urls.Options = None) -> None:
    """Write a picture atomically, in the format that its suffix names. Folders are made."""
    file_format = format_of(location)
    try:
        data = encode(image, file_format)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{file_format} cannot hold this {image.width}x{image.height} picture. Use .png."
        ) from error
    with outputs.writing(location, options) as file:
        file.write(data)


def write_image(
    pixels: Array, recipe: Recipe, folder: urls.Location, name: str, options: urls.Options = None
) -> str:
    """Write one row in the store's own type, named after the image `name`. Returns where.

    Integers are rounded and clipped. 8-bit grey or RGB and 16-bit grey go to PNG, other pictures
    to TIFF, and flat rows to .npy. No file is overwritten.
    """
    values = _cast(np.asarray(pixels).reshape(recipe.shape), np.dtype(recipe.dtype))
    if values.ndim == 3 and recipe.n_channels == 1:
        values = values[..., 0]
    if values.ndim == 1:
        buffer, suffix = io.BytesIO(), ".npy"
        np.save(buffer, values)
    elif (recipe.dtype, recipe.n_channels) in (("uint8", 1), ("uint8", 3), ("uint16", 1)):
        buffer, suffix = io.BytesIO(encode(Image.fromarray(values))), ".png"
    else:
        import tifffile

        buffer, suffix = io.BytesIO(), ".tif"
        tifffile.imwrite(
            buffer,
            values,
            photometric="rgb" if recipe.n_channels == 3 else "minisblack",
            planarconfig="contig" if values.ndim == 3 else None,
        )
    return write_new(buffer.getvalue(), folder, name, suffix, options)


def _cast(values: Array, dtype: np.dtype[np.generic]) -> Array:
    if values.dtype == dtype:
        return values
    if dtype.kind == "f":
        peak = float(np.finfo(dtype.name).max)
        return np.clip(values.astype(np.float64), -peak, peak).astype(dtype)
    limits = np.iinfo(dtype.name)
    # The largest 64-bit integer rounds up as a float, and would then wrap round.
    top = limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
    return np.clip(np.rint(values.astype(np.float64)), limits.min, top).astype(dtype)


def write_new(
    data: bytes, folder: urls.Location, name: str, suffix: str, options: urls.Options = None
) -> str:
    """Write a new file named after the image `name`, atomically. Returns where.

    "/faces/s7/3.pgm" gives "3", and "/x/stack.npy#17" gives "stack-17". Where that is taken, a
    digest of the whole name is added, and then a count.
    """
    last = re.sub(r"\.\w{1,5}(?=#|$)", "", re.split(r"[/\\]", name)[-1])
    stem = re.sub(r"[^\w.]+", "-", last).encode()[-_STEM_BYTES:].decode(errors="ignore")
    stem = stem.strip(".-") or "image"
    marked = f"{stem}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"
    stems = itertools.chain([stem, marked], (f"{marked}-{n}" for n in itertools.count(2)))
    storage = open_storage(os.fspath(folder), options)
    if not storage.remote and os.path.lexists(storage.url) and not os.path.isdir(storage.url):
        raise InputError(f"{storage.url} is a file, so pictures cannot go in it. Name a folder.")
    while True:
        key = next(stems) + suffix
        with contextlib.suppress(FileExistsError):
            storage.create(key, data)
            return f"{storage.url}/{key}"
