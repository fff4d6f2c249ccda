"""Video frames, through PyAV."""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from streampca.errors import InputError, require
from streampca.sources.changes import Change
from streampca.sources.decoding import Fault, Pictures, Request
from streampca.sources.formats import selections
from streampca.sources.preprocess import geometry

# Playlists are left out, as FFmpeg would fetch whatever they name.
_DEMUXERS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf,flv,ogg"
_ROTATIONS = (1, 8, 3, 6)  # EXIF orientations, by quarter turns anticlockwise.


def open_video(file: IO[bytes]) -> Any:
    av = require("av", "video", "Reading video")
    try:
        container = av.open(file, "r", container_options={"format_whitelist": _DEMUXERS})
    except av.FFmpegError as error:
        raise InputError("it is not a video in a known format, or it is truncated") from error
    if not container.streams.video:
        container.close()
        raise InputError("it has no video stream")
    return container


def _all_frames(container: Any) -> Iterator[Any]:
    stream = container.streams.video[0]
    stream.thread_count = 1  # Files are decoded side by side already.
    for packet in container.demux(stream):
        if packet.is_corrupt:
            raise InputError("the video is truncated or damaged")
        yield from packet.decode()


def _is_deep(form: Any) -> bool:
    return form is not None and form.components[0].bits > 8


def _check(frame: Any, request: Request) -> None:
    """For a frame, or for the stream before any is decoded."""
    width, height, value_bytes = frame.width, frame.height, 1 + _is_deep(frame.format)
    request.check(width, height)
    # A decoder keeps up to 16 reference frames of 1.5 values a pixel, and makes an RGB copy or two.
    request.expect(width * height, 32 * value_bytes * width * height, 3 * value_bytes)


def _orientation(frame: Any) -> int:
    """The frame's display matrix as an EXIF orientation. It shows (x, y) at (ax + cy, bx + dy)."""
    try:
        matrix = frame.side_data.get("DISPLAYMATRIX")
    except ValueError:  # PyAV has no name for some other side data.
        matrix = None
    if matrix is None:
        return _ROTATIONS[round(frame.rotation / 90) % 4]
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    swaps_sides = abs(b) + abs(c) > abs(a) + abs(d)
    steps = [-1 if factor < 0 else 1 for factor in ((b, c) if swaps_sides else (d, a))]
    return next((n for n, turn in geometry.TURNS.items() if turn[1:] == (swaps_sides, *steps)), 1)


def _picture(frame: Any, turn: int, request: Request) -> Pictures:
    """A frame of over 8 bits is scaled to 16, unless its store has no use for them."""
    _check(frame, request)
    is_deep = _is_deep(frame.format)
    if frame.format.name.startswith("gray"):
        form = "gray16le" if is_deep else "gray"
    else:
        wants_8_bits = request.is_for_old_store or (
            request.recipe is not None and request.recipe.dtype == "uint8"
        )
        form = "rgb48le" if is_deep and not wants_8_bits else "rgb24"
    pixels = geometry.upright(frame.to_ndarray(format=form), turn)
    has_alpha = any(component.is_alpha for component in frame.format.components)  # It is dropped.
    return Pictures(pixels[None]).noting(
        Change.CONVERTED, has_alpha or (is_deep and form == "rgb24")
    )


def frames(file: IO[bytes], every: int, request: Request) -> Iterator[Pictures | Fault]:
    """Every nth frame, upright, numbered by its place among all the frames."""
    with open_video(file) as container:
        _check(container.streams.video[0], request)
        number, rotation, turn = -1, None, 1
        for number, frame in enumerate(_all_frames(container)):
            if frame.rotation != rotation:  # A frame whose side data is read awaits the collector.
                rotation, turn = frame.rotation, _orientation(frame)
            if number % every or not request.wants(number):
                continue
            picture = _picture(frame, turn, request)._replace(number=number)
            yield from selections.selected(picture, request) if request.wanted else (picture,)
            if request.pick is not None:
                return
        if number < 0:
            raise InputError("it has no frames")
