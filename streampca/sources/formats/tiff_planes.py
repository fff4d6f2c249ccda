"""A TIFF's planes. A plane is a page, or a frame that follows the first page's values."""

from collections.abc import Iterator, Sequence
from typing import IO, Any, cast

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.sources.decoding import Pictures, Request
from streampca.sources.formats import tiff_pages, tiff_pixels
from streampca.sources.formats.raw import Header


class Planes:
    def __init__(self, tif: Any, file: IO[bytes]) -> None:
        if not len(tif.pages):
            raise InputError("the file is truncated")
        tiff_pages.refuse_camera_raw(tif)
        self.tif, self._file, self.first = tif, file, tif.pages.first
        self._n_unlisted = tiff_pages.n_unlisted_frames(tif)
        self.count = len(tif.pages)  # That the file holds, whatever it claims.
        if self._n_unlisted:
            n_bytes = tif.filehandle.size - self.first.dataoffsets[0]
            self.count = min(self._n_unlisted, n_bytes // self.first.nbytes)
        if self.count < 1:
            raise InputError("the file is truncated")
        self.is_microscopy = bool(self.first.is_imagej or self.first.is_ome)
        self.level = 0  # Of a pyramid, from the largest.

    def is_whole(self) -> bool:
        if self._n_unlisted:
            return self.count == self._n_unlisted
        return tiff_pages.ends_properly(self.tif)

    def numbers(self) -> Sequence[int]:
        """Of the planes that are pictures."""
        if self._n_unlisted:
            return range(self.count)
        return list(tiff_pages.picture_numbers(self.tif))

    def header(self, plane: int) -> Any:
        if not 0 <= plane < self.count:
            raise InputError("the file lacks some of its channels")
        if not self.level:
            return self.first if self._n_unlisted else self.tif.pages.get(plane)
        if len(levels := tiff_pages.lower_levels(self.tif, plane)) < self.level:
            raise InputError(f"--select level needs one of its levels, 0 to {len(levels)}")
        return levels[self.level - 1]

    def offset(self, plane: int, page: Any) -> int:
        """Where the plane's values begin."""
        is_unlisted = self._n_unlisted and not self.level
        return int(page.dataoffsets[0] + (plane * page.nbytes if is_unlisted else 0))

    def as_array(self) -> Header | None:
        """Where the planes lie, if they are pictures side by side that need no decoding."""
        first = self.first
        if not (self._n_unlisted and tiff_pixels.is_plain(first, self.is_microscopy)):
            return None
        shape = (self.count, first.imagelength, first.imagewidth, first.samplesperpixel)
        dtype = first.dtype.newbyteorder(self.tif.byteorder)
        return Header(shape if shape[3] > 1 else shape[:3], dtype, False, self.offset(0, first))

    def picture(self, planes: Sequence[int], request: Request) -> Pictures:
        """The picture whose channels are these planes."""
        if len(planes) > self.count:
            raise InputError("the file lacks some of its channels")
        headers = [self.header(plane) for plane in planes]
        page = headers[0]
        if any((other.shaped, other.dtype) != (page.shaped, page.dtype) for other in headers[1:]):
            raise InputError("its channels differ in size or type")
        for header in headers[: 1 if self._n_unlisted else None]:
            tiff_pixels.check(header, len(planes), request)
        values = self._values(planes, headers)
        if len(planes) == 1 and tiff_pixels.is_padded(page, self.is_microscopy, request):
            return tiff_pixels.without_padding(page, values, request)
        if len(planes) == 1 and tiff_pixels.needs_pillow(page, self.is_microscopy):
            # Pillow can reach only the pages that the file lists, and not all of their levels.
            is_listed = not (self._n_unlisted or self.level)
            if is_listed and page.compression in tiff_pixels.PILLOW_CODECS:
                return tiff_pixels.read_by_pillow(page, self._file, request)
            return tiff_pixels.converted_by_pillow(page, values, request)
        return tiff_pixels.from_values(page, values, len(planes), self.is_microscopy, request)

    def _values(self, planes: Sequence[int], headers: Sequence[Any]) -> Iterator[Array]:
        for plane, page in zip(planes, headers, strict=True):
            if self._n_unlisted and not self.level:
                dtype, read = self.tif.byteorder + page.dtype.char, self.tif.filehandle.read_array
                yield read(dtype, page.size, self.offset(plane, page)).reshape(page.shaped)
            else:
                yield cast(Array, page.asarray(squeeze=False, maxworkers=1))
