"""One commit, open for reading: its catalogue, its removed images and its small arrays."""

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError, StoreError
from streampca.recipe import Recipe
from streampca.store.catalogue import Catalogue
from streampca.store.chunks import ArrayRef, read_arrays, read_chunks
from streampca.store.commit import Commit, Segment, arrays_among
from streampca.store.log import Store

_START = attrgetter("start")
_NAMES_AT_ONCE = 1 << 14


def within(positions: Array, start: int, stop: int) -> Array:
    """Those of the sorted `positions` that lie from `start` to `stop`."""
    return positions[slice(*np.searchsorted(positions, [start, stop]))]


class Image(NamedTuple):
    name: str
    label: str | None


class Snapshot:
    """Thread-safe, and unaffected by later commits. It pickles, for use in tasks."""

    def __init__(
        self,
        store: Store,
        commit: Commit,
        removed: Array | None = None,
        filters: tuple[Hashable, ...] = (),
    ) -> None:
        """`removed` stands in for the commit's own list. `filters` are those of a view."""
        self.store = store
        self.commit = commit
        self.segments = commit.segments
        self._removed, self.filters = removed, filters

    @property
    def n_images(self) -> int:
        """Those that are neither removed nor hidden by a filter."""
        return self.commit.n_rows - len(self.removed) if self.filters else self.commit.n_images

    @cached_property
    def _starts(self) -> Array:
        return np.array([segment.start for segment in self.segments], np.int64)

    @property
    def recipe(self) -> Recipe:
        if self.commit.recipe is None:
            raise self.empty()
        return self.commit.recipe

    def empty(self) -> StoreError:
        return StoreError(f"{self.store.name} holds no images. Add some with `streampca index`.")

    def not_embedded(self) -> InputError:
        return InputError(
            f"{self.store.name} has no embeddings. Add them with `streampca index --embed`."
        )

    def load(self, *refs: ArrayRef) -> list[Array]:
        """Whole arrays, read-only, from the cache or else in one round trip."""
        found = {ref.path: self.store.cache.get(ref.path) for ref in refs}
        missing = [ref for ref in dict.fromkeys(refs) if found[ref.path] is None]
        for ref, array in zip(missing, read_arrays(self.store.storage, missing), strict=True):
            found[ref.path] = array
            self.store.cache.put(ref.path, array, ref.n_bytes)
        return [found[ref.path] for ref in refs]

    def load_run(self, ref: ArrayRef, run: slice) -> Array:
        """A run of an array's rows. The cache may hold their chunks where it cannot hold it all."""
        start, stop, _ = run.indices(ref.shape[0])
        if stop - start == ref.shape[0]:
            return self.load(ref)[0]

        def chunk_rows(chunk: int) -> Array:
            read = partial(read_chunks, self.store.storage, [(ref, chunk)])
            return self.store.cache.fetch((ref.path, chunk), read, ref.chunk_bytes)[0]

        firsts = range(start - start % ref.chunk_rows, stop, ref.chunk_rows)
        return np.concatenate(
            [chunk_rows(at // ref.chunk_rows)[max(start - at, 0) : stop - at] for at in firsts]
        )

    def prefetch(self, values: Iterable[object]) -> None:
        """Cache the arrays among `values` in one round trip, if trips are dear and they fit."""
        if self.store.storage.remote:
            refs = arrays_among(values).values()
            if sum(ref.n_bytes for ref in refs) <= self.store.cache.capacity_bytes // 2:
                self.load(*refs)

    def positions(self, ref: ArrayRef | None) -> Array:
        return np.empty(0, np.int64) if ref is None else self.load(ref)[0]

    @cached_property
    def removed(self) -> Array:
        """The positions of removed images, sorted."""
        return self.positions(self.commit.removed) if self._removed is None else self._removed

    def removed_in(self, start: int, stop: int) -> Array:
        return within(self.removed, start, stop)

    def live(self, start: int, stop: int) -> Array:
        """Which positions from `start` to `stop` hold an image that is not removed."""
        mask = np.ones(stop - start, bool)
        mask[self.removed_in(start, stop) - start] = False
        return mask

    def live_positions(self, ranks: Array) -> Array:
        """The positions of the images that are `ranks`-th among those not removed."""
        positions: Array = ranks + np.searchsorted(self._live_before, ranks, side="right")
        return positions

    def n_live(self, start: int, stop: int) -> int:
        """How many of those positions hold an image."""
        return stop - start - len(self.removed_in(start, stop))

    def spread(self, count: int, stop: int | None = None) -> Array:
        """The positions of up to `count` evenly spaced images, of all or of those before `stop`."""
        n_images = self.n_images if stop is None else self.n_live(0, stop)
        count = min(count, n_images)
        return self.live_positions(np.arange(count) * n_images // max(count, 1))

    @cached_property
    def _live_before(self) -> Array:
        """How many images come before each removed one."""
        counts: Array = self.removed - np.arange(len(self.removed))
        return counts

    def overlapping(self, start: int, stop: int) -> Sequence[Segment]:
        first, last = (bisect_right(self.segments, p, key=_START) for p in (start, stop - 1))
        found = self.segments[max(first - 1, 0) : last]
        return [segment for segment in found if segment.stop > start and stop > start]

    def by_segment(self, positions: Array) -> Iterator[tuple[Segment, Array]]:
        """Each segment that holds some of `positions`, with their places in that array."""
        numbers = np.searchsorted(self._starts, positions, side="right") - 1
        order = np.argsort(numbers, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            if len(places):
                yield self.segments[numbers[places[0]]], places

    def cut(self, start: int, stop: int) -> "Snapshot":
        """Just enough to read positions `start` to `stop`, so that a task stays small."""
        commit = self.commit
        segments = tuple(self.overlapping(start, stop))
        small = replace(commit, segments=segments, extras={}, kept=(), pinned=(), summary={})
        return Snapshot(self.store, small, self.removed_in(start, stop))

    def changed(self, **fields: Any) -> "Snapshot":
        """The same images, as if the commit had those fields."""
        return Snapshot(self.store, replace(self.commit, **fields), self._removed, self.filters)

    def catalogue(self, segment: Segment) -> Catalogue:
        # Python's strings take about three times the room of their JSON. `rows` is cached apart,
        # but the catalogue keeps it alive if that entry goes first.
        size_bytes = 3 * segment.strings.n_bytes + segment.rows.n_bytes
        return self.store.cache.fetch(
            ("catalogue", segment.rows.path),
            lambda: Catalogue.parse(*self.load(segment.rows, segment.strings)),
            size_bytes,
        )

    def describe(self, positions: Sequence[int] | Array) -> list[Image]:
        """The name and label of the image at each position."""
        positions = np.asarray(positions, np.int64)
        groups = list(self.by_segment(positions))
        self.prefetch(ref for s, _ in groups[:64] for ref in (s.rows, s.strings))
        found = {}
        for segment, places in groups:
            catalogue, rows = self.catalogue(segment), positions[places] - segment.start
            for place, row in zip(places.tolist(), rows.tolist(), strict=True):
                found[place] = Image(catalogue.name(row), catalogue.label(row))
        return [found[place] for place in range(len(positions))]

    def images(self, positions: Array) -> Iterator[Image]:
        """As `describe`, but for any number of images."""
        for start in range(0, len(positions), _NAMES_AT_ONCE):
            yield from self.describe(positions[start : start + _NAMES_AT_ONCE])
