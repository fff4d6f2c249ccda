"""Cheap estimates of what reading a part takes and gives."""

import math
from typing import IO, NamedTuple

from streampca.recipe import Recipe
from streampca.sources import files, geometry
from streampca.sources.images import TIFF_MAGIC
from streampca.sources.parts import BLOCK_BYTES, Part
from streampca.sources.pictures import MAX_PIXELS
from streampca.sources.reading import AHEAD_BYTES, request_for

# Below this size, a file's pages or frames are not worth counting.
_SMALL_FILE_BYTES = 2**17
_GROWTH = 40  # From a compressed photograph's bytes to its decoding's peak.
_MEMBER_BYTES = 2**26  # Allowed for one unseen member of a container, or a video's frames.


class _Outline(NamedTuple):
    width: int
    height: int
    n_pictures: int
    peak_bytes: int


def _tiff_outline(file: IO[bytes], size_bytes: int) -> _Outline:
    import tifffile

    with tifffile.TiffFile(file, name="image.tif") as tif:
        page = tif.pages.first
        packed_bytes = max(1, sum(page.databytecounts))
        n_pixels = min(page.imagewidth * page.imagelength, MAX_PIXELS)
        peak_bytes = packed_bytes + n_pixels * (page.nbytes // max(1, n_pixels) * 2 + 8)
        return _Outline(page.imagewidth, page.imagelength, size_bytes // packed_bytes, peak_bytes)


def _image_outline(file: IO[bytes], size_bytes: int, recipe: Recipe) -> _Outline:
    head = file.read(26)
    if head.startswith(TIFF_MAGIC):
        file.seek(0)
        return _tiff_outline(file, size_bytes)
    from streampca.sources import pillow

    image = pillow.open_image(file)
    n_pixels = image.width * image.height
    if n_pixels > MAX_PIXELS:  # It will be refused unread.
        return _Outline(0, 0, 1, size_bytes)
    # Pillow holds four bytes a pixel, twice over while it turns or flattens a picture.
    is_shrunk = request_for(recipe).shrink_to is not None
    pixel_bytes = (2 if image.mode == "L" else 8) * (1 if is_shrunk else 1.5)
    if image.format == "JPEG":
        pixel_bytes /= geometry.draft_scale(image.size, recipe) ** 2 if is_shrunk else 1
        # A progressive file's coefficients are all held until its last scan.
        pixel_bytes += 2 * len(image.getbands()) if image.info.get("progressive") else 0
    elif image.mode not in ("L", "RGB") or image.format != "PNG" or head[24] == 16:  # Bits.
        pixel_bytes += 8
    return _Outline(*image.size, 1, size_bytes + int(n_pixels * pixel_bytes))


def _outline(part: Part, recipe: Recipe) -> _Outline | None:
    """What a local file's header says."""
    if part.problem or not files.is_local(part.location):
        return None
    try:
        with open(part.location, "rb") as file:
            if part.kind == "image":
                return _image_outline(file, part.size_bytes, recipe)
            from streampca.sources.video import open_video

            with open_video(file) as container:
                stream = container.streams.video[0]
                n_frames = stream.frames or part.size_bytes // 10_000
                peak_bytes = 32 * stream.width * stream.height + BLOCK_BYTES
                return _Outline(stream.width, stream.height, n_frames // part.every, peak_bytes)
    except Exception:  # Reading will report it.
        return None


def _n_tiles(width: int, height: int, recipe: Recipe) -> int:
    if not (recipe.patches and recipe.steps):
        return 1
    spans = zip((width, height), recipe.patches, recipe.steps, strict=True)
    return math.prod(max(0, (side - patch) // step + 1) for side, patch, step in spans)


def decode_bytes(part: Part, recipe: Recipe) -> int:
    """About the most memory that reading the part holds at once."""
    rows_bytes = 2 * (BLOCK_BYTES if recipe.patches else recipe.row_bytes)
    if part.kind in ("image", "video") and (outline := _outline(part, recipe)):
        return outline.peak_bytes + rows_bytes
    ahead_bytes = 0 if "://" not in part.name else min(AHEAD_BYTES, 32 * part.size_bytes)
    if part.kind in ("image", "bytes", "tar", "zip", "video"):
        most_bytes = _MEMBER_BYTES * (4 if part.kind in ("image", "bytes") else 1)
        return min(_GROWTH * part.size_bytes, most_bytes) + rows_bytes + ahead_bytes
    run_bytes = part.run_rows * (part.row_bytes or part.size_bytes)
    if 0 < part.row_bytes < recipe.row_bytes:  # Enlarged rows fill blocks of their own.
        rows_bytes += 2 * min(BLOCK_BYTES, part.run_rows * recipe.row_bytes)
    # The run as stored, as decoded and as handed on, and the one before it.
    return 4 * run_bytes + rows_bytes + ahead_bytes


def estimated_rows(part: Part, recipe: Recipe) -> int:
    """About how many images the part gives; at least 1."""
    if part.n_rows is not None:
        return max(1, part.stop - part.start)
    if part.kind in ("image", "video"):
        has_pages = part.kind == "video" or "tif" in part.name[-4:].lower()
        may_be_many = recipe.patches or (has_pages and part.size_bytes >= _SMALL_FILE_BYTES)
        if may_be_many and (outline := _outline(part, recipe)):
            return max(1, outline.n_pictures * _n_tiles(outline.width, outline.height, recipe))
        if not may_be_many:
            return 1
    if part.stop and not recipe.patches:
        return part.stop - part.start
    if part.kind in ("tar", "zip", "video"):
        return max(1, part.size_bytes // max(2048, recipe.row_bytes // 2))
    across, down = recipe.steps or (1, 1)
    overlap = math.prod(recipe.patches or (1, 1)) / (across * down)
    n_bytes = part.row_bytes * part.stop or part.size_bytes
    return max(1, int(overlap * n_bytes / recipe.row_bytes))
