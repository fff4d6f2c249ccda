"""Cheap estimates of what reading a part takes and gives."""

import math
from functools import partial

from streampca.io import urls
from streampca.io.urls import Options
from streampca.recipe import Recipe
from streampca.sources.decoding import MAX_PIXELS, first_need
from streampca.sources.formats.images import TIFF_MAGIC
from streampca.sources.kinds import PICTURE_KINDS, kind_of_name
from streampca.sources.parts import BLOCK_BYTES, Part
from streampca.sources.reading.reader import AHEAD_BYTES, FILES_AHEAD, decoded, request_for

# Below this size, a file's pages or frames are not worth counting.
_SMALL_FILE_BYTES = 2**17


def _outline(part: Part) -> tuple[int, int, int] | None:
    """The width, height and number of pictures, as a local file's header gives them."""
    if part.problem or not urls.is_local(part.location):
        return None
    try:
        with open(part.location, "rb") as file:
            if part.kind == "video":
                from streampca.sources.formats.video import open_video

                with open_video(file) as container:
                    stream = container.streams.video[0]
                    n_frames = stream.frames or part.size_bytes // 10_000
                    return stream.width, stream.height, n_frames // part.every
            if part.kind == "dicom":
                from streampca.sources.formats import dicom

                width, height, n_frames = dicom.outline(file)
                return width, height, -(-n_frames // part.every)
            if file.read(4) in TIFF_MAGIC:
                import tifffile

                file.seek(0)
                with tifffile.TiffFile(file, name="image.tif") as tif:
                    page = tif.pages.first
                    n_pages = part.size_bytes // max(1, sum(page.databytecounts))
                    return page.imagewidth, page.imagelength, n_pages
            from streampca.sources.formats import pillow

            width, height = pillow.open_image(file).size
            return width, height, int(width * height <= MAX_PIXELS)
    except Exception:  # Reading will report it.
        return None


def _n_tiles(width: int, height: int, recipe: Recipe) -> int:
    if not (recipe.patches and recipe.steps):
        return 1
    spans = zip((width, height), recipe.patches, recipe.steps, strict=True)
    return math.prod(max(0, (side - patch) // step + 1) for side, patch, step in spans)


def estimated_pages(part: Part) -> int:
    """About how many pictures a Parquet file has, or a large TIFF or DICOM file. Otherwise 1."""
    if part.kind == "parquet" or (part.kind == "dicom" and part.piece):
        return max(1, len(part.piece.entries) if part.piece else part.stop - part.start)
    has_pages = part.kind == "dicom" or (part.kind == "image" and _is_tiff(part))
    is_stack = has_pages and part.size_bytes > BLOCK_BYTES
    outline = _outline(part) if is_stack else None
    return max(1, outline[2]) if outline else 1


def _is_tiff(part: Part) -> bool:
    return "tif" in part.name[-4:].lower()


def decode_bytes(part: Part, recipe: Recipe, options: Options = None) -> int:
    """The memory that decoding the part's first picture, or first run of rows, will ask for."""
    return first_need(partial(decoded, part, options=options), request_for(recipe))


def reader_bytes(part: Part, recipe: Recipe) -> int:
    """What reading such parts holds besides: finished rows, and files that are fetched ahead."""
    is_enlarged = 0 < part.row_bytes < recipe.row_bytes  # Such rows fill blocks of their own.
    rows_bytes = max(recipe.row_bytes, BLOCK_BYTES if recipe.patches or is_enlarged else 0)
    ahead_bytes = min(AHEAD_BYTES, FILES_AHEAD * part.size_bytes) if "://" in part.name else 0
    return 2 * rows_bytes + ahead_bytes


def estimated_rows(part: Part, recipe: Recipe) -> int:
    """About how many images the part gives; at least 1."""
    if part.n_rows is not None:
        return max(1, part.stop - part.start)
    if part.kind in ("dicom", "parquet") and not recipe.patches:
        return estimated_pages(part)
    if part.piece and part.piece.names and not recipe.patches:
        names = part.piece.names
        if part.kind == "image":
            return len(names)
        # Members with no known suffix count only if there are no others, as DICOM files may be so.
        return sum(kind_of_name(name) in PICTURE_KINDS for name in names) or len(names)
    if part.kind in (*PICTURE_KINDS, "video"):
        has_pages = part.kind == "video" or _is_tiff(part)
        may_be_many = recipe.patches or (has_pages and part.size_bytes >= _SMALL_FILE_BYTES)
        if not may_be_many:
            return 1
        if outline := _outline(part):
            width, height, n_pictures = outline
            return max(1, n_pictures * _n_tiles(width, height, recipe))
    if part.stop and not recipe.patches:
        return part.stop - part.start
    if part.kind in ("tar", "zip", "video"):
        return max(1, part.size_bytes // max(2048, recipe.row_bytes // 2))
    across, down = recipe.steps or (1, 1)
    overlap = math.prod(recipe.patches or (1, 1)) / (across * down)
    n_bytes = part.row_bytes * part.stop or part.size_bytes
    return max(1, int(overlap * n_bytes / recipe.row_bytes))


def certain_rows(part: Part, recipe: Recipe) -> int:
    """How many images the part gives at least, if it can be read."""
    if part.problem:
        return 0
    if part.kind == "parquet":  # Any of its cells may be empty.
        return 1
    is_counted = part.n_rows is not None or (part.stop and not recipe.patches)
    return part.stop - part.start if is_counted else 1
