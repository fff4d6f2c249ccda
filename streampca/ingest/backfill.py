"""Adding a network to a store that has images: their sources are read again, and embedded.

Until the one commit at the end, the store goes on answering by its pixels. Each task's results are
saved beside it meanwhile, so that a rerun goes on where this one stopped.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.embedding import Embedding
from streampca.errors import ConflictError, InputError
from streampca.ingest.batches import Batcher
from streampca.ingest.known import stored_rows
from streampca.ingest.moves import is_file
from streampca.ingest.pieces import StoredPieces
from streampca.ingest.plan import OverShareError, Planner, Share
from streampca.ingest.run import LOOK_AHEAD
from streampca.ingest.tally import Ingested
from streampca.ingest.task import Batch, EmbedInputs, Postponed, catalogue_of
from streampca.ingest.workers import Meter, embedding_for_tasks, in_tasks
from streampca.io.scratch import scratch_file
from streampca.io.urls import Options
from streampca.networks import NetworkChoice
from streampca.pca.linalg import slabs
from streampca.recipe import Recipe
from streampca.runtime.compute import Compute
from streampca.runtime.read_ahead import in_groups
from streampca.sources import Checks, Listing, Part, Rows, Skipped, read
from streampca.sources.discovery.listing import Piped
from streampca.sources.discovery.presence import absent
from streampca.sources.parts import INPUT_BYTES
from streampca.sources.preprocess.inputs import inputs_of
from streampca.store import Catalogue, Commit, Segment, Snapshot, Store, Transaction, pixels
from streampca.store.catalogue import DIGEST
from streampca.store.chunks import CHUNK_BYTES
from streampca.store.edits import find_by_name
from streampca.store.embeddings import Embedded, EmbeddingWriter
from streampca.store.scratch import Journal

_STORED_AT_ONCE = 256  # Images that one task embeds from their stored pixels.


def check_can_embed(snapshot: Snapshot) -> None:
    """Refuse a store whose images no network can take."""
    if snapshot.recipe.size is None:
        raise InputError("--embed needs pictures, and these are flat rows. Drop it.")
    if snapshot.commit.has_gaps:
        raise InputError(
            f"Images in {snapshot.store.name} have missing pixels, which a network cannot take. "
            "Drop --embed."
        )


def add_network(
    store: Store,
    embedding: Embedding,
    network: NetworkChoice,
    compute: Compute,
    given: Iterable[Part] = (),
) -> Ingested:
    """Names, labels and pixels stay. `given` are sources at hand, which may be arrays in memory."""

    def work(commit: Commit) -> Ingested:
        if own := commit.recipe and commit.recipe.embedding:  # Another writer was first.
            network.check(own, store.name, compute.local)
            return Ingested()
        snapshot = Snapshot(store, commit)
        check_can_embed(snapshot)
        snapshot = snapshot.changed(recipe=replace(snapshot.recipe, embedding=embedding))
        return _Backfill(snapshot, embedding, network, compute).run(given)

    return store.attempt(work)


class _Results:
    """The embeddings so far, by position. They wait in a temporary file, as they may be many."""

    def __init__(self, snapshot: Snapshot, embedding: Embedding) -> None:
        n_rows, self._embedding = snapshot.commit.n_rows, embedding
        self.is_due = snapshot.live(0, n_rows)
        self.input_digests = np.zeros(n_rows, np.int64)
        self._file, self._row_bytes = scratch_file(self), 4 * embedding.n_values
        self._file.truncate(n_rows * self._row_bytes)  # Removed images get zeros.
        job = embedding.digest, embedding.n_values, snapshot.commit.lineage
        self.journal = Journal(snapshot.store, repr(job))
        for probe, positions, *found in self.journal.saved():
            is_ours = embedding.is_same(replace(embedding, probe=tuple(probe)))
            if is_ours and positions.max() < n_rows:
                self._put(positions, Embedded(*found))

    def add(self, positions: Array, found: Embedded) -> None:
        if len(positions):
            self.journal.save([np.array(self._embedding.probe), positions, *found])
            self._put(positions, found)

    def _put(self, positions: Array, found: Embedded) -> None:
        for position, vector in zip(positions.tolist(), found.vectors, strict=True):
            self._file.seek(position * self._row_bytes)
            self._file.write(vector.data)
        self.input_digests[positions], self.is_due[positions] = found.input_digests, False

    def vectors(self, segment: Segment) -> Iterator[Array]:
        self._file.seek(segment.start * self._row_bytes)
        for run in slabs.runs(segment.n_rows, max(1, CHUNK_BYTES // self._row_bytes)):
            n_rows = len(range(segment.n_rows)[run])
            data = self._file.read(n_rows * self._row_bytes)
            yield np.frombuffer(data, np.float32).reshape(n_rows, -1)


class _Reread(NamedTuple):
    """One task's work."""

    catalogue: Catalogue  # The images that were found as they are stored.
    found: Embedded
    first_fault: str | None  # Why some file could not be read.


