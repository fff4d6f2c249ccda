"""Queries and scenes, decoded exactly as ingest decodes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, count, groupby, islice
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.embedding import Embed
from streampca.errors import InputError
from streampca.io.filesystems import check_web_secrets
from streampca.io.urls import Options
from streampca.recipe import Recipe
from streampca.runtime.read_ahead import in_groups
from streampca.sources import units
from streampca.sources.changes import UNCHANGED
from streampca.sources.decoding import NO_CHECKS, Checks
from streampca.sources.discovery.listing import Listing, as_sources
from streampca.sources.discovery.walk import Walk
from streampca.sources.kinds import OBJECT_KINDS
from streampca.sources.parts import BLOCK_BYTES, INPUT_BYTES, Ignored, Part, Rows, Skipped
from streampca.sources.reading.reader import read

OnSkip = Callable[[Skipped], object] | None
NamedRows = tuple[list[str], Rows]


class Batch(NamedTuple):
    names: list[str]
    labels: list[str | None]
    pixels: Array  # (n, D)
    embeddings: Array | None = None

    @property
    def raw(self) -> Array:
        """The raw vectors: the embeddings if there are any, or else the pixels."""
        return self.pixels if self.embeddings is None else self.embeddings

    def part(self, run: slice) -> "Batch":
        embeddings = None if self.embeddings is None else self.embeddings[run]
        return Batch(self.names[run], self.labels[run], self.pixels[run], embeddings)


class _QueryListing(Listing):
    """One query's parts. A name may pick one image, and an object is not hashed."""

    _is_query, _object_name = True, "array"

    def _completed(self, part: Part, walk: Walk) -> Iterator[Part]:
        for whole in super()._completed(part, walk):
            row = (whole.pick or "").partition("#")[0]
            if whole.pick is None or not whole.stop:
                yield whole
            elif not row.isdecimal() or int(row) >= whole.stop:
                yield whole._replace(problem=f"it has no row {row}, only 0 to {whole.stop - 1}")
            else:
                yield whole.slice(int(row), int(row) + 1)

    def _refuse_empty(self, unreadable: Part | None) -> None:
        if unreadable is None:  # Otherwise reading it reports the cause.
            super()._refuse_empty(None)


def _picked(part: Part, items: Iterable[Rows | Skipped | Ignored]) -> Iterator[Rows | Skipped]:
    """The image, or the patches of the picture, that a name picks."""
    wanted, is_found = f"{part.name}#{part.pick}#", False
    for item in items:
        if isinstance(item, Skipped):
            is_found = True
            yield item
        elif isinstance(item, Rows):
            places = [i for i, name in enumerate(item.names()) if f"{name}#".startswith(wanted)]
            if places:
                is_found = True
                run = slice(places[0], places[-1] + 1)
                own = item._replace(pixels=item.pixels[run], inputs=item.inputs[run])
                yield own._replace(index=item.index + places[0])
    if not is_found:
        yield Skipped(part, wanted[:-1], "the file holds no such image")


def _never_silent(items: Iterable[Rows | Skipped | Ignored]) -> Iterator[Rows | Skipped]:
    """The images and faults. Files that gave neither, such as a DICOM report, are a fault too."""
    imageless, is_silent = None, True
    for item in items:
        if isinstance(item, Ignored):
            imageless = imageless or item.part
        else:
            is_silent = False
            yield item
    if is_silent and imageless:
        yield Skipped(imageless, imageless.name, "it holds no images")


class _Given:
    """The images that a user asks about, in the order given.

    `on_skip` is called for each unreadable one; without it, the first raises InputError.
    Float arrays in memory are taken to be in an integer store's units, and come as float64.
    Without `embed`, only pixels are wanted, even if the recipe has a network.
    """

    def __init__(
        self,
        sources: Any,
        recipe: Recipe,
        options: Options = None,
        on_skip: OnSkip = None,
        checks: Checks = NO_CHECKS,
        embed: Embed | None = None,
    ) -> None:
        self._embed, recipe = embed, recipe if embed else recipe.without_embedding
        self._recipe, self._options, self._on_skip, self._checks = recipe, options, on_skip, checks
        self._listings = self._list(sources, recipe)
        self.holes: list[int] = []  # For each one skipped so far, how many were read before it.

    def _list(self, sources: Any, recipe: Recipe) -> list[_QueryListing]:
        """One listing for each source, so that a query given twice is answered twice."""
        if not (given := as_sources(sources)):
            raise InputError("No image was given. Give image files, folders or arrays.")
        check_web_secrets(given, self._options)
        return [_QueryListing(one, options=self._options, recipe=recipe) for one in given]

    def parts(self) -> Iterator[Part]:
        """The files and arrays that the images come from, unread."""
        return chain.from_iterable(self._listings)

    def _items(self, whole: bool) -> Iterator[Rows | Skipped | Ignored]:
        reader = partial(read, options=self._options, checks=self._checks, whole=whole)
        for recipe, parts in groupby(self.parts(), self._recipe_for):
            for is_pick, run in groupby(parts, lambda part: part.pick is not None):
                if is_pick:
                    for part in run:
                        yield from _picked(part, reader([part], recipe))
                else:
                    yield from reader(run, recipe)

    def _recipe_for(self, part: Part) -> Recipe:
        is_float = part.kind in OBJECT_KINDS and part.array.dtype.kind == "f"
        if is_float and np.dtype(self._recipe.dtype).kind != "f":
            return replace(self._recipe, dtype="float64")
        return self._recipe

    def _rows(self, *, whole: bool) -> Iterator[NamedRows]:
        """Every readable image with its names. Objects are numbered through all the sources."""
        object_names, n_read = (f"array#{number}" for number in count()), 0
        for item in _never_silent(self._items(whole)):
            is_object = item.part.name == "array"
            if isinstance(item, Rows):
                names = islice(object_names, len(item.pixels)) if is_object else item.names()
                n_read += len(item.pixels)
                yield list(names), item
            else:
                item = item._replace(name=next(object_names)) if is_object else item
                if self._on_skip is None:
                    raise item.error(f"Cannot read {item.name}: {item.reason.rstrip('.')}.")
                self.holes.append(n_read)
                self._on_skip(item)


