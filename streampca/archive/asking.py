"""What all of an archive's questions share: reading their queries, and writing their answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from streampca import sources
from streampca.archive.base import Base
from streampca.archive.stored_queries import Stored, read_queries
from streampca.arrays import Array
from streampca.embedding import Embed
from streampca.io import urls
from streampca.runtime import budget
from streampca.search.options import Question, query_checks
from streampca.sources.discovery.listing import as_sources
from streampca.sources.reading.queries import OnSkip, ReadyQueries, given_embeddings

if TYPE_CHECKING:
    from streampca.io.tables import Columns
    from streampca.search.answer_table import AnswerTable
    from streampca.search.sheet import Sheet
    from streampca.store import Snapshot


class Decoded(NamedTuple):
    """Queries, or one scene, already in the store's form. Their units are not checked."""

    name: str  # Results give it for a scene. Queries are numbered, as any array's rows are.
    pixels: Array
    inputs: Sequence[Array] = ()  # For a store with a network, either these or the next.
    embeddings: Array | None = None


class _Tabular(Protocol):
    def table_rows(self) -> Iterable[Sequence[object]]: ...


T = TypeVar("T", bound=_Tabular)


class Asking(Base):
    def _queries(
        self, images: Any, on_skip: OnSkip, *, any_units: bool = False, only_pixels: bool = False
    ) -> Callable[[Snapshot], sources.Queries]:
        """With `only_pixels`, no network is run on them."""
        # Standard input and generators can be read only once, but the work may start again.
        is_ready = hasattr(images, "shape") or isinstance(images, Stored | Decoded)
        given = images if is_ready else as_sources(images)

        def queries(snapshot: Snapshot) -> sources.Queries:
            recipe = snapshot.recipe.without_embedding if only_pixels else snapshot.recipe
            if ready := given_embeddings(given, recipe):
                return ready
            embed = None if only_pixels else self._embedder(snapshot)
            if not isinstance(given, Decoded):
                checks = query_checks(snapshot, self.compute, any_units=any_units)
                return read_queries(given, snapshot, self._local, on_skip, checks, embed)
            if embed:
                more = {"inputs": given.inputs, "embeddings": given.embeddings}
                return ReadyQueries(recipe, embed, given.pixels, **more)
            return sources.Queries(given.pixels, replace(recipe, axes=None, select=None))

        return queries

    def _asked_about(
        self, images: Any, on_skip: OnSkip, question: Question
    ) -> Callable[[Snapshot], sources.Queries]:
        only_pixels = question.space == "pixels"
        return self._queries(
            images, on_skip, any_units=question.ignores_gain, only_pixels=only_pixels
        )

    def reserve_network(self) -> None:
        """Count the store's network against the budget now, and not only from its first query."""
        self._embedder(self.snapshot())

    def _embedder(self, snapshot: Snapshot) -> Embed | None:
        """What embeds queries, if the store has a network. From now on the budget allows for it."""
        embedding, name = snapshot.commit.recipe and snapshot.recipe.embedding, self.store.name
        if embedding:
            from streampca.store.embeddings import embedded

            embedder = self._network.embedder(embedding, name, self._local)
            self._size_cache(budget.CACHE_SHARE)
            return lambda inputs: embedded(snapshot, embedder, inputs).vectors
        if self._network.is_asked_for and snapshot.n_images:
            raise snapshot.not_embedded()
        return None

    def _may_keep(self, keep: bool) -> bool:
        """What a query fits is kept in the store, unless this handle is read-only."""
        return keep and self._version is None and not self._is_pinned

    def _sheet(
        self,
        location: urls.Location,
        force: bool,
        queries: Callable[[], Iterable[sources.Part]] = tuple,
    ) -> Sheet:
        """A path that must not be written is refused now, before the work that fills it."""
        from streampca.search.sheet import Sheet
        from streampca.store.output_paths import Outputs

        return Sheet(location, Outputs(self.snapshot(), queries, force), self._local)

    def _table(
        self,
        location: urls.Location,
        force: bool,
        columns: Columns,
        queries: Callable[[], Iterable[sources.Part]] = tuple,
    ) -> AnswerTable:
        from streampca.search.answer_table import AnswerTable
        from streampca.store.output_paths import Outputs

        return AnswerTable(location, Outputs(self.snapshot(), queries, force), columns)

    def _saved(
        self,
        answers: Iterator[T],
        location: urls.Location | None,
        force: bool,
        queries: Callable[[Snapshot], sources.Queries],
        columns: Columns,
    ) -> Iterator[T]:
        """The same answers, written to a table as they pass."""
        if location is None:
            return answers
        from streampca.io.outputs import saved_if_any

        table = self._table(location, force, columns, lambda: queries(self.snapshot()).parts())
        return saved_if_any(answers, lambda some: table.saving(some, lambda one: one.table_rows()))