@dataclass(frozen=True)
class _Rereader:
    recipe: Recipe
    options: Options
    embed: EmbedInputs
    share: Share | None

    def __call__(self, batch: Batch) -> _Reread | Postponed:
        try:
            return self._read(batch)
        except OverShareError as error:
            return Postponed(batch, *error.args)

    def _read(self, batch: Batch) -> _Reread:
        wanted, catalogues, faults = batch.stored, [], list[str]()
        blocks = [Embedded.empty(self.recipe)]

        def images() -> Iterator[Rows]:
            for item in read(batch.parts, self.recipe, self.options, Checks(self.share)):
                if isinstance(item, Rows):
                    yield item
                elif isinstance(item, Skipped) and not faults:
                    faults.append(f"Cannot read {item.name}: {item.reason.rstrip('.')}.")

        for held in in_groups(images(), lambda rows: rows.held_bytes, INPUT_BYTES):
            catalogue = catalogue_of(held, np.concatenate([rows.pixels for rows in held]))
            rows = wanted.rows_named(catalogue, np.ones(len(wanted), bool))
            same = (rows >= 0) & (wanted.rows[rows, DIGEST] == catalogue.rows[:, DIGEST])
            if same.any():
                inputs = [one for rows in held for one in rows.inputs]
                blocks.append(self.embed([inputs[row] for row in np.flatnonzero(same)]))
                catalogues.append(catalogue.select(same))
        return _Reread(Catalogue.join(catalogues), Embedded.join(blocks), next(iter(faults), None))


def _from_stored(embed: EmbedInputs, snapshot: Snapshot, positions: Array) -> Embedded:
    recipe, blocks = snapshot.recipe, []
    assert recipe.embedding is not None
    for rows in pixels.batches(snapshot, positions):
        blocks.append(embed(inputs_of(rows.reshape(-1, *recipe.shape), recipe.embedding)))
    return Embedded.join(blocks)