class Queries(_Given):
    """Images to look up, as the store's rows."""

    def _list(self, sources: Any, recipe: Recipe) -> list[_QueryListing]:
        self._ready = None if self._embed else _ready_rows(sources, recipe, self._checks)
        return super()._list(sources, recipe) if self._ready is None else []

    def batches(
        self, max_rows: int, on_read: Callable[[Rows], object] = lambda _: None
    ) -> Iterator[Batch]:
        """`on_read` hears of the images that come from files and objects, while those are open."""
        if self._ready is not None:
            for first in range(0, len(self._ready), max_rows):
                pixels = self._ready[first : first + max_rows]
                names = [f"array#{number}" for number in range(first, first + len(pixels))]
                yield Batch(names, [None] * len(pixels), pixels)
            return
        read = self._rows(whole=False)
        if self._recipe.embedding:  # `max_rows` allows for the raw vectors alone.
            max_rows = min(max_rows, max(1, 2 * BLOCK_BYTES // self._recipe.row_bytes))
            read = self._embedded(read)
        held: list[Batch] = []
        room = max_rows
        for names, rows in read:
            on_read(rows)
            pixels = rows.pixels.reshape(len(names), -1)
            batch = Batch(names, [rows.label] * len(names), pixels, rows.embeddings)
            while len(batch.names) >= room:
                yield _joined([*held, batch.part(slice(room))])
                batch, held, room = batch.part(slice(room, None)), [], max_rows
            if batch.names:
                held.append(batch)
                room -= len(batch.names)
        if held:
            yield _joined(held)

    def _embedded(self, read: Iterator[NamedRows]) -> Iterator[NamedRows]:
        """The rows with their embeddings. The network is given many files' inputs at once."""
        for group in in_groups(read, lambda named: named[1].held_bytes, INPUT_BYTES):
            inputs = [one for _, rows in group for one in rows.inputs]
            found = self._embed(inputs) if self._embed and inputs else np.empty(0)
            for names, rows in group:
                if n_inputs := len(rows.inputs):
                    rows = rows._replace(inputs=(), embeddings=found[:n_inputs])
                yield names, rows
                found = found[n_inputs:]


class ReadyQueries(Queries):
    """Images for a store with a network, as pixels with their inputs or their embeddings."""

    def __init__(self, recipe: Recipe, embed: Embed | None, pixels: Array, **more: Any) -> None:
        self._recipe, self._embed, self._ready, self._listings = recipe, embed, None, []
        self.holes = []
        self._given = Rows(Part("array", 0, "numpy", 0), None, 0, pixels, None, UNCHANGED, **more)

    def _items(self, whole: bool) -> Iterator[Rows]:
        yield self._given


def given_embeddings(source: Any, recipe: Recipe) -> Queries | None:
    """The queries in an array of floats that are embeddings already. Their pixels are black."""
    form = recipe.raw_form
    if not (recipe.embedding and isinstance(source, np.ndarray) and source.dtype.kind == "f"):
        return None
    if form.shape not in (source.shape, source.shape[1:]) or source.shape == recipe.shape:
        return None
    with np.errstate(over="ignore"):
        rows = source.astype(form.dtype).reshape(-1, form.n_values)
    if not (len(rows) and np.isfinite(rows).all()):
        raise InputError("Embeddings must be one or more rows of finite float32 numbers.")
    black = np.broadcast_to(np.zeros((), recipe.dtype), (len(rows), *recipe.shape))
    return ReadyQueries(recipe, None, black, embeddings=rows)


def _joined(batches: list[Batch]) -> Batch:
    embeddings = [batch.embeddings for batch in batches if batch.embeddings is not None]
    return Batch(
        [name for batch in batches for name in batch.names],
        [label for batch in batches for label in batch.labels],
        np.concatenate([batch.pixels for batch in batches]),
        np.concatenate(embeddings) if embeddings else None,
    )


def _ready_rows(source: Any, recipe: Recipe, checks: Checks) -> Array | None:
    """(n, D) for an array that needs no conversion, which a warm match must not wait for."""
    if type(source) is not np.ndarray or source.dtype != recipe.dtype or not source.size:
        return None
    forms = (recipe.shape, (recipe.n_values,))
    if source.shape not in forms and source.shape[1:] not in forms:
        return None
    if not source.flags.c_contiguous or recipe.select or len(recipe.axes or "") == source.ndim:
        return None
    if source.dtype.kind == "f" and not np.isfinite((source.min(), source.max())).all():
        return None
    rows = source.reshape(-1, recipe.n_values)
    return None if checks.levels and units.faults(rows, None, recipe.dtype, checks.levels) else rows


class Scenes(_Given):
    """Named whole pictures, (H, W[, C]): upright, in the recipe's colour and units."""

    def _list(self, sources: Any, recipe: Recipe) -> list[_QueryListing]:
        return super()._list(sources, recipe.for_scenes)

    def __iter__(self) -> Iterator[tuple[str, Array]]:
        return ((names[0], rows.pixels[0]) for names, rows in self._rows(whole=True))
