"""A contact sheet of queries beside their matches."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from PIL import Image

from streampca import pictures
from streampca.compute import Compute
from streampca.search.results import Matches, match_batches
from streampca.store import pixels
from streampca.store.snapshot import Snapshot

if TYPE_CHECKING:
    from streampca.sources import Queries


def match_sheet(
    snapshot: Snapshot,
    queries: "Queries",
    compute: Compute,
    *,
    n: int = 5,
    metric: str = "ssd",
    space: str = "pixels",
) -> tuple[list[Matches], Image.Image]:
    """What `match` gives, and a picture with a row for each query: itself, then its matches."""
    results: list[Matches] = []
    rows = []
    for batch, answers in match_batches(
        snapshot, queries, compute, n=n, metric=metric, space=space
    ):
        results += answers
        pictures.check_sheet_size(sum(1 + len(result.matches) for result in results))
        for query, result in zip(batch.pixels, answers, strict=True):
            captions = [
                f"{match.name}\n{metric} {number(match.distance)}" for match in result.matches
            ]
            tiles = stored_tiles(snapshot, [match.position for match in result.matches], captions)
            own = pictures.Tile(query, f"{result.query}\nquery")
            rows.append([own, *tiles])
    return results, pictures.sheet(rows, snapshot.recipe)


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= value < 1e12 else f"{value:.4g}"


def stored_tiles(
    snapshot: Snapshot, positions: Sequence[int], captions: Sequence[str]
) -> list[pictures.Tile]:
    return list(map(pictures.Tile, pixels.take(snapshot, positions), captions))
