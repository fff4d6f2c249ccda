"""Committing what tasks wrote. Names are matched here again, as others may have added them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streampca.grids import Grid
from streampca.ingest.known import span_of, stored_rows
from streampca.ingest.moves import Moves
from streampca.ingest.tally import Ingested
from streampca.ingest.task import NewRows, Written
from streampca.runtime.compute import Compute
from streampca.sources import Part
from streampca.store import (
    Catalogue,
    Commit,
    Segment,
    Snapshot,
    Store,
    Transaction,
    grids,
    rewrite,
)
from streampca.store.catalogue import COUNT, ENTRY, INDEX, STAMP
from streampca.store.chunks import write_array
from streampca.store.edits import Editor, find_by_name, segments_between, shifted
from streampca.store.embeddings import with_same_inputs


def publish(
    begun: Snapshot, batches: Sequence[Written], compute: Compute, moves: Moves, *, last: bool
) -> Ingested:
    """One commit of `batches`. The last of an ingest also joins the store's small segments."""
    store = begun.store
    _count_pieces(batches)
    new = [(c, _segment(store, c, arrays)) for batch in batches for c, arrays in batch.segments]

    def change(transaction: Transaction) -> Ingested:
        transaction.expect_recipe(begun.recipe, store.name)
        editor, tally = Editor(store, transaction), Ingested()
        moved = moves.by_content(editor, batches, tally)
        tally.unchanged -= tally.moved  # They will be found under their new names.
        for batch in batches:
            tally.add(batch.tally)
            if _shows_units(batch, transaction.base):
                transaction.adopt_units(batch.units, store.name)
            positions, same = find_by_name(editor.snapshot, batch.same)
            editor.revise(positions[same], batch.same.select(same))
        for catalogue, segment in new:
            _add(editor, moves.labelled(editor, catalogue, moved), segment, tally, compute)
        for batch in batches:
            _drop_stale(editor, batch, tally)
            if batch.piece_part and batch.file_count is not None:
                _finish_pieces(editor, batch.piece_part, batch.file_count, tally)
        editor.finish()
        tally.relabelled = editor.n_relabelled
        grids.record(store, transaction, _grids(batches, transaction.base))
        tally.notes += _unreadable_coordinates(batches)
        if tally.with_gaps:
            transaction.set(has_gaps=True)
        if last and (tally.added or tally.replaced):
            _join_tail(editor.snapshot, transaction, compute)
        transaction.summary |= tally.to_summary()
        return tally

    _, commit, tally = store.commit("ingest", change)
    store.discard((ref for _, segment in new for ref in segment), commit)
    return tally


def _shows_units(batch: Written, base: Commit) -> bool:
    """Release 0.1.0 kept no units, so only a file that it stored can say what they are."""
    is_old = base.recipe is not None and base.recipe.decoder_version < 2 and base.n_images > 0
    return not is_old or len(batch.same) > 0


def _grids(batches: Sequence[Written], base: Commit) -> grids.Grids:
    """Each file's that was read from its start. None takes back one that it may have had."""
    found = dict[str, Grid | None]()
    read = [batch for batch in batches if batch.was_read and base.grids]
    for catalogue in (one for batch in read for one in batch.catalogues):
        firsts = catalogue.rows[catalogue.rows[:, INDEX] <= 0, ENTRY]
        found |= dict.fromkeys(catalogue.files[entry] for entry in firsts.tolist())
    return found | dict(pair for batch in batches for pair in batch.grids)


def _unreadable_coordinates(batches: Sequence[Written]) -> list[str]:
    """A note on them, if there are any."""
    pairs = (pair for batch in batches for pair in batch.grids)
    found = {file: grid.unreadable for file, grid in pairs if grid and grid.unreadable}
    if not found:
        return []
    file, axes = next(iter(found.items()))
    others = f" and {len(found) - 1:,} more" if len(found) > 1 else ""
    return [
        f"Cannot read the coordinates of {file} ({', '.join(axes)}){others}. "
        "The images are stored without them."
    ]


