"""Cutting the parts to read into tasks, each of which writes about one segment."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from streampca.io.urls import Options
from streampca.recipe import Recipe
from streampca.sources import Part, estimated_pages, estimated_rows, into_pieces

LEAST_SEGMENT_BYTES = 64 << 20
MOST_SEGMENT_BYTES = 4 << 30
_MOST_ROWS = 1 << 19  # Their catalogue is held in memory.
_MOST_FILES = 1 << 16
_FILES_IN_FLIGHT = 1 << 20
_LEAST_TASK_S, _USUAL_TASK_S = 0.1, 5.0
_EMBEDDING_S = 0.06  # For one image, measured with DINOv2-small.
_EMBEDDING_PIECES = 8  # Of a file that has to be read from its start for each piece.


class Limits(NamedTuple):
    seconds: float
    n_rows: int
    n_files: int


def estimated_s(part: Part, recipe: Recipe) -> float:
    """Roughly one core's time to read the part, and to embed its images."""
    embedding_s = estimated_rows(part, recipe) * _EMBEDDING_S if recipe.embedding else 0
    return _reading_s(part, recipe) + embedding_s


def _reading_s(part: Part, recipe: Recipe) -> float:
    if part.n_rows is not None:
        unpacking_s = part.row_bytes / 150e6 if part.holds_lock else 0
        return (part.stop - part.start) * (1e-6 + recipe.row_bytes / 600e6 + unpacking_s)
    is_packed = part.kind in ("tar", "zip")
    n_pictures = estimated_rows(part, recipe) if is_packed else estimated_pages(part)
    return n_pictures * (6e-5 + recipe.row_bytes / 600e6) + part.size_bytes / 40e6


class Batcher:
    """Tasks grow with the store and the job, so that segments and commits stay few."""

    def __init__(
        self,
        recipe: Recipe,
        n_stored: int,
        workers: int,
        first: Sequence[Part],
        options: Options = None,
    ) -> None:
        """`first` are the first parts, or all of them."""
        self._recipe, self._workers, self._options = recipe, workers, options
        self.total_s = sum(estimated_s(part, recipe) for part in first)
        self.n_expected = sum(estimated_rows(part, recipe) for part in first)
        self._n_stored, self._n_batched, self._batched_s = n_stored, 0, 0.0

    def limits(self) -> Limits:
        row_bytes = self._recipe.row_bytes
        n_rows = self._n_stored + max(self._n_batched, self.n_expected)
        # A segment is 1/32 of the store as it will be, within the bounds.
        size_bytes = min(max(n_rows * row_bytes // 32, LEAST_SEGMENT_BYTES), MOST_SEGMENT_BYTES)
        job_s = max(self.total_s, self._batched_s)
        # Up to 8 tasks for each worker, of half a second or more, even out their loads.
        rounds = min(max(round(job_s / self._workers / 0.5), 1), 8)
        # The extra 0.1% keeps rounding from leaving a last task with almost nothing in it.
        seconds = min(1.001 * job_s / (rounds * self._workers), max(_USUAL_TASK_S, job_s / 256))
        return Limits(
            max(seconds, _LEAST_TASK_S),
            min(max(1, size_bytes // row_bytes), _MOST_ROWS),
            min(_MOST_FILES, max(4096, _FILES_IN_FLIGHT // (3 * self._workers))),
        )

    def batches(self, parts: Iterable[Part], *, alone: bool) -> Iterator[list[Part]]:
        """A piece of a file has a batch to itself. With `alone`, every part has."""
        batch: list[Part] = []
        limits, seconds, n_rows = self.limits(), 0.0, 0
        for whole in parts:
            for part in (self._runs if whole.n_rows else self._pieces)(whole, limits):
                if part.piece and batch:
                    yield batch
                    batch = []
                batch.append(part)
                seconds += estimated_s(part, self._recipe)
                n_rows += estimated_rows(part, self._recipe)
                is_full = seconds >= limits.seconds or n_rows >= limits.n_rows
                if alone or is_full or part is not whole or len(batch) >= limits.n_files:
                    yield batch
                    self._n_batched += n_rows
                    self._batched_s += seconds
                    batch, limits, seconds, n_rows = [], self.limits(), 0.0, 0
        if batch:
            yield batch

    def _pieces(self, part: Part, limits: Limits) -> Iterable[Part]:
        """A file in pieces, if it would otherwise keep one worker busy while others wait.

        Cutting reads all of its headers here, so a job of many shards leaves them whole.
        """
        seconds = estimated_s(part, self._recipe)
        if seconds <= limits.seconds:
            return (part,)
        n_pieces = int(seconds / limits.seconds) + 1
        if self._recipe.embedding:  # Headers cost nothing beside it, and each piece is committed.
            return into_pieces(part, n_pieces, max(self._workers, _EMBEDDING_PIECES), self._options)
        fraction = seconds / max(self.total_s, self._batched_s, seconds)
        n_workers = fraction * self._workers  # The file's fair share of them.
        if self._workers == 1 or (fraction <= 1 / 4 and n_workers < 2):
            return (part,)
        return into_pieces(part, n_pieces, round(n_workers), self._options)

    def _runs(self, part: Part, limits: Limits) -> Iterable[Part]:
        """An array in even runs of whole source chunks."""
        n_rows = part.n_rows or 0
        shares = (
            estimated_s(part, self._recipe) / limits.seconds,
            estimated_rows(part, self._recipe) / limits.n_rows,
        )
        n_runs = int(max(shares)) + 1
        if n_runs > self._workers:  # Whole rounds keep every worker busy, here and in a fit.
            n_runs += -n_runs % self._workers
        step = -(-n_rows // (n_runs * part.chunk_rows)) * part.chunk_rows
        if step >= n_rows:
            return (part,)
        return (part.slice(start, start + step) for start in range(0, n_rows, step))
