"""One ingest task: decode some parts, and write the pixels that the store lacks."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.grids import Grid
from streampca.ingest.batches import LEAST_SEGMENT_BYTES
from streampca.ingest.plan import OverShareError, Share
from streampca.ingest.tally import Ingested, Unreadable
from streampca.recipe import Recipe
from streampca.sources import Checks, Ignored, Part, Piece, Rows, estimated_rows, read
from streampca.sources.labels.spelling import normal_label
from streampca.sources.parts import INPUT_BYTES
from streampca.sources.preprocess.color import n_white
from streampca.sources.units import StoredLevels
from streampca.store import ArrayRef, Catalogue, Commit, Store
from streampca.store.catalogue import COUNT, DIGEST, ENTRY, INDEX, LABEL, N_COLUMNS, STAMP, digests
from streampca.store.chunks import ArrayWriter, image_writer
from streampca.store.embeddings import Embedded, EmbeddingWriter

_FLUSH_BYTES = 2 << 20

EmbedInputs = Callable[[Sequence[Array]], Embedded]


class Batch(NamedTuple):
    parts: Sequence[Part]
    stored: Catalogue  # What the store holds of them.
    segment_rows: int


class NewRows(NamedTuple):
    """The arrays of a new segment, under the names of its fields."""

    images: ArrayRef | None
    embeddings: ArrayRef | None = None
    embedding_digests: ArrayRef | None = None


class Written(NamedTuple):
    """A task's work, which no commit refers to yet."""

    segments: list[tuple[Catalogue, NewRows]]
    same: Catalogue  # Images that the store holds already, with their sources' new state.
    complete: list[Part]  # Parts that were stored before, and now read without a fault.
    tally: Ingested
    piece_part: Part | None = None  # What was read, if that was a piece of a file.
    file_count: int | None = None  # With a last piece: the file's images, unless any was skipped.
    grids: Sequence[tuple[str, Grid | None]] = ()  # With the name of the file of each.
    goes_on: bool = False  # Whether the next task reads more of the last file.
    units: str = ""  # Of the images, if any names them.
    was_read: bool = True  # Images that only get new labels were not.

    @property
    def catalogues(self) -> list[Catalogue]:
        return [self.same, *(catalogue for catalogue, _ in self.segments)]

    @property
    def n_images(self) -> int:
        return sum(map(len, self.catalogues))

    @property
    def ends_file(self) -> bool:
        """Whether a file's last piece was read."""
        piece = self.piece_part and self.piece_part.piece
        return isinstance(piece, Piece) and piece.stop is None

    def set_count(self, n_images: int) -> None:
        """Note on each row of a piece how many images its whole file gave."""
        for catalogue in self.catalogues:
            catalogue.rows[:, COUNT] = n_images


class Postponed(NamedTuple):
    """A batch that has to be read again by fewer workers, as one of its pictures is too large."""

    batch: Batch
    picture_bytes: int


