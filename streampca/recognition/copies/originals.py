"""The picture behind a stored image or a query, read again at a size where text is legible."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128

from streampca.arrays import Array
from streampca.errors import StreamPCAError
from streampca.io import urls
from streampca.recipe import Recipe, Size
from streampca.recognition.copies.registration import WHOLE
from streampca.sources import Checks, Part, Queries, files
from streampca.sources.changes import UNCHANGED, Change
from streampca.sources.decoding import Pictures, Request
from streampca.sources.kinds import PICTURE_KINDS
from streampca.sources.parts import BLOCK_BYTES
from streampca.sources.preprocess import geometry
from streampca.sources.preprocess.rows import preprocess
from streampca.sources.reading.reader import decoded, request_for

MAX_PIXELS = 2**21  # A larger picture is shrunk to so many: A4 at 147 dpi, or a full HD screen.
_ROUNDING = 2  # Another release of a decoder may give 8-bit values that differ by so much.


class _Header(NamedTuple):
    size: Size
    changes: Change = UNCHANGED
    part: Part | None = None  # None where the stored pixels stand for the original.


class Original:
    """Nothing is read until it is asked for. Keep one for as long as its pixels are needed.

    `stored` is the image's (D,) row. `source` is what to read, where that is not the `name`, such
    as a query in memory. With `is_stored`, the row stands for the original, and nothing is read.
    `admit` is given the bytes that decoding will take, and may raise a BudgetError.

    An original is out of reach if it is gone, unreadable or too large for the memory, or no longer
    gives the stored pixels. Then its size and its pixels are None.
    """

    def __init__(
        self,
        name: str,
        stored: Array,
        recipe: Recipe,
        options: urls.Options = None,
        *,
        source: Any = None,
        is_stored: bool = False,
        admit: Callable[[int], object] | None = None,
    ) -> None:
        self.name, self._source = name, name if source is None else source
        self._stored, self._recipe = stored.reshape(recipe.shape), recipe
        self._options, self._checks = options, Checks(admit)
        self._is_stored = is_stored or bool(recipe.patches)
        self._is_unshrunk = recipe.keeps_size and (recipe.bin or 1) == 1

    @property
    def width(self) -> int | None:
        return self._header.size[0] if self._header else None

    @property
    def height(self) -> int | None:
        return self._header.size[1] if self._header else None

    @property
    def n_bytes(self) -> int | None:
        """None unless the image is the whole of a file."""
        part = self._header.part if self._header else None
        is_file = part and part.kind in PICTURE_KINDS and part.pick is None
        return part.size_bytes if part and is_file else None

    @property
    def is_partial(self) -> bool:
        """Whether its file has more to it than was read, as an animation has."""
        return bool(self._header and self._header.changes & Change.FIRST_FRAME)

    @cached_property
    def digest(self) -> bytes | None:
        """Of the file's bytes, where the image is a whole file."""
        if not (self.n_bytes and self._header and (part := self._header.part)):
            return None
        digest = xxh3_128()
        try:
            with files.open_file(part.location, self._options, part.size_bytes) as file:
                while block := file.read(BLOCK_BYTES):
                    digest.update(block)
        except (OSError, StreamPCAError):
            return None
        return digest.digest()

    @property
    def stored_box(self) -> Array:
        """What the stored picture shows, in shares of this one. Padding lies outside it."""
        recipe = self._recipe
        if not (self._header and recipe.size and recipe.resize in ("crop", "pad")):
            return WHOLE
        shrinks = np.divide(recipe.size, self._header.size)
        if recipe.resize == "crop":
            margins = (1 - shrinks / shrinks.max()) / 2
            return np.concatenate([margins, 1 - margins])
        inner = np.rint(np.multiply(self._header.size, shrinks.min())).clip(1)
        starts = -((recipe.size - inner) // 2) / inner
        return np.concatenate([starts, starts + recipe.size / inner])

    @cached_property
    def pixels(self) -> Array | None:
        """As `all_pixels`, but shrunk if there are more than MAX_PIXELS."""
        if not (self._header and self._header.part and self._recipe.size):
            return self.all_pixels()
        if (scale := math.sqrt(MAX_PIXELS / math.prod(size := self._header.size))) >= 1:
            return self.all_pixels()
        request = request_for(self._recipe, self._checks, whole=True)
        sides = (max(1, round(side * scale)) for side in size[::-1])
        smaller = replace(self._recipe, shape=(*sides, 3), resize="stretch", bin=None)
        request = request._replace(shrink_to=smaller, kept_pixel_bytes=0)
        picture = self._read(self._header.part, request)
        return None if picture is None else geometry.resized(picture.pixels, smaller)[0]

    def all_pixels(self) -> Array | None:
        """(H, W[, C]) or (D,), in the file's own size, colours and units."""
        if self._header is None or self._header.part is None:
            return self._stored if self._header else None
        picture = self._read(self._header.part, request_for(self._recipe, self._checks, whole=True))
        return None if picture is None else picture.pixels[0]

    @cached_property
    def _header(self) -> _Header | None:
        stored = _Header(self._recipe.size or (self._recipe.n_values, 1))
        if self._is_stored:
            return stored
        return self._found() or (stored if self._is_unshrunk or not self._recipe.size else None)

    def _found(self) -> _Header | None:
        """The source, if reading it as the store did still gives the stored pixels."""
        try:
            part = next(Queries([self._source], self._recipe, self._options).parts(), None)
            picture = part and self._read(part, request_for(self._recipe, self._checks))
            row = picture and next(preprocess(picture, self._recipe))
        except (OSError, StreamPCAError):
            return None
        if not (picture and isinstance(row, Pictures)):
            return None
        slack = _ROUNDING if self._recipe.dtype == "uint8" else 0
        is_same = np.array_equal(row.pixels[0], self._stored)
        if not (is_same or np.allclose(row.pixels[0], self._stored, 1e-5, slack, equal_nan=True)):
            return None
        height, width = (1, *picture.pixels.shape[1:3])[-2:]
        return _Header(picture.native or (width, height), picture.changes, part)

    def _read(self, part: Part, request: Request) -> Pictures | None:
        """The one picture that the part picks."""
        wanted = f"{part.name}#{part.pick}"
        try:
            for item in decoded(part, request, self._options):
                if not isinstance(item, Pictures):
                    continue
                for place in range(len(item.pixels)):
                    name = urls.image_name(part.name, item.member, item.number + place)
                    if part.pick is None or name == wanted:
                        return item._replace(pixels=item.pixels[place : place + 1])
        except Exception:  # A decoder may raise anything at a damaged file.
            return None
        return None