def _count_pieces(batches: Sequence[Written]) -> None:
    """Count the pieces whose files end in this commit. That spares `_finish_pieces` a write."""
    pieces = [(batch.piece_part.name, batch) for batch in batches if batch.piece_part]
    counts = {name: batch.file_count for name, batch in pieces}  # The last piece's stands.
    for name, batch in pieces:
        if (n_images := counts[name]) is not None:
            batch.set_count(n_images)


def _segment(store: Store, catalogue: Catalogue, arrays: NewRows) -> Segment:
    stamp = int(catalogue.rows[0, STAMP]) if arrays.images is None else None
    return catalogue.write(store.storage, link_stamp=stamp, **arrays._asdict())


def _add(
    editor: Editor, catalogue: Catalogue, segment: Segment, tally: Ingested, compute: Compute
) -> None:
    positions, same = find_by_name(editor.snapshot, catalogue)
    same = with_same_inputs(editor.snapshot, positions, same, editor.snapshot, segment)
    editor.revise(positions[same], catalogue.select(same))
    # A container may hold one name twice. Its last image of that name stands.
    twins = catalogue.rows_named(catalogue, np.ones(len(catalogue), bool))
    repeated = twins != np.arange(len(catalogue))
    replacing = np.flatnonzero((positions >= 0) & ~same & ~repeated)
    if not (same | repeated).all():
        rows, spare = np.arange(len(catalogue)), np.flatnonzero(same | repeated)
        if same.any() and segment.images:  # Moved files should not take their room twice.
            commit = replace(editor.transaction.state, segments=(segment,), removed=None)
            segment = compute.call(rewrite.copier(Snapshot(editor.store, commit), [segment], spare))
            editor.transaction.own(*segment)
            rows, spare = shifted(rows, spare), spare[:0]
        start = editor.append(segment).start
        editor.replace(positions[replacing], start + rows[replacing])
        editor.remove(start + spare)
        tally.added += int(((positions < 0) & ~repeated).sum())
    tally.unchanged += int((same & ~repeated).sum())
    tally.replaced += len(replacing)


def _drop_stale(editor: Editor, batch: Written, tally: Ingested) -> None:
    """Remove images that a file gave before it changed, and gives no longer."""
    stamps = {part.name: part.stamp for part in batch.complete}
    stored, positions = stored_rows(editor.snapshot, batch.complete)
    current = np.array([stamps[file] for file in stored.files], np.int64)
    stale = positions[stored.rows[:, STAMP] != current[stored.rows[:, ENTRY]]]
    editor.remove(stale)
    tally.removed += len(stale)


def _finish_pieces(editor: Editor, part: Part, n_images: int, tally: Ingested) -> None:
    """Give the rows of a file that was read in pieces its count, and remove its stale ones."""
    snapshot, transaction = editor.snapshot, editor.transaction
    segments = {segment.start: segment for segment in snapshot.segments}
    for segment in segments_between(snapshot, *span_of([part])):
        catalogue = snapshot.catalogue(segment)
        rows = catalogue.rows.copy()
        is_own = np.array([file == part.name for file in catalogue.files])[rows[:, ENTRY]]
        is_own &= snapshot.live(segment.start, segment.stop)
        is_current = is_own & (rows[:, STAMP] == part.stamp)
        stale = segment.start + np.flatnonzero(is_own & ~is_current)
        editor.remove(stale)
        tally.removed += len(stale)
        if (rows[is_current, COUNT] != n_images).any():
            rows[is_current, COUNT] = n_images
            written = write_array(editor.store.storage, "catalogue", rows)
            transaction.own(written)
            segments[segment.start] = segment._replace(rows=written)
    transaction.set(segments=tuple(segments.values()))


def _join_tail(snapshot: Snapshot, transaction: Transaction, compute: Compute) -> None:
    if tail := rewrite.small_tail(snapshot.commit):
        joined = compute.call(rewrite.copier(snapshot, tail))
        transaction.own(*joined)
        transaction.set(segments=(*snapshot.segments[: -len(tail)], joined))