@dataclass(frozen=True)
class Ingester:
    store: Store
    recipe: Recipe
    compressed: bool
    link: bool
    embed: EmbedInputs | None
    levels: StoredLevels | None
    share: Share | None

    def __call__(self, batch: Batch) -> Written | Postponed:
        output = _Output(self, batch)
        try:
            return self._read(batch, output)
        except OverShareError as error:
            self.store.discard(output.abandon(), Commit())
            return Postponed(batch, *error.args)

    def _read(self, batch: Batch, output: "_Output") -> Written:
        tally, faulty, units = Ingested(), set(), ""
        grids: dict[str, Grid | None] = {}
        checks = Checks(self.share, self.levels)
        for item in read(batch.parts, self.recipe, self.store.options, checks):
            if isinstance(item, Rows):
                output.add(item)
                units = units or item.part.units
                is_stack = item.grid or item.index >= 0 or item.part.every > 1
                if is_stack and item.part.is_first and item.part.name not in grids:
                    grids[item.part.name] = _grid_to_keep(item)
                tally.count_changes(item)
                if item.pixels.dtype.kind == "f":  # The least of values with a NaN is NaN.
                    least = item.pixels.reshape(len(item.pixels), -1).min(axis=1)
                    tally.with_gaps += int(np.isnan(least).sum())
            elif isinstance(item, Ignored):
                tally.ignored += item.count
            else:
                tally.skipped.append(Unreadable(item.name, item.reason))
                faulty.add(item.part.name)
        segments, same = output.close(faulty)
        tally.unchanged, tally.blank = len(same), output.n_blank
        found = list(grids.items())
        if (part := batch.parts[0]).piece:
            ends = Piece(part.piece.start, part.piece.stop)  # The names need not travel back.
            piece, goes_on = part._replace(piece=ends), ends.stop is not None
            return Written(
                segments, same, [], tally, piece, grids=found, goes_on=goes_on, units=units
            )
        again = set(batch.stored.files) - faulty
        complete = [part._replace(array=None) for part in batch.parts if part.name in again]
        goes_on = batch.parts[-1].stop < (batch.parts[-1].n_rows or 0)
        return Written(segments, same, complete, tally, grids=found, goes_on=goes_on, units=units)


def _grid_to_keep(rows: Rows) -> Grid | None:
    grid = rows.named_grid()
    return (grid or Grid(()))._replace(every=rows.part.every) if rows.part.every > 1 else grid


