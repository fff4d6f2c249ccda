"""Queries that the store answers for: stored names whose files are gone."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from typing import Any

import numpy as np

from streampca import sources
from streampca.arrays import Array
from streampca.embedding import Embed
from streampca.io import urls
from streampca.runtime.compute import Compute
from streampca.sources.changes import UNCHANGED
from streampca.sources.discovery.names import find
from streampca.sources.parts import Ignored, Part, Rows, Skipped
from streampca.sources.reading.queries import OnSkip
from streampca.store import Snapshot, pixels, vectors


@dataclass(frozen=True, eq=False)
class Stored:
    """Stored images as queries."""

    positions: Array


def read_queries(
    given: Any,
    snapshot: Snapshot,
    compute: Compute,
    on_skip: OnSkip,
    checks: sources.Checks,
    embed: Embed | None,
) -> sources.Queries:
    """`given` is an array, `Stored`, or a list of sources. What exists is read, stored or not."""
    given = [given] if isinstance(given, Stored) else given
    if isinstance(given, list):
        given = [_if_gone(snapshot, one) or one for one in given]
        if any(isinstance(one, Stored) for one in given):
            return _Mixed(given, snapshot, compute, on_skip, checks, embed)
    return sources.Queries(given, snapshot.recipe, snapshot.store.options, on_skip, checks, embed)


def _if_gone(snapshot: Snapshot, source: Any) -> Stored | None:
    if not isinstance(source, str) or not source or os.path.exists(source):
        return None
    from streampca.store.names import positions_named, spellings

    # A look at the disk is cheaper than one at the catalogue, and a request is dearer.
    is_local = urls.local_path(source) is not None
    if is_local and not _is_gone(source, snapshot.store.options):
        return None
    found = (positions_named(snapshot, name) for name in spellings(source))
    positions = next(filter(len, found), None)
    if positions is None or not (is_local or _is_gone(source, snapshot.store.options)):
        return None
    return Stored(positions)


def _is_gone(name: str, options: urls.Options) -> bool:
    """Only a definite "not found" counts. Reading will report any other fault."""
    try:
        find(name, options)
    except Exception as error:  # Each fsspec back end has its own exception classes.
        return isinstance(error, FileNotFoundError)
    return False


class _Mixed(sources.Queries):
    """Runs of stored images and of sources to read, in the order given."""

    def __init__(
        self,
        given: list[Any],
        snapshot: Snapshot,
        compute: Compute,
        on_skip: OnSkip,
        checks: sources.Checks,
        embed: Embed | None,
    ) -> None:
        self._snapshot, self._compute = snapshot, compute
        super().__init__(given, snapshot.recipe, snapshot.store.options, on_skip, checks, embed)

    def _list(self, given: Any, recipe: Any) -> list[Any]:
        self._ready = None
        self._runs: list[Array | sources.Queries] = [
            np.concatenate([self._ordered(one.positions) for one in run])
            if is_stored
            else sources.Queries(list(run), recipe, self._options, None, self._checks, self._embed)
            for is_stored, run in groupby(given, lambda one: isinstance(one, Stored))
        ]
        return []

    def parts(self) -> Iterator[Part]:
        return chain.from_iterable(r.parts() for r in self._runs if isinstance(r, sources.Queries))

    def _ordered(self, positions: Array) -> Array:
        return positions[np.argsort(self._ranks[positions])] if len(positions) > 1 else positions

    @cached_property
    def _ranks(self) -> Array:
        """Each position's place in the sources' order."""
        from streampca.store.order import order_bytes, source_order

        self._compute.local.allow("Ordering the queries", lambda _: order_bytes(self._snapshot))
        ranks = np.zeros(self._snapshot.commit.n_rows, np.int64)
        ranks[source_order(self._snapshot).positions] = np.arange(self._snapshot.n_images)
        return ranks

    def _items(self, whole: bool) -> Iterator[Rows | Skipped | Ignored]:
        for run in self._runs:
            if isinstance(run, sources.Queries):
                # Not its batches: arrays are numbered, and batches filled, through all the runs.
                yield from run._items(whole)  # noqa: SLF001
            else:
                yield from self._stored(run)

    def _stored(self, positions: Array) -> Iterator[Rows]:
        snapshot = self._snapshot
        rows = chain.from_iterable(pixels.batches(snapshot, positions))
        for at, image, row in zip(
            positions[:, None], snapshot.images(positions), rows, strict=True
        ):
            part, one = Part(image.name, 0, "image", 0), row.reshape(1, *self._recipe.shape)
            embeddings = vectors.take_raw(snapshot, at) if self._embed else None
            yield Rows(part, None, -1, one, image.label, UNCHANGED, embeddings=embeddings)