class _Backfill:
    def __init__(
        self, snapshot: Snapshot, embedding: Embedding, network: NetworkChoice, compute: Compute
    ) -> None:
        """The `snapshot` has the new recipe, and no embeddings yet."""
        self._snapshot, self._network, self._compute = snapshot, network, compute
        self._results, self._first_fault = _Results(snapshot, embedding), ""

    def run(self, given: Iterable[Part]) -> Ingested:
        snapshot, is_due = self._snapshot, self._results.is_due
        self._check_presence()
        with self._compute.progress("Embedding", int(is_due.sum())) as advance:
            self._meter = Meter(advance)
            embed = embedding_for_tasks(snapshot, self._network, self._compute, self._meter)
            assert embed is not None
            self._reread(embed, self._parts(given))
            self._refuse_unread()
            n_stood_in = self._embed_stored(embed)
        tally = Ingested(embedded=snapshot.n_images)
        if n_stood_in:
            tally.notes.append(
                f"{n_stood_in:,} images were uploaded or given in memory, and have no file to read "
                "again. They were embedded from their stored pixels. To embed arrays at full size, "
                "roll back, and give them as sources together with --embed."
            )
        if snapshot.commit.transform:
            tally.notes.append("The transform, mask and weights were for pixels, and are dropped.")
        self._commit(tally)
        return tally

    def _due(self) -> Iterator[Catalogue]:
        """The images that still have no embedding, segment by segment."""
        for segment in self._snapshot.segments:
            if (is_due := self._results.is_due[segment.start : segment.stop]).any():
                yield self._snapshot.catalogue(segment).select(is_due)

    def _check_presence(self) -> None:
        """Before hours of work. Small pixels would be a poor stand-in for a disk that is away."""
        store = self._snapshot.store
        for due in self._due():
            if gone := absent(set(due.files), store.options):
                raise InputError(
                    f"--embed reads the sources of {store.name} again, but some are gone, such as "
                    f"{min(gone)}. Put them back, or say where they are with `streampca move`, or "
                    "drop them with `index --prune` or `streampca remove`."
                )

    def _parts(self, given: Iterable[Part]) -> Iterator[Part]:
        """Each source once. The objects and URLs at hand come first, as no name leads to them."""
        snapshot, seen = self._snapshot, set[str]()
        for part in given:
            if part.array is not None or part.url:
                seen.add(part.name)
                yield part
        for due in self._due():
            if files := [f for f in dict.fromkeys(due.files) if is_file(f) and f not in seen]:
                names, options = list(map(Piped, files)), snapshot.store.options
                yield from Listing(names, options=options, recipe=snapshot.recipe)
                seen.update(files)

    def _reread(self, embed: EmbedInputs, parts: Iterator[Part]) -> None:
        snapshot, compute = self._snapshot, self._compute
        if not (first := list(islice(parts, LOOK_AHEAD))):
            return
        batcher = Batcher(snapshot.recipe, 0, compute.workers, first, snapshot.store.options)
        planner = Planner(snapshot, compute, first, batcher.total_s)
        batches = self._batches(batcher.batches(chain(first, parts), alone=False))
        task_for = partial(_Rereader, snapshot.recipe, snapshot.store.options, embed)
        with closing(in_tasks(task_for, batches, planner, planner.usual())) as results:
            for catalogue, found, fault in results:
                self._results.add(find_by_name(snapshot, catalogue)[0], found)
                self._meter.finished(len(catalogue))
                self._first_fault = self._first_fault or fault or ""

    def _batches(self, batches: Iterable[Sequence[Part]]) -> Iterator[Batch]:
        """Those that have images due, each with them as its `stored`."""
        for parts in batches:
            piece = parts[0].piece
            if not (piece and piece.start):
                stored, positions = stored_rows(self._snapshot, parts)
                due = stored.select(self._results.is_due[positions])
                pieces = StoredPieces(due) if piece else None
            # Which members a piece of a compressed tar has shows only as it is read.
            is_known = piece and piece.names is not None
            if len(wanted := pieces.take(piece) if piece and pieces and is_known else due):
                yield Batch(parts, wanted, 0)

    def _refuse_unread(self) -> None:
        for due in self._due():
            if file := next(filter(is_file, due.files), None):
                raise InputError(
                    f"{file} no longer gives the images that are stored from it. "
                    f"{self._first_fault}{' ' * bool(self._first_fault)}Index it again, or drop it "
                    "with `streampca remove`. The embeddings so far are saved for the next run."
                )

    def _embed_stored(self, embed: EmbedInputs) -> int:
        """Embed the images that are still due from their stored pixels, and count them."""
        due = np.flatnonzero(self._results.is_due)
        runs = [due[run] for run in slabs.runs(len(due), _STORED_AT_ONCE)]
        compute, _ = self._compute.allow("Embedding", lambda tasks: tasks * 8 * INPUT_BYTES)
        results = compute.map(partial(_from_stored, embed, self._snapshot), runs)
        for positions, found in zip(runs, results, strict=True):
            self._results.add(positions, found)
            self._meter.finished(len(positions))
        return len(due)

    def _commit(self, tally: Ingested) -> None:
        snapshot, results, arrays = self._snapshot, self._results, {}
        store = snapshot.store
        for segment in snapshot.segments:
            writer = EmbeddingWriter(store.storage, snapshot.recipe, segment.n_rows)
            inputs = results.input_digests[segment.start : segment.stop]
            arrays[segment.start, segment.stop] = writer.write_all(results.vectors(segment), inputs)
        refs = [ref for fields in arrays.values() for ref in fields.values()]

        def change(transaction: Transaction) -> None:
            base = transaction.base
            spans = [(segment.start, segment.stop) for segment in base.segments]
            if base.lineage != snapshot.commit.lineage or spans != list(arrays):
                store.discard(refs, base)
                raise ConflictError(f"{store.name} kept changing while it was embedded.")
            state = base.with_recipe(snapshot.recipe)
            segments = tuple(s._replace(**arrays[s.start, s.stop]) for s in state.segments)
            transaction.state = replace(state, segments=segments)
            transaction.summary |= tally.to_summary()
            transaction.pin = True

        store.commit("embed", change)
        results.journal.clear()
