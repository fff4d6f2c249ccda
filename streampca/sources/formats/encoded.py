"""One encoded image, wherever it lies: an ordinary picture, or DICOM."""

import io
from collections.abc import Iterable, Sequence
from typing import IO

from streampca.errors import InputError, require
from streampca.sources.decoding import Item, Request
from streampca.sources.formats import images
from streampca.sources.kinds import HEAD_BYTES, is_dicom, is_surely_image


def decode_bytes(data: bytes, request: Request) -> Iterable[Item]:
    if is_dicom(data):
        return decode_dicom(io.BytesIO(data), len(data), request)
    return images.decode_image(data, request)


def decode_dicom(
    file: IO[bytes], size_bytes: int, request: Request, numbers: Sequence[int] | None = None
) -> Iterable[Item]:
    """A file that is called DICOM. An old one has no mark, and a misnamed picture has its own."""
    if not (head := file.read(HEAD_BYTES)):
        raise InputError("the file is empty")
    file.seek(0)
    if not is_dicom(head) and is_surely_image(head):
        return images.decode_file(file, size_bytes, request)
    require("pydicom", "dicom", "Reading DICOM")
    from streampca.sources.formats import dicom

    return dicom.frames(file, request, numbers)
