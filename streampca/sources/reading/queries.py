"""Queries, scenes and uploads, decoded exactly as ingest decodes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io.urls import Options
from streampca.recipe import Recipe
from streampca.sources import units
from streampca.sources.decoding import NO_CHECKS, Checks
from streampca.sources.discovery.listing import Listing, as_sources
from streampca.sources.discovery.walk import Walk
from streampca.sources.formats import objects
from streampca.sources.parts import Ignored, Part, Rows, Skipped
from streampca.sources.reading.reader import read

OnSkip = Callable[[Skipped], object] | None
_Read = Callable[[Iterable[Part]], Iterator[Rows | Skipped | Ignored]]


class Batch(NamedTuple):
    names: list[str]
    labels: list[str | None]
    pixels: Array  # (n, D)


class _QueryListing(Listing):
    """One query's parts. A name may pick one image, and an object is not hashed."""

    def _check_pick(self, part: Part) -> None:
        pass

    def _object_part(self, source: Any) -> Part:
        return objects.to_part(source, self.recipe, "array")

    def _completed(self, part: Part, walk: Walk) -> Part | None:
        whole = super()._completed(part, walk)
        if whole is None or whole.pick is None or not whole.stop:
            return whole
        row = whole.pick.partition("#")[0]
        if not row.isdecimal() or int(row) >= whole.stop:
            return whole._replace(problem=f"it has no row {row}, only 0 to {whole.stop - 1}")
        return whole.slice(int(row), int(row) + 1)

    def _nothing(self, example: Part | None) -> InputError:
        was_listed = example is not None and example is not self._passed_over
        return _ReportedError() if was_listed else super()._nothing(example)


class _ReportedError(InputError):
    """The listing's only parts were unreadable, which reading them reports."""


def _parts(listings: list[_QueryListing]) -> Iterator[Part]:
    for listing in listings:
        try:
            yield from listing
        except _ReportedError:
            continue


def _picked(part: Part, read_parts: _Read) -> Iterator[Rows | Skipped]:
    """The image, or the patches of the picture, that a name picks."""
    wanted, is_found = f"{part.name}#{part.pick}#", False
    for item in read_parts([part]):
        if isinstance(item, Skipped):
            is_found = True
            yield item
        elif isinstance(item, Rows):
            places = [i for i, name in enumerate(item.names()) if f"{name}#".startswith(wanted)]
            if places:
                is_found = True
                pixels = item.pixels[places[0] : places[-1] + 1]
                yield item._replace(index=item.index + places[0], pixels=pixels)
    if not is_found:
        yield Skipped(part, wanted[:-1], "the file holds no such image")


def _rows(
    listings: list[_QueryListing],
    recipe: Recipe,
    options: Options,
    on_skip: OnSkip,
    checks: Checks,
    whole: bool,
) -> Iterator[tuple[list[str], Rows]]:
    """Every readable query with its names. Objects are numbered through all the sources."""
    floats = replace(recipe, dtype="float64")
    is_integer = np.dtype(recipe.dtype).kind != "f"

    def way(part: Part) -> tuple[bool, bool]:
        is_float = is_integer and hasattr(part.array, "dtype") and part.array.dtype.kind == "f"
        return part.pick is not None, is_float and part.kind != "picture"

    n_objects = 0
    for (is_pick, is_float), parts in groupby(_parts(listings), way):
        form = floats if is_float and not is_pick else recipe
        read_parts = partial(read, recipe=form, options=options, checks=checks, whole=whole)
        items: Any = read_parts(parts)
        if is_pick:
            items = (item for part in parts for item in _picked(part, read_parts))
        for item in items:
            if isinstance(item, Rows | Skipped) and item.part.name == "array":
                first = n_objects
                n_objects += len(item.pixels) if isinstance(item, Rows) else 1
                names = [f"array#{number}" for number in range(first, n_objects)]
                item = item._replace(name=names[0]) if isinstance(item, Skipped) else item
            elif isinstance(item, Rows):
                names = item.names()
            if isinstance(item, Rows):
                yield names, item
            elif isinstance(item, Skipped):
                if on_skip is None:
                    raise item.error(f"Cannot read {item.name}: {item.reason.rstrip('.')}.")
                on_skip(item)


