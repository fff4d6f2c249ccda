"""Decoding through Pillow, with one plugin loaded for each format met."""

import io
from functools import lru_cache
from importlib import import_module
from typing import IO, Any

import numpy as np
from PIL import Image

from streampca.arrays import Array
from streampca.embedding import Embedding
from streampca.errors import InputError, require
from streampca.recipe import Size
from streampca.sources.changes import Change
from streampca.sources.decoding import Pictures, Request
from streampca.sources.kinds import image_format
from streampca.sources.parts import BLOCK_BYTES
from streampca.sources.preprocess import geometry
from streampca.sources.preprocess.inputs import draft_size, shrunk

SMALL_PIXELS = 2**18  # No decoder needs enough memory for so few to have to ask for it.
# Bytes a pixel that a format's library holds beside Pillow's picture. Measured, and rounded up.
_LIBRARY_BYTES = {"WEBP": 14, "AVIF": 18, "HEIF": 14, "JPEG2000": 22, "QOI": 10, "TIFF": 8}
_MODE_BYTES = {"1": 1, "L": 1, "P": 1, "I;16": 2, "I;16B": 2}  # Pillow gives other modes four.
_OTHER_COLOR_SPACES = ("CMYK", "LAB")
_EXIF_KEYS = {"exif", "xmp", "Raw profile type exif"}
_ORIENTATION_TAG = 0x0112


@lru_cache(maxsize=64)
def _opener(head: bytes) -> Any:
    name = image_format(head)
    if name is None:
        raise InputError("it is not an image in a known format")
    if name == "Heif":
        return require("pi_heif", "heic", "Reading HEIC").HeifImageFile
    return getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")


def open_image(file: IO[bytes]) -> Image.Image:
    """The image with its header read, and none of its pixels."""
    file.seek(0)
    head = file.read(40)
    file.seek(0)
    image: Image.Image = _opener(head if head[4:8] == b"ftyp" else head[:12])(file)
    return image


