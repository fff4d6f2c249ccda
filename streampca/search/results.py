"""`match`: from query images to the names of their nearest stored images."""

from collections.abc import Iterator
from dataclasses import dataclass

from streampca.io.records import Record
from streampca.runtime.compute import Compute
from streampca.search.engine import Searcher
from streampca.search.options import Question
from streampca.sources import Batch, Queries
from streampca.store import Snapshot


@dataclass(frozen=True)
class Match(Record):
    name: str
    label: str | None
    distance: float
    position: int

    python_only = ("position",)


@dataclass(frozen=True)
class Matches(Record):
    """One query's matches, nearest first. In the subspace, the model version that answered."""

    query: str
    matches: list[Match]
    model_version: int | None = None

    optional = ("model_version",)


def match(
    snapshot: Snapshot, queries: Queries, compute: Compute, question: Question
) -> Iterator[Matches]:
    """The nearest stored images to each query, in input order. Ties go to the earlier image.

    Outside the subspace, the result is that of comparing every stored image in float64.
    """
    batches = match_batches(snapshot, queries, compute, question)
    return (matches for _, results in batches for matches in results)


def match_batches(
    snapshot: Snapshot, queries: Queries, compute: Compute, question: Question
) -> Iterator[tuple[Batch, list[Matches]]]:
    """As `match`, with each batch of queries beside its results. Bad options raise at once."""
    searcher = Searcher(snapshot, compute, question)
    index = snapshot.commit.index
    version = index.version if index and question.space == "subspace" else None

    def answer(batch: Batch) -> list[Matches]:
        positions, distances = searcher.search(batch.pixels)
        images = snapshot.describe(positions.ravel())
        flat = zip(images, distances.ravel().tolist(), positions.ravel().tolist(), strict=True)
        found = [Match(*image, distance, position) for image, distance, position in flat]
        return [
            Matches(name, found[i * searcher.n : (i + 1) * searcher.n], version)
            for i, name in enumerate(batch.names)
        ]

    return ((batch, answer(batch)) for batch in queries.batches(searcher.plan.n_queries))