def _listings(sources: Any, recipe: Recipe, options: Options) -> list[_QueryListing]:
    """One for each source, so that a query given twice is answered twice."""
    given = as_sources(sources)
    if not given:
        raise InputError("No image was given. Give image files, folders or arrays.")
    return [_QueryListing(one, options=options, recipe=recipe) for one in given]


class Queries:
    """Images to look up, in the order given.

    `on_skip` is called for each unreadable one; without it, the first raises InputError.
    Float arrays in memory are taken to be in an integer store's units, and come as float64.
    """

    def __init__(
        self,
        sources: Any,
        recipe: Recipe,
        options: Options = None,
        on_skip: OnSkip = None,
        checks: Checks = NO_CHECKS,
    ) -> None:
        self._recipe, self._options, self._on_skip = recipe, options, on_skip
        self._checks, self._ready = checks, _ready_rows(sources, recipe, checks)
        self._listings = _listings(sources, recipe, options) if self._ready is None else []

    def parts(self) -> Iterator[Part]:
        """The files and arrays that the queries come from, unread."""
        return _parts(self._listings)

    def batches(self, max_rows: int) -> Iterator[Batch]:
        if self._ready is not None:
            for first in range(0, len(self._ready), max_rows):
                pixels = self._ready[first : first + max_rows]
                names = [f"array#{number}" for number in range(first, first + len(pixels))]
                yield Batch(names, [None] * len(pixels), pixels)
            return
        held: list[Batch] = []
        room = max_rows
        reading = (self._recipe, self._options, self._on_skip, self._checks)
        for names, rows in _rows(self._listings, *reading, False):
            pixels = rows.pixels.reshape(len(names), -1)
            while names:
                taken = names[:room]
                held.append(Batch(taken, [rows.label] * len(taken), pixels[:room]))
                names, pixels, room = names[room:], pixels[room:], room - len(taken)
                if not room:
                    yield _joined(held)
                    held, room = [], max_rows
        if held:
            yield _joined(held)


def _joined(batches: list[Batch]) -> Batch:
    return Batch(
        [name for batch in batches for name in batch.names],
        [label for batch in batches for label in batch.labels],
        np.concatenate([batch.pixels for batch in batches]),
    )


def _ready_rows(source: Any, recipe: Recipe, checks: Checks) -> Array | None:
    """(n, D) for an array that needs no conversion, which a warm match must not wait for."""
    if type(source) is not np.ndarray or source.dtype != recipe.dtype or not source.size:
        return None
    forms = (recipe.shape, (recipe.n_values,))
    if source.shape not in forms and source.shape[1:] not in forms:
        return None
    if not source.flags.c_contiguous:
        return None
    if source.dtype.kind == "f" and not np.isfinite((source.min(), source.max())).all():
        return None
    rows = source.reshape(-1, recipe.n_values)
    return None if checks.levels and units.faults(rows, None, recipe.dtype, checks.levels) else rows


class Scenes:
    """Named whole pictures, (H, W[, C]): upright, in the recipe's colour and units."""

    def __init__(
        self,
        sources: Any,
        recipe: Recipe,
        options: Options = None,
        on_skip: OnSkip = None,
        checks: Checks = NO_CHECKS,
    ) -> None:
        # As under patches, an array of two axes is a picture.
        self._listings = _listings(sources, replace(recipe, patches=recipe.size), options)
        self._reading = (recipe, options, on_skip, checks)

    def parts(self) -> Iterator[Part]:
        return _parts(self._listings)

    def __iter__(self) -> Iterator[tuple[str, Array]]:
        return (
            (names[0], rows.pixels[0])
            for names, rows in _rows(self._listings, *self._reading, True)
        )
