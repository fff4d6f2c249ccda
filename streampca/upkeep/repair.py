"""Making a damaged store whole again, giving up only the images that cannot be read."""

import contextlib
from collections.abc import Iterator

import numpy as np

from streampca import rewrite
from streampca.arrays import Array
from streampca.compute import Compute
from streampca.errors import DamagedError, NoVarianceError
from streampca.modelling.fit import fit
from streampca.store.catalogue import DIGEST, digests
from streampca.store.chunks import metadata, read_chunks, write_array
from streampca.store.commit import Segment
from streampca.store.edits import renumbered
from streampca.store.log import Store, Transaction
from streampca.store.snapshot import Snapshot
from streampca.summary import Target
from streampca.upkeep.verification import Problem, check_metadata


def repair(store: Store, problems: list[Problem], compute: Compute) -> list[str]:
    """Commit the store without what is damaged, and name the images lost.

    Earlier versions go too, and the model is fitted again, as they may rest on what was lost.
    """
    damaged = {
        "/".join(problem.path.split("/")[:2])
        for problem in problems
        if not problem.path.endswith("zarr.json")
    }
    lost: list[str] = []

    def change(transaction: Transaction) -> None:
        base = transaction.base
        lost.clear()
        for ref in base.arrays().values():
            if any(check_metadata(store, ref)):
                store.storage.replace(f"{ref.path}/zarr.json", metadata(ref))
        hurt = damaged & base.arrays().keys()
        if not hurt:
            return
        # If the list of removed images is lost, they come back: that loses nothing.
        unlisted = np.empty(0, np.int64) if base.removed and base.removed.path in hurt else None
        snapshot, segments, removed = Snapshot(store, base, unlisted), [], []
        for segment in base.segments:
            live = snapshot.live(segment.start, segment.stop)
            if {segment.rows.path, segment.strings.path} & hurt:
                continue
            if segment.images and segment.images.path in hurt:
                salvaged = _salvage(snapshot.cut(segment.start, segment.stop), live, lost)
                if salvaged is None:
                    continue
                segment, live = salvaged, np.ones(salvaged.n_rows, bool)
            segments.append(segment._replace(codes=None))
            removed.append(~live)
        positions = np.flatnonzero(np.concatenate([np.zeros(0, bool), *removed]))
        transaction.set(
            segments=renumbered(segments),
            removed=write_array(store.storage, "catalogue", positions) if len(positions) else None,
            model=None,
            index=None,
            extras={},
            lineage=base.version + 1,
            horizon_ms=base.horizon_ms + 1,
            kept=(),
            pinned=(),
        )
        transaction.summary["lost"] = base.n_images - transaction.state.n_images

    had_model = store.head().model is not None
    commit = store.commit("repair", change)
    if had_model and commit.model is None and commit.n_images:
        with contextlib.suppress(NoVarianceError):
            fit(store, Target(**commit.target), compute)
    return lost


def _salvage(snapshot: Snapshot, live: Array, lost: list[str]) -> Segment | None:
    """A copy of the snapshot's one segment, with the images that still match their digests."""
    (segment,), store = snapshot.segments, snapshot.store
    ref, catalogue = segment.images, snapshot.catalogue(segment)
    assert ref is not None

    def chunks() -> Iterator[tuple[slice, Array]]:
        for chunk in range(ref.n_chunks):
            which = slice(chunk * ref.chunk_rows, min((chunk + 1) * ref.chunk_rows, segment.n_rows))
            try:
                rows = read_chunks(store.storage, [(ref, chunk)])[0]
            except DamagedError:
                size_bytes = (which.stop - which.start) * ref.row_bytes
                data = (store.storage.read(ref.key(chunk)) or b"")[:size_bytes].ljust(
                    size_bytes, b"\0"
                )
                rows = np.frombuffer(data, ref.dtype).reshape(-1, *ref.shape[1:])
            yield which, rows

    whole = np.concatenate(
        [digests(rows) == catalogue.rows[which, DIGEST] for which, rows in chunks()]
    )
    lost += [catalogue.name(row) for row in np.flatnonzero(live & ~whole)]
    keep = live & whole
    pieces = (rows[keep[which]] for which, rows in chunks())
    return rewrite.write_segment(snapshot, keep, pieces) if keep.any() else None