def decode(data: bytes, request: Request) -> Pictures:
    image = open_image(io.BytesIO(data))
    request.check(*image.size)
    recipe = request.shrink_to
    if image.info.get("progressive"):  # Its coefficients are all held until the last scan.
        n_coefficients = image.width * image.height * len(image.getbands())
        request = request._replace(held_bytes=request.held_bytes + 2 * n_coefficients)
    if image.format != "JPEG" or recipe is None:
        is_cut = (
            image.info.get("bit_depth", 8) > 8 and image.mode[0] != "I"
        )  # As HEIC's plugin does.
        pictures = from_image(image, request).noting(Change.CONVERTED, is_cut)
        return pictures.noting(Change.FIRST_FRAME, is_animated(image))
    turn = orientation(image)
    native = image.size[::-1] if turn > 1 and geometry.TURNS[turn].swaps_sides else image.size
    scale = geometry.draft_scale(native, recipe)
    was_color = image.mode == "RGB"
    inputs = None
    if scale > 1:
        if request.embedding:  # The small picture must come out as it does without a network.
            inputs = [_jpeg_input(data, request, request.embedding, turn, native)]
            request = request._replace(embedding=None)
        only_luma = recipe.n_channels == 1 and _to_srgb(image) is None
        image.draft("L" if only_luma else None, (image.width // scale, image.height // scale))
    pictures = from_image(image, request, turn)
    pictures = pictures._replace(native=native, inputs=inputs or pictures.inputs)
    return pictures.noting(Change.CONVERTED, was_color and image.mode == "L")


def _jpeg_input(
    data: bytes, request: Request, embedding: Embedding, turn: int, native: Size
) -> Array:
    """The picture for a network, from a decoding of its own at a larger scale."""
    image = open_image(io.BytesIO(data))
    least = draft_size(native, embedding)
    image.draft(None, least if native == image.size else least[::-1])
    _expect(image, request, turn > 1)
    return _input(_upright(image, turn), native, embedding, _to_srgb(image))


def is_animated(image: Image.Image) -> bool:
    try:
        return bool(getattr(image, "is_animated", False))
    except Exception:  # A GIF looks for its second frame, which is there but damaged.
        return True


def orientation(image: Image.Image) -> int:
    if image.format == "PNG":
        image.load()  # Its EXIF may follow the pixels.
    if not image.info.keys() & _EXIF_KEYS:
        return 1
    try:
        turn = image.getexif().get(_ORIENTATION_TAG)
    except Exception:  # Damaged EXIF does not spoil the pixels.
        return 1
    return turn if isinstance(turn, int) and turn in geometry.TURNS else 1


def from_image(image: Image.Image, request: Request, turn: int | None = None) -> Pictures:
    """Upright, opaque, and sRGB or grey; deep grey keeps its values."""
    _expect(image, request, turn != 1 and bool(turn or image.info.keys() & _EXIF_KEYS))
    image.load()
    if (turn := turn or orientation(image)) > 1:
        _expect(image, request, True)  # A PNG may give its orientation only after its pixels.
    if image.mode[0] in "IF":
        pixels = np.asarray(image)
        pixels = pixels.astype(pixels.dtype.name, copy=False)
        return Pictures(geometry.upright(pixels, turn)[None])
    to_srgb = _to_srgb(image)
    changes = Change.CONVERTED.when(to_srgb or image.mode in _OTHER_COLOR_SPACES)
    image, is_flattened = _plain(image)
    if is_flattened:
        changes |= Change.FLATTENED
    image = _upright(image, turn)
    native, inputs = image.size, []
    if request.shrink_to and native != request.shrink_to.size:
        if request.embedding:
            inputs = [_input(image, native, request.embedding, to_srgb)]
        image, changes = geometry.resample(image, request.shrink_to), changes | Change.RESIZED
    return Pictures(_in_srgb(image, to_srgb), native=native, changes=changes, inputs=inputs)


def _upright(image: Image.Image, turn: int) -> Image.Image:
    return image.transpose(Image.Transpose[geometry.TURNS[turn].pillow_name]) if turn > 1 else image


def _in_srgb(image: Image.Image, to_srgb: Any) -> Array:
    """(1, H, W[, 3]) from an L, RGB or CMYK image."""
    mode = "L" if image.mode == "L" else "RGB"
    if to_srgb and to_srgb.input_mode == image.mode:
        image = to_srgb.point(image)
    return to_array(image if image.mode == mode else image.convert(mode))


def _input(image: Image.Image, native: Size, embedding: Embedding, to_srgb: Any) -> Array:
    picture: Array = _in_srgb(shrunk(image, native, embedding), to_srgb)[0]
    return picture


def _expect(image: Image.Image, request: Request, may_turn: bool) -> None:
    """Ask for the memory that `from_image` will take."""
    n_pixels, own_bytes = image.width * image.height, _MODE_BYTES.get(image.mode, 4)
    if n_pixels <= SMALL_PIXELS and request.held_bytes <= BLOCK_BYTES:
        return
    pixel_bytes, array_pixel_bytes = own_bytes + _LIBRARY_BYTES.get(image.format or "", 0), 0
    plain_bytes = 1 if image.mode in ("1", "L") else 4
    if image.mode[0] in "IF":
        pixel_bytes, array_pixel_bytes = pixel_bytes + 2 * own_bytes, own_bytes
    elif image.has_transparency_data:  # A white background, and first an RGBA layer.
        pixel_bytes += 5 if image.mode == "RGBA" else 9
    elif image.mode not in ("L", "RGB", "CMYK"):
        pixel_bytes += plain_bytes
    pixel_bytes += plain_bytes * may_turn
    if request.shrink_to is None or request.shrink_to.size in (image.size, image.size[::-1]):
        # Pillow makes an array's bytes in pieces and then joins them, perhaps from an sRGB copy.
        is_converted = image.mode == "CMYK" or "icc_profile" in image.info
        pixel_bytes += 2 * min(plain_bytes, 3) + 4 * is_converted
    # Pillow keeps a pointer for each row, and resampling has weights for each row and column.
    side_bytes = 32 * max(image.size)
    request.expect(n_pixels, n_pixels * pixel_bytes + side_bytes, array_pixel_bytes)


def to_array(image: Image.Image) -> Array:
    """(1, H, W[, 3]) from an L or RGB image."""
    width, height = image.size
    shape = (1, height, width) if image.mode == "L" else (1, height, width, 3)
    return np.ndarray(shape, np.uint8, image.tobytes())


def _plain(image: Image.Image) -> tuple[Image.Image, bool]:
    """The image as L, RGB or CMYK, composited on white; and whether any of the white shows."""
    if image.mode in ("L", "RGB", "CMYK") and "transparency" not in image.info:
        return image, False
    is_gray = image.mode in ("1", "L", "LA", "La")
    if image.mode in ("P", "PA"):
        palette = image.getpalette() or []
        is_gray = palette[0::3] == palette[1::3] == palette[2::3]
    mode = "L" if is_gray else "RGB"
    if not image.has_transparency_data:
        return image.convert(mode), False
    layer = image if image.mode == "RGBA" else image.convert("RGBA")
    is_opaque = layer.getchannel("A").getextrema() == (255, 255)
    flat = Image.new("RGB", image.size, (255, 255, 255))
    flat.paste(layer, mask=layer)
    return (flat.convert("L") if is_gray else flat), not is_opaque


def _to_srgb(image: Image.Image) -> Any:
    profile = image.info.get("icc_profile")
    return _transform(profile) if profile and isinstance(profile, bytes) else None


@lru_cache(maxsize=16)
def _transform(profile: bytes) -> Any:
    """The transform from an ICC profile to sRGB; None for sRGB itself or a damaged profile."""
    from PIL import ImageCms

    mode = {b"GRAY": "L", b"RGB ": "RGB", b"CMYK": "CMYK"}.get(profile[16:20])
    if mode is None:
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    if mode == "RGB":
        # The many profiles that are sRGB under other names would only add rounding.
        cube = (np.indices((6, 6, 6)).reshape(3, 1, -1).T * 51).astype(np.uint8)
        moved = np.asarray(transform.point(Image.fromarray(cube)), int) - cube
        if np.abs(moved).max() <= 2:
            return None
    return transform
