"""Making a damaged store whole again, giving up only the images that cannot be read."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import ConflictError, NoVarianceError
from streampca.indexing import pending
from streampca.indexing.codes import encode
from streampca.indexing.fit import refit
from streampca.indexing.outcome import FitJob
from streampca.maintenance.verification import HISTORY, Problem, faulty
from streampca.pca.options import FitOptions
from streampca.runtime.compute import Compute
from streampca.store import ArrayRef, Commit, Segment, Snapshot, Store, Transaction, places
from streampca.store.catalogue import DIGEST, digests
from streampca.store.chunks import decode, fault_of, image_writer, write_array
from streampca.store.commit import arrays_among
from streampca.store.edits import find_by_name, renumbered, shifted, shifted_weights
from streampca.store.embeddings import EmbeddingWriter
from streampca.store.layers import OF_EMBEDDING, OF_INPUT
from streampca.store.transforms import load_preparation, write_transform


class _Salvage(NamedTuple):
    segment: Segment | None
    dropped: Array  # The positions that it no longer holds.
    lost: list[str]


def repair(store: Store, problems: list[Problem], compute: Compute) -> list[str]:
    """Commit the store without what is damaged, in one step, and name the images lost.

    Earlier versions go too, as they may rest on the damage. So may the model: it is fitted again.
    """
    return store.attempt(functools.partial(_repair, store, problems, compute))


def _repair(store: Store, problems: list[Problem], compute: Compute, commit: Commit) -> list[str]:
    for key, data in faulty(store, commit).items():
        store.storage.replace(key, data)
    hurt = commit.arrays().keys() & {problem.array for problem in problems}
    if not hurt and not any(problem.remedy == HISTORY for problem in problems):
        return []

    def change(transaction: Transaction) -> list[str]:
        if transaction.base.id != commit.id:
            raise ConflictError(f"{store.name} changed while it was being repaired.")
        transaction.give_up_history()
        extras = commit.extras.items()
        whole = {n: e for n, e in extras if not hurt & arrays_among(e.arrays.values()).keys()}
        transaction.set(extras=whole)
        _give_up_layout(transaction, hurt)
        uncoded = tuple(segment._replace(codes=None) for segment in commit.segments)
        if hurt & replace(transaction.state, segments=uncoded, extras={}).arrays().keys():
            lost = _rebuild(store, transaction, hurt, compute)
        else:
            lost = []
            _encode_again(store, transaction, hurt, compute)
        transaction.summary["lost"] = max(commit.n_images - transaction.state.n_images, 0)
        return lost

    return store.commit("repair", change).result


def _give_up_layout(transaction: Transaction, hurt: set[str]) -> None:
    """Damaged places or grids cost no image, only some of the sources' order or their axes."""
    state = transaction.state
    if state.places and state.places.path in hurt:
        transaction.set(places=None)
    # What a lost table overruled may be out of date, so the earlier ones go with it.
    n_lost = max((n + 1 for n, ref in enumerate(state.grids) if ref.path in hurt), default=0)
    transaction.set(grids=state.grids[n_lost:])


def _encode_again(store: Store, transaction: Transaction, hurt: set[str], compute: Compute) -> None:
    state = transaction.state
    segments = [s for s in state.segments if s.codes and s.codes.path in hurt]
    if segments and state.index:
        codes = encode(Snapshot(store, state), segments, state.index, None, compute).codes
        new = (s._replace(codes=codes.get((s.start, s.stop), s.codes)) for s in state.segments)
        transaction.set(segments=tuple(new))


def _rebuild(store: Store, transaction: Transaction, hurt: set[str], compute: Compute) -> list[str]:
    """Keep the images that can be read, and fit a model to them if there was one."""
    base = transaction.base
    unlisted = base.removed is not None and base.removed.path in hurt
    snapshot = Snapshot(store, base, np.empty(0, np.int64) if unlisted else None)
    salvaged = [_salvaged(snapshot, segment, hurt, compute) for segment in base.segments]
    dropped = np.concatenate([np.empty(0, np.int64), *(one.dropped for one in salvaged)])
    segments = (one.segment._replace(codes=None) for one in salvaged if one.segment)
    kept_places = places.load(Snapshot(store, transaction.state))
    places.save(store, transaction, places.after_dropping(kept_places, dropped))
    transaction.set(segments=renumbered(segments), removed=None, lineage=base.version + 1)
    transaction.set(model=None, index=None, extras={})
    _forget_learnt(store, transaction, hurt)
    removed = shifted(np.setdiff1d(snapshot.removed, dropped), dropped)
    if unlisted:
        removed = _superseded(Snapshot(store, transaction.state))
    if len(removed):
        transaction.set(removed=write_array(store.storage, "catalogue", removed))
    if base.model and transaction.state.n_images:
        forgotten = base.model.weights and base.model.weights.path not in hurt
        steps = pending.weights(snapshot) if forgotten else None
        weights = None if steps is None else shifted_weights(steps, dropped)
        rebuilt, options = Snapshot(store, transaction.state), FitOptions(**base.target)
        with contextlib.suppress(NoVarianceError):
            refit(FitJob(rebuilt, options, weights, compute), None).apply(transaction)
    return [name for one in salvaged for name in one.lost]