class _Output:
    """Gathers small runs of rows, so that the cost of each file is a few list appends."""

    def __init__(self, ingester: Ingester, batch: Batch) -> None:
        self._ingester, self._batch = ingester, batch
        self._held: list[Rows] = []
        self._held_bytes = self.n_blank = 0
        self._counts: Counter[str] = Counter()
        self._new: list[Catalogue] = []
        self._same: list[Catalogue] = []
        self._is_replaced = np.zeros(len(batch.stored), bool)
        self._writer: ArrayWriter | None = None
        self._embeddings: EmbeddingWriter | None = None
        self._input_digests: list[Array] = []
        self._segments: list[tuple[Catalogue, NewRows]] = []
        self._n_coming = sum(estimated_rows(part, ingester.recipe) for part in batch.parts)
        self._n_expected = self._n_coming if self._n_coming > 64 else None

    def add(self, rows: Rows) -> None:
        self._held.append(rows)
        self._held_bytes += rows.held_bytes
        if self._held_bytes >= (INPUT_BYTES if rows.inputs else _FLUSH_BYTES):
            self._flush()

    def _flush(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        pixels = held[0].pixels if len(held) == 1 else np.concatenate([r.pixels for r in held])
        catalogue = catalogue_of(held, pixels)
        self.n_blank += n_white(pixels)
        for rows in held:
            self._counts[rows.part.name] += len(rows.pixels)
        if len(stored := self._batch.stored):
            found = stored.rows_named(catalogue, np.ones(len(stored), bool))
            same = (found >= 0) & (stored.rows[found, DIGEST] == catalogue.rows[:, DIGEST])
            # Equal small pixels may hide a change that a network sees. The commit compares those.
            same &= self._ingester.embed is None
            # A container may hold a name twice. Once one of them is written, the later one is too.
            self._is_replaced[found[(found >= 0) & ~same]] = True
            same &= ~self._is_replaced[found]
            catalogue = _with_stored_labels(catalogue, stored, found)
            self._same.append(catalogue.select(same))
            catalogue, pixels = catalogue.select(~same), pixels[~same]
        if not len(pixels):
            return
        self._new.append(catalogue)
        ingester = self._ingester
        if ingester.embed:
            embedded = ingester.embed([one for rows in held for one in rows.inputs])
            storage = ingester.store.storage
            self._embeddings = self._embeddings or EmbeddingWriter(
                storage, ingester.recipe, self._n_expected
            )
            self._embeddings.append(embedded.vectors)
            self._input_digests.append(embedded.input_digests)
        if not ingester.link:
            self._writer = self._writer or self._new_writer()
            self._writer.append(pixels)
            # A container gives more than expected. Later passes need segments to share out.
            least_rows = LEAST_SEGMENT_BYTES // ingester.recipe.row_bytes
            if self._writer.n_rows >= 2 * max(self._batch.segment_rows, least_rows):
                self._end_segment()

    def _new_writer(self) -> ArrayWriter:
        """Bulk bypasses the file cache, whose fresh pages can cost more than the rest of an ingest.

        A small store, or a small addition to a large one, stays cached for the fit that follows.
        """
        ingester, recipe = self._ingester, self._ingester.recipe
        # Segments outgrow their least size once the store will pass 2 GiB.
        is_large = self._batch.segment_rows * recipe.row_bytes > LEAST_SEGMENT_BYTES
        is_bulk = is_large and self._n_coming * recipe.row_bytes >= LEAST_SEGMENT_BYTES // 2
        storage = ingester.store.storage
        return image_writer(
            storage, recipe, self._n_expected, ingester.compressed, cached=not is_bulk
        )

    def _end_segment(self) -> None:
        images = self._writer.close() if self._writer else None
        more = (
            self._embeddings.close(np.concatenate(self._input_digests)) if self._embeddings else {}
        )
        self._segments.append((Catalogue.join(self._new), NewRows(images, **more)))
        self._new, self._writer, self._embeddings, self._input_digests = [], None, None, []

    def abandon(self) -> list[ArrayRef | None]:
        """The arrays that were begun, which are to be deleted."""
        self._held = []
        return [ref for _, arrays in self.close(set())[0] for ref in arrays]

    def close(self, faulty: set[str]) -> tuple[list[tuple[Catalogue, NewRows]], Catalogue]:
        if self._held:
            self._flush()
        if self._new:
            self._end_segment()
        same = Catalogue.join(self._same)
        for part in self._batch.parts:
            if part.n_rows is not None:  # Other tasks read the rest of the array.
                self._counts[part.name] = part.n_rows
            elif part.name in faulty or part.piece:
                # It is not taken for done: a rerun reports the fault again, and a file in pieces
                # is counted when its last one is committed.
                self._counts[part.name] = -1
        for catalogue in (same, *(catalogue for catalogue, _ in self._segments)):
            counts = np.array([self._counts[file] for file in catalogue.files], np.int64)
            catalogue.rows[:, COUNT] = counts[catalogue.rows[:, ENTRY]]
        return self._segments, same


def catalogue_of(held: Sequence[Rows], pixels: Array) -> Catalogue:
    labels: dict[str, int] = {}
    runs = np.zeros((len(held), N_COLUMNS), np.int64)
    runs[:, ENTRY] = np.arange(len(held))
    runs[:, INDEX] = [rows.index for rows in held]
    runs[:, STAMP] = [rows.part.stamp for rows in held]
    spelt = (normal_label(rows.label) for rows in held)
    runs[:, LABEL] = [labels.setdefault(label, len(labels)) if label else -1 for label in spelt]
    lengths = np.array([len(rows.pixels) for rows in held])
    table = np.repeat(runs, lengths, axis=0)
    table[:, INDEX] += np.arange(len(table)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    table[:, DIGEST] = digests(pixels)
    files, members = [rows.part.name for rows in held], [rows.member for rows in held]
    return Catalogue.join([Catalogue(table, files, members, list(labels))])


def _with_stored_labels(catalogue: Catalogue, stored: Catalogue, found: Array) -> Catalogue:
    """Labels that a user gave outlast a change of the file. A member's own `.cls` does not."""
    is_file = np.array([member is None for member in catalogue.members])[catalogue.rows[:, ENTRY]]
    which = np.flatnonzero((found >= 0) & is_file)
    return catalogue.revised(which, stored.select(found[which]), columns=(LABEL,))
