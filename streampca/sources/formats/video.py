"""Video frames, through PyAV."""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from streampca.errors import InputError, require
from streampca.sources.decoding import Pictures, Request

# Playlists are left out, as FFmpeg would fetch whatever they name.
_DEMUXERS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf,flv,ogg"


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


def _check(width: int, height: int, request: Request) -> None:
    request.check(width, height)
    # A decoder keeps up to 16 reference frames of 1.5 bytes a pixel, and makes an RGB copy or two.
    request.expect(width * height, 32 * width * height, 3)


def frames(file: IO[bytes], every: int, request: Request) -> Iterator[Pictures]:
    """Every nth frame, upright, numbered by its place among all the frames."""
    with open_video(file) as container:
        stream = container.streams.video[0]
        _check(stream.width, stream.height, request)
        number = -1
        for number, frame in enumerate(_all_frames(container)):
            if number % every or not request.wants(number):
                continue
            _check(frame.width, frame.height, request)
            form = "rgb24"
            if frame.format.name.startswith("gray"):
                form = "gray16le" if frame.format.components[0].bits > 8 else "gray"
            pixels = np.rot90(frame.to_ndarray(format=form), round(frame.rotation / 90))
            yield Pictures(pixels[None], number)
            if request.pick is not None:
                return
        if number < 0:
            raise InputError("it has no frames")
