"""Contact sheets: captioned thumbnails in rows."""

import math
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from PIL import ExifTags, Image, ImageDraw, ImageFont

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io import outputs, urls
from streampca.pictures import traces
from streampca.pictures.display import display_bytes, displayable
from streampca.recipe import Recipe, Size

MAX_SHEET_TILES = 2000
_SHEET_COLUMNS = 12  # A longer row wraps.
_TILE_PX = 128
_GAP_PX = 8
_LINE_PX = 14
_CAPTION_LINES = 3
_LONGEST_SIDE_PX = {"JPEG": 65500, "WEBP": 16383}


class Tile(NamedTuple):
    """A stored row, or a finished picture, with a caption of up to three lines."""

    pixels: Array | Image.Image
    caption: str = ""


def sheet(rows: Sequence[Sequence[Tile]], recipe: Recipe) -> Image.Image:
    """A contact sheet of at most MAX_SHEET_TILES tiles. Long rows wrap."""
    _check_n_tiles(sum(map(len, rows)))
    lines = [
        row[first : first + _SHEET_COLUMNS]
        for row in rows
        for first in range(0, len(row), _SHEET_COLUMNS)
    ] or [[Tile(Image.new("L", (1, 1), "white"), "Nothing to show")]]
    pictures = [[thumbnail(tile.pixels, recipe) for tile in line] for line in lines]
    n_caption_lines = max(len(_caption(tile)) for line in lines for tile in line)
    picture_height = max(_tile_size(picture.size)[1] for line in pictures for picture in line)
    across, down = _cell_size(picture_height, n_caption_lines)
    size = (max(map(len, lines)) * across + _GAP_PX, len(lines) * down + _GAP_PX)
    page = Image.new("RGB", size, "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(_LINE_PX - 3)
    for row, line in enumerate(lines):
        for column, (tile, small) in enumerate(zip(line, pictures[row], strict=True)):
            is_doubled = 2 * max(small.size) <= _TILE_PX
            resampling = Image.Resampling.NEAREST if is_doubled else Image.Resampling.LANCZOS
            picture = small.resize(_tile_size(small.size), resampling)
            x, y = _GAP_PX + column * across, _GAP_PX + row * down
            # The frame shows where a white picture ends.
            pen.rectangle((x - 1, y - 1, x + picture.width, y + picture.height), "lightgray")
            page.paste(picture, (x, y))
            for number, text in enumerate(_caption(tile)):
                top = y + picture_height + 3 + number * _LINE_PX
                pen.text((x, top), _shortened(text, font), "black", font)
    return page


def sheet_bytes(row_lengths: Sequence[int], recipe: Recipe, page_pixel_bytes: int) -> int:
    """The memory for a sheet of stored images, with their thumbnails. Refuses too many."""
    _check_n_tiles(n_tiles := sum(row_lengths))
    size = recipe.size or traces.SIZE
    tile_width, tile_height = _tile_size(size)
    n_lines = sum(-(-length // _SHEET_COLUMNS) for length in row_lengths)
    n_cells = n_lines * min(max(row_lengths, default=0), _SHEET_COLUMNS)
    page_bytes = n_cells * math.prod(_cell_size(tile_height, _CAPTION_LINES)) * page_pixel_bytes
    pixel_bytes = 1 if recipe.dtype == "uint8" and len(recipe.shape) == 2 else 4
    thumbnail_bytes = min(math.prod(size), tile_width * tile_height) * pixel_bytes
    return page_bytes + n_tiles * thumbnail_bytes + display_bytes(recipe)


def _check_n_tiles(n_tiles: int) -> None:
    if n_tiles > MAX_SHEET_TILES:
        raise InputError(
            f"A sheet holds at most {MAX_SHEET_TILES:,} pictures, not {n_tiles:,}. "
            "Ask for fewer results, or for no sheet."
        )


def thumbnail(pixels: Array | Image.Image, recipe: Recipe) -> Image.Image:
    """A picture no larger than a tile. A small one is enlarged only when it is drawn."""
    picture = pixels if isinstance(pixels, Image.Image) else displayable(pixels, recipe)
    if max(picture.size) <= _TILE_PX:
        return picture
    return picture.resize(_tile_size(picture.size), Image.Resampling.LANCZOS)


def _tile_size(size: Size) -> Size:
    zoom = _TILE_PX / max(size)
    if zoom >= 2:  # A whole factor keeps every pixel the same size.
        zoom = math.floor(zoom)
    return max(1, round(size[0] * zoom)), max(1, round(size[1] * zoom))


def _cell_size(picture_height: int, n_caption_lines: int) -> Size:
    return _TILE_PX + _GAP_PX, picture_height + n_caption_lines * _LINE_PX + 2 * _GAP_PX


def _caption(tile: Tile) -> list[str]:
    return [in_ascii(line) for line in tile.caption.splitlines()[:_CAPTION_LINES]]


def in_ascii(text: str) -> str:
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


def save(image: Image.Image, location: urls.Location, options: urls.Options = None) -> None:
    """Write a picture, marked as streampca's, in the format that its suffix names."""
    suffix = outputs.suffix_of(location, *outputs.PICTURE_SUFFIXES)
    file_format, exif = Image.registered_extensions()[suffix], Image.Exif()
    if max(image.size) > _LONGEST_SIDE_PX.get(file_format, math.inf):
        raise InputError(
            f"{file_format} cannot hold this {image.width}x{image.height} picture. Use .png."
        )
    exif[ExifTags.Base.Software] = outputs.PICTURE_MARK
    with outputs.writing(location, options) as file:
        image.save(file, file_format, compress_level=3, exif=exif.tobytes())
