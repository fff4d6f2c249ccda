"""Committing what tasks wrote. Names are matched here again, as others may have added them."""

from collections.abc import Sequence

import numpy as np

from streampca.ingest.known import stored_rows
from streampca.ingest.tally import Ingested
from streampca.ingest.task import Written
from streampca.runtime.compute import Compute
from streampca.store import ArrayRef, Catalogue, Segment, Snapshot, Store, Transaction, rewrite
from streampca.store.catalogue import ENTRY, STAMP
from streampca.store.edits import Editor, find_by_name


def publish(store: Store, batches: Sequence[Written], compute: Compute, *, last: bool) -> Ingested:
    """One commit of `batches`. The last of an ingest also joins the store's small segments."""
    new = [(c, _segment(store, c, images)) for batch in batches for c, images in batch.segments]

    def change(transaction: Transaction) -> Ingested:
        editor, tally = Editor(store, transaction), Ingested()
        for batch in batches:
            tally.add(batch.tally)
            positions, same = find_by_name(editor.snapshot, batch.same)
            editor.revise(positions[same], batch.same.select(same))
        for catalogue, segment in new:
            _add(editor, catalogue, segment, tally)
        for batch in batches:
            _drop_stale(editor, batch, tally)
        editor.finish()
        if last and (tally.added or tally.replaced):
            _join_tail(editor.snapshot, transaction, compute)
        transaction.summary |= tally.to_summary()
        return tally

    _, commit, tally = store.commit("ingest", change)
    store.discard((ref for _, segment in new for ref in segment), commit)
    return tally


def _segment(store: Store, catalogue: Catalogue, images: ArrayRef | None) -> Segment:
    stamp = int(catalogue.rows[0, STAMP]) if images is None else None
    return catalogue.write(store.storage, images, link_stamp=stamp)


def _add(editor: Editor, catalogue: Catalogue, segment: Segment, tally: Ingested) -> None:
    positions, same = find_by_name(editor.snapshot, catalogue)
    editor.revise(positions[same], catalogue.select(same))
    replaced = positions[(positions >= 0) & ~same]
    if not same.all():
        start = editor.append(segment).start
        # A container may hold one name twice. Its last image of that name stands.
        twins = catalogue.rows_named(catalogue, np.ones(len(catalogue), bool))
        repeated = twins != np.arange(len(catalogue))
        editor.remove(np.concatenate([replaced, start + np.flatnonzero(same | repeated)]))
        tally.added += int(((positions < 0) & ~repeated).sum())
    tally.unchanged += int(same.sum())
    tally.replaced += len(np.unique(replaced))


def _drop_stale(editor: Editor, batch: Written, tally: Ingested) -> None:
    """Remove images that a file gave before it changed, and gives no longer."""
    stamps = {part.name: part.stamp for part in batch.complete}
    stored, positions = stored_rows(editor.snapshot, batch.complete)
    current = np.array([stamps[file] for file in stored.files], np.int64)
    stale = positions[stored.rows[:, STAMP] != current[stored.rows[:, ENTRY]]]
    editor.remove(stale)
    tally.removed += len(stale)


def _join_tail(snapshot: Snapshot, transaction: Transaction, compute: Compute) -> None:
    if tail := rewrite.small_tail(snapshot.commit):
        joined = compute.call(rewrite.copier(snapshot, tail))
        transaction.own(*joined)
        transaction.set(segments=(*snapshot.segments[: -len(tail)], joined))
