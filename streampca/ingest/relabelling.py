"""Giving stored images new labels, without their sources."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.errors import InputError
from streampca.ingest.labelling import Labeller, miscounted
from streampca.ingest.tally import Ingested
from streampca.sources import Labels
from streampca.store import Store, Transaction
from streampca.store.edits import Editor
from streampca.store.order import source_order


def relabel(store: Store, source: Any) -> Ingested:
    """One commit. Labels without names go to all the images, in the sources' order."""
    if source is None:
        raise InputError(
            "No source was given. Give image files, folders or arrays, or --labels to relabel."
        )
    labels = Labels.load(source, store.options)

    def change(transaction: Transaction) -> Ingested:
        editor = Editor(store, transaction)
        if not editor.snapshot.n_images:
            raise editor.snapshot.empty()
        notes = (_by_row if labels.by_row else _by_name)(editor, labels)
        editor.finish()
        n_images = transaction.base.n_images
        tally = Ingested(unchanged=n_images, relabelled=editor.n_relabelled, notes=notes)
        transaction.summary |= tally.to_summary()
        transaction.pin = True
        return tally

    return store.attempt(lambda _: store.commit("relabel", change)).result


def _by_name(editor: Editor, labels: Labels) -> list[str]:
    snapshot, labeller = editor.snapshot, Labeller(labels, ())
    live = [(s, np.flatnonzero(snapshot.live(s.start, s.stop))) for s in snapshot.segments]
    labels.check(name for s, rows in live for name in snapshot.catalogue(s).select(rows).names())
    for segment, rows in live:
        labelled = labeller.apply(snapshot.catalogue(segment).select(rows))
        editor.revise(segment.start + rows, labelled)
    return labeller.notes()


def _by_row(editor: Editor, labels: Labels) -> list[str]:
    snapshot = editor.snapshot
    if len(labels) != snapshot.n_images:
        raise miscounted(len(labels), snapshot.n_images)
    positions = source_order(snapshot).positions
    given = np.array(labels.rows(0, len(labels)), object)
    for segment, places in snapshot.by_segment(positions):
        own = snapshot.catalogue(segment).select(positions[places] - segment.start)
        editor.revise(
            positions[places],
            replace(own.with_labels(given[places]), labelled=frozenset(own.files)),
        )
    return []
