"""TIFF, an image at a time: a page, or the pages that hold the channels of a hyperstack."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, cast

import tifffile

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.sources.decoding import Fault, Pictures, Request, fault
from streampca.sources.formats import hyperstacks, tiff_pages, tiff_pixels

# Damage is reported as a skipped image, so it need not be printed as well.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def pages(file: IO[bytes], request: Request) -> Iterator[Pictures | Fault]:
    """Each image with its number, or with -1 where there is only one."""
    with _open(file) as tif:
        stack = _Stack(tif, file)
        is_whole, numbers = stack.is_whole(), stack.numbers() or [0]
        for place in request.spread(len(numbers)):
            number = numbers[place] if len(numbers) > 1 or not is_whole else -1
            if request.wants(number):
                yield stack.image(numbers[place], request)._replace(number=number)
        if not is_whole:
            raise InputError(f"the file is truncated after page {stack.n_planes - 1}")


def page_places(file: IO[bytes]) -> Iterator[tuple[float, int]]:
    """Each image's place from 0 to 1, and its number. A truncated file gives none."""
    with _open(file) as tif:
        stack = _Stack(tif, file)
        if stack.is_whole():
            numbers = stack.numbers()
            yield from ((place / len(numbers), number) for place, number in enumerate(numbers))


def some_pages(
    file: IO[bytes], numbers: Iterable[int], request: Request
) -> Iterator[Pictures | Fault]:
    """The images of these numbers from `page_places`."""
    with _open(file) as tif:
        stack = _Stack(tif, file)
        yield from (stack.image(number, request)._replace(number=number) for number in numbers)


def _open(file: IO[bytes]) -> tifffile.TiffFile:
    return tifffile.TiffFile(file, name="image.tif", **hyperstacks.ONE_FILE)


class _Stack:
    """A file's images. A plane is a page, or a frame that follows the only page's values."""

    def __init__(self, tif: Any, file: IO[bytes]) -> None:
        if not len(tif.pages):
            raise InputError("the file is truncated")
        tiff_pages.refuse_camera_raw(tif)
        self._tif, self._file, self._first = tif, file, tif.pages.first
        self._n_unlisted = tiff_pages.n_unlisted_frames(tif)
        self.n_planes = len(tif.pages)  # That the file holds, whatever it claims.
        if self._n_unlisted:
            n_bytes = tif.filehandle.size - self._first.dataoffsets[0]
            self.n_planes = min(self._n_unlisted, n_bytes // self._first.nbytes)
        if self.n_planes < 1:
            raise InputError("the file is truncated")
        self._hyperstack = hyperstacks.find(tif, file, self.n_planes)
        self._is_microscopy = bool(self._first.is_imagej or self._first.is_ome)

    def is_whole(self) -> bool:
        if self._n_unlisted:
            return self.n_planes == self._n_unlisted
        return tiff_pages.ends_properly(self._tif)

    def numbers(self) -> Sequence[int]:
        """A hyperstack's images are counted from 0. Any other has the number of its plane."""
        if self._hyperstack:
            return range(self._hyperstack.n_images)
        if self._n_unlisted:
            return range(self.n_planes)
        return list(tiff_pages.picture_numbers(self._tif))

    def image(self, number: int, request: Request) -> Pictures | Fault:
        try:
            return self._image(number, request)
        except Exception as error:
            return fault(error)

    def _image(self, number: int, request: Request) -> Pictures:
        planes = self._hyperstack.planes(number) if self._hyperstack else (number,)
        if len(planes) > self.n_planes or min(planes) < 0 or max(planes) >= self.n_planes:
            raise InputError("the file lacks some of its channels")
        headers = [self._header(plane) for plane in planes]
        page = headers[0]
        if any((other.shaped, other.dtype) != (page.shaped, page.dtype) for other in headers[1:]):
            raise InputError("its channels differ in size or type")
        for header in headers:
            tiff_pixels.check(header, len(planes), request)
        values = map(self._values, planes, headers)
        if len(planes) == 1 and tiff_pixels.needs_pillow(page, self._is_microscopy):
            # Pillow would give the first frame for each of those that are not listed.
            if not self._n_unlisted and page.compression in tiff_pixels.PILLOW_CODECS:
                return tiff_pixels.read_by_pillow(page, self._file, request)
            return tiff_pixels.converted_by_pillow(page, values, request)
        return tiff_pixels.from_values(page, values, len(planes), self._is_microscopy, request)

    def _header(self, plane: int) -> Any:
        return self._first if self._n_unlisted else self._tif.pages.get(plane)

    def _values(self, plane: int, page: Any) -> Array:
        if self._n_unlisted:
            dtype, read = self._tif.byteorder + page.dtype.char, self._tif.filehandle.read_array
            values = read(dtype, page.size, page.dataoffsets[0] + plane * page.nbytes)
            values = values.reshape(page.shaped)
        else:
            values = page.asarray(squeeze=False, maxworkers=1)
        return cast(Array, values)
