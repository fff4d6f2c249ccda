"""A short way through plain JPEGs, to the same pixels that Pillow's plugin gives.

For a small picture, the plugin's parsing of the header takes longer than the decoding.
"""

from PIL import Image

from streampca.recipe import Size
from streampca.sources.decoding import Pictures, Request
from streampca.sources.formats import pillow
from streampca.sources.preprocess import geometry

_FRAMES = (0xC0, 0xC1, 0xC2)  # Baseline, extended and progressive.
_HARMLESS = (0xC4, 0xDB, 0xDD, 0xE0, 0xFE)  # Tables, the restart interval, JFIF and comments.
_SCAN = 0xDA
_MODES = {b"\x08\x01": "L", b"\x08\x03": "RGB"}  # By bits and channels.


def _plain_frame(data: bytes) -> tuple[str, Size] | None:
    """The mode and size, if nothing in the header bears on orientation or colour."""
    place, frame = 2, None
    while place + 10 < len(data) and data[place] == 0xFF:
        marker = data[place + 1]
        if marker == _SCAN:
            return frame
        if marker in _FRAMES and frame is None:
            mode = _MODES.get(data[place + 4 : place + 10 : 5])
            height, width = divmod(int.from_bytes(data[place + 5 : place + 9]), 65536)
            if not (mode and width and height):
                break
            frame = mode, (width, height)
        elif marker not in _HARMLESS:
            break
        place += 2 + (data[place + 2] << 8 | data[place + 3])
    return None


def decode(data: bytes, request: Request) -> Pictures:
    frame = _plain_frame(data)
    if frame is None or frame[1][0] * frame[1][1] > pillow.SMALL_PIXELS:
        return pillow.decode(data, request)
    mode, size = frame
    request.check(*size)
    recipe = request.shrink_to
    needs_resizing = recipe is not None and recipe.size != size
    if recipe and needs_resizing and geometry.draft_scale(size, recipe) > 1:
        return pillow.decode(data, request)
    try:
        image = Image.frombytes(mode, size, data, "jpeg", mode, "")
    except ValueError:
        return pillow.decode(data, request)  # The plugin names the cause.
    return pillow.from_image(image, request) if needs_resizing else Pictures(pillow.to_array(image))
