"""The image that a request is about: a stored one, or an upload or a part of one."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from fastapi import Depends, File, Query, UploadFile

from streampca import sources
from streampca.archive import Archive, Decoded
from streampca.archive.stored_queries import Stored
from streampca.errors import InputError
from streampca.search.options import query_checks
from streampca.service import ids
from streampca.service.context import Service, ThisService
from streampca.service.limits import MAX_RESULTS
from streampca.sources.reading import uploads
from streampca.store import pixels, vectors


@dataclass(frozen=True)
class Subject:
    service: Service
    source: UploadFile | str  # A text is the id of a stored image.
    page: int | None
    corner: tuple[int, int] | None  # Of one patch.

    def decoded(self, pinned: Archive, n_each: int = 1, *, any_units: bool = False) -> Decoded:
        """One row of pixels, or one for each page or patch, which gets `n_each` results."""
        snapshot = pinned.snapshot()
        if isinstance(self.source, str):
            at, recipe = self.itself(pinned).positions, snapshot.recipe
            row = pixels.take(snapshot, at).reshape(1, *recipe.shape)
            embeddings = vectors.take_raw(snapshot, at) if recipe.embedding else None
            return Decoded(snapshot.describe(at)[0].name, row, embeddings=embeddings)
        with self.service.turns.waiting(pinned) as archive:
            checks = query_checks(snapshot, archive.compute, any_units=any_units)
            given, limit = (self.source.file, snapshot.recipe, checks), self.service.limits.n_pixels
            if self.page is None and self.corner is None:
                found = sources.decode(*given, max_pixels=limit)
            else:
                found = uploads.decode_part(*given, self.page or 0, self.corner, max_pixels=limit)
        if (n_rows := len(found.pixels)) > 1 and n_rows * n_each > MAX_RESULTS:
            raise sources.TooLargeError(
                f"The file's {n_rows:,} pages or patches are too many for one reply. Send at most "
                f"{max(1, MAX_RESULTS // n_each):,}, or choose one with `page`, `x` and `y`."
            )
        return Decoded(self.source.filename or "image", found.pixels, found.inputs)

    def itself(self, pinned: Archive) -> Stored:
        if not isinstance(self.source, str):
            raise InputError(
                "An upload has no stored image of its own. Use `others` with `stored`."
            )
        return Stored(np.array([ids.position_of(pinned.snapshot(), self.source)]))


Page = Annotated[
    int | None, Query(ge=0, le=2**31, description="Only this page of the file, from 0.")
]
_Side = Annotated[
    int | None, Query(ge=0, description="In a store of patches, one patch's top left.")
]


async def _subject(
    service: ThisService,
    image: Annotated[UploadFile | None, File()] = None,
    stored: Annotated[
        str | None, Query(pattern=ids.PATTERN, description="An image's id, in place of `image`.")
    ] = None,
    page: Page = None,
    x: _Side = None,
    y: _Side = None,
) -> Subject:
    source = image or stored
    if source is None or (image and stored):
        raise InputError("Give either a file as the multipart field `image`, or an id as `stored`.")
    if stored and (page, x, y) != (None, None, None):
        raise InputError("`page`, `x` and `y` choose a part of an upload. Drop them for `stored`.")
    return Subject(service, source, page, None if x is y is None else (x or 0, y or 0))


ThisSubject = Annotated[Subject, Depends(_subject)]