def _forget_learnt(store: Store, transaction: Transaction, hurt: set[str]) -> None:
    """Keep of the transform only what was asked for, and of that what is not damaged."""
    if stored := transaction.state.transform:
        mask, weights = (
            r if r and r.path not in hurt else None for r in (stored.mask, stored.weights)
        )
        sound = replace(transaction.state, transform=stored._replace(mask=mask, weights=weights))
        preparation = load_preparation(Snapshot(store, sound))
        asked = write_transform(store, preparation, preparation.factors(None, None))
        transaction.own(*asked)  # The fit that follows replaces it.
        transaction.set(transform=asked)


def _superseded(snapshot: Snapshot) -> Array:
    """The images whose name a later one has. Other removals cannot be told without their list."""
    last = [find_by_name(snapshot, snapshot.catalogue(segment))[0] for segment in snapshot.segments]
    positions = np.concatenate([np.empty(0, np.int64), *last])
    return np.flatnonzero(positions != np.arange(len(positions)))


def _salvaged(snapshot: Snapshot, segment: Segment, hurt: set[str], compute: Compute) -> _Salvage:
    if {segment.rows.path, segment.strings.path} & hurt:
        return _Salvage(None, np.arange(segment.start, segment.stop), [])
    if hurt & arrays_among(segment._replace(codes=None)).keys():
        return compute.call(functools.partial(_salvage, snapshot.cut(segment.start, segment.stop)))
    return _Salvage(segment, np.empty(0, np.int64), [])


def _salvage(snapshot: Snapshot) -> _Salvage:
    """A copy of the snapshot's one segment, with the images that still match their digests."""
    (segment,), store = snapshot.segments, snapshot.store
    catalogue, live = snapshot.catalogue(segment), snapshot.live(segment.start, segment.stop)
    keep = live.copy()
    if segment.images:
        keep &= _is_whole(store, segment.images, catalogue.rows[:, DIGEST])
    if segment.embeddings and segment.embedding_digests:
        # A damaged digest of an input does no harm: it matches none, so the network is run.
        table = np.concatenate([rows for _, rows, _ in _remains(store, segment.embedding_digests)])
        keep &= _is_whole(store, segment.embeddings, table[:, OF_EMBEDDING], trusts_chunks=True)
    lost = [catalogue.name(row) for row in np.flatnonzero(live & ~keep).tolist()]
    dropped = segment.start + np.flatnonzero(~keep)
    if not keep.any():
        return _Salvage(None, dropped, lost)

    def kept_rows(ref: ArrayRef) -> Iterator[Array]:
        return (rows[keep[which]] for which, rows, _ in _remains(store, ref))

    kept, images, more = catalogue.select(keep), None, {}
    if ref := segment.images:
        writer = image_writer(store.storage, snapshot.recipe, len(kept), ref.compressed)
        images = writer.write_all(kept_rows(ref))
    if ref := segment.embeddings:
        more = EmbeddingWriter(store.storage, snapshot.recipe, len(kept)).write_all(
            kept_rows(ref), table[keep, OF_INPUT]
        )
    copy = kept.write(store.storage, images, link_stamp=segment.link_stamp, **more)
    return _Salvage(copy, dropped, lost)


def _is_whole(
    store: Store, ref: ArrayRef, expected: Array, *, trusts_chunks: bool = False
) -> Array:
    """Which rows match their digests. Where those may be damaged, a sound chunk is enough."""
    return np.concatenate(
        [
            (digests(rows) == expected[which]) | (trusts_chunks and is_sound)
            for which, rows, is_sound in _remains(store, ref)
        ]
    )


def _remains(store: Store, ref: ArrayRef) -> Iterator[tuple[slice, Array, bool]]:
    """Each chunk's rows, and if it is sound. A damaged one gives what bytes it has, then zeros."""
    for chunk, first in enumerate(range(0, ref.shape[0], ref.chunk_rows)):
        n_rows, data = min(ref.chunk_rows, ref.shape[0] - first), store.storage.read(ref.key(chunk))
        if fault := fault_of(ref, data):
            raw = (data or b"").ljust(n_rows * ref.row_bytes, b"\0")[: n_rows * ref.row_bytes]
            rows = np.frombuffer(raw, ref.dtype).reshape(n_rows, -1)
        else:
            rows = decode(store.storage, ref, chunk, data)
        yield slice(first, first + n_rows), rows, not fault
