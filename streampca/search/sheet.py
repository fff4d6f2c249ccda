"""Contact sheets of stored images, such as that of queries beside their matches."""

from collections.abc import Iterator, Sequence
from itertools import chain

from PIL import Image

from streampca import pictures
from streampca.arrays import Array
from streampca.io import urls
from streampca.io.outputs import PICTURE_SUFFIXES, suffix_of
from streampca.pca.model import Model
from streampca.pictures import Tile
from streampca.pictures.contact_sheets import MAX_SHEET_TILES, sheet_bytes, thumbnail
from streampca.pictures.display import Display
from streampca.runtime.compute import Compute
from streampca.search.options import Question, Selection
from streampca.search.results import Matches, match_batches
from streampca.search.rms import distance_title
from streampca.sources import Queries
from streampca.store import Snapshot, pixels
from streampca.store.displays import model_display, pixel_display
from streampca.store.long_rows import held_bytes
from streampca.store.output_paths import Outputs

_READING_BYTES = 32 << 20  # For the queries and the stored images that are being read.
# Pillow holds four bytes for each pixel. Only WebP's encoder makes a whole copy or two of them.
_PAGE_PIXEL_BYTES, _WEBP_PAGE_PIXEL_BYTES = 4, 16
_COLOR_TILE_BYTES = 4 * 128 * 128  # A difference is in colour, even among grey images.


class Sheet:
    """The file for a contact sheet. Making one refuses a path that must not be written."""

    def __init__(self, location: urls.Location, allowed: Outputs, local: Compute) -> None:
        allowed.check_file(location, *PICTURE_SUFFIXES)
        is_webp = suffix_of(location, *PICTURE_SUFFIXES) == ".webp"
        self._pixel_bytes = _WEBP_PAGE_PIXEL_BYTES if is_webp else _PAGE_PIXEL_BYTES
        self._location, self._local = location, local

    def allow(self, snapshot: Snapshot, row_lengths: Sequence[int], other_bytes: int = 0) -> None:
        """Refuse rows of these lengths if they are too many. Call it before reading their tiles."""
        n_bytes = sheet_bytes(row_lengths, snapshot.recipe, self._pixel_bytes)
        self._local.allow("Drawing the sheet", lambda _: n_bytes + other_bytes + _READING_BYTES)

    def draw(self, snapshot: Snapshot, rows: Sequence[tuple[Sequence[int], Sequence[str]]]) -> None:
        """Save a sheet of stored images. Each row is their positions and their captions."""
        self.allow(snapshot, [len(positions) for positions, _ in rows])
        self.save(snapshot, [_stored_tiles(snapshot, *row) for row in rows])

    def compare(
        self, snapshot: Snapshot, model: Model, positions: Sequence[int], captions: Sequence[str]
    ) -> None:
        """Save each image beside its reconstruction and their difference.

        The images stand alone where all those would not fit, or the model is of embeddings.
        """
        if snapshot.recipe.embedding or 3 * len(positions) > MAX_SHEET_TILES:
            self.draw(snapshot, [(positions, captions)])
            return
        stored, n_values = snapshot.commit.model, snapshot.recipe.n_values
        model_bytes = 2 * held_bytes(snapshot.store, stored and stored.basis) + 32 * n_values
        self.allow(snapshot, [3 * len(positions)], model_bytes + len(positions) * _COLOR_TILE_BYTES)
        tiles = []
        for caption, position in zip(captions, positions, strict=True):
            display, image, rebuilt = comparison(snapshot, model, position)
            span = "{:.4g} to {:.4g}".format(*display.span) if display.span else ""
            differs = display.difference(image - rebuilt)
            peak = f"{differs.peak:.3g}"
            scale = f"blue -{peak}\nred +{peak}" if display.recipe.size else f"-{peak} to +{peak}"
            for picture, words in (
                (display.picture(image), caption),
                (display.picture(rebuilt), f"reconstruction\n{span}"),
                (differs.picture, f"difference\n{scale}"),
            ):
                tiles.append(Tile(thumbnail(picture, snapshot.recipe), words))
        self.save(snapshot, [tiles])

    def save(self, snapshot: Snapshot, rows: Sequence[Sequence[Tile]]) -> None:
        pictures.save(pictures.sheet(rows, snapshot.recipe), self._location, snapshot.store.options)


def match_sheet(
    snapshot: Snapshot,
    queries: Queries,
    compute: Compute,
    question: Question,
    selection: Selection,
    sheet: Sheet,
) -> list[Matches]:
    """What `match` gives. The sheet gets a row for each query: itself, then its matches."""
    results: list[Matches] = []
    own_tiles, display = [], pixel_display(snapshot)
    for batch, answers in match_batches(snapshot, queries, compute, question, selection):
        results += answers
        sheet.allow(snapshot, [1 + len(result.matches) for result in results])
        for query, name in zip(batch.pixels, batch.names, strict=True):
            own_tiles.append(
                Tile(thumbnail(display.picture(query), snapshot.recipe), f"{name}\nquery")
            )
    rows, title = [], distance_title(question.metric)
    for own, result in zip(own_tiles, results, strict=True):
        captions = [f"{m.name}\n{title} {number(m.shown)}" for m in result.matches]
        positions = [match.position for match in result.matches]
        rows.append([own, *_stored_tiles(snapshot, positions, captions)])
    sheet.save(snapshot, rows)
    return results


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= value < 1e12 else f"{value:.4g}"


def stored_pictures(snapshot: Snapshot, positions: Sequence[int]) -> Iterator[Image.Image]:
    rows = chain.from_iterable(pixels.batches(snapshot, positions))
    return map(pixel_display(snapshot).picture, rows)


def comparison(snapshot: Snapshot, model: Model, position: int) -> tuple[Display, Array, Array]:
    """A display that suits both a stored image and its reconstruction, and those two."""
    image, rebuilt = model.compared(pixels.take(snapshot, [position]))
    return model_display(snapshot)._replace(span=None).fitted(image, rebuilt), image, rebuilt


def _stored_tiles(
    snapshot: Snapshot, positions: Sequence[int], captions: Sequence[str]
) -> list[Tile]:
    small = (thumbnail(p, snapshot.recipe) for p in stored_pictures(snapshot, positions))
    return list(map(Tile, small, captions))
