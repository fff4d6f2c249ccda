"""Joining small segments, and reclaiming removed images, old versions and orphans.

On a full disk it goes in small steps, each of which makes the room for the next.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from streampca.errors import NoVarianceError, checked_seconds
from streampca.indexing import pending
from streampca.indexing.update import UpdateOptions, update
from streampca.io.records import Record
from streampca.io.storage import DiskFullError, created_ms
from streampca.maintenance import orphans, reclaiming
from streampca.maintenance.reclaiming import Rewrite, Round
from streampca.pca.encoding import N_NORMS
from streampca.runtime import budget
from streampca.runtime.compute import Compute
from streampca.store import Commit, Snapshot, Store, Transaction, layout
from streampca.store.commit import arrays_among

_ROUNDS = 3  # Segments that other writers keep changing are left for another day.
_MAX_STEPS = 8  # On a full disk. Alone it takes at most five, but others may go on writing.


@dataclass(frozen=True)
class Compacted(Record):
    segments_before: int
    segments_after: int
    reclaimed_images: int
    orphans_deleted: int
    orphans_spared: int  # Too recent: a running command may still commit them.
    versions_given_up: list[int]


def compact(store: Store, grace_s: float, compute: Compute) -> Compacted:
    """Work that began over `grace_s` ago and is still uncommitted is cleared, and so is redone."""
    grace_s = checked_seconds("--grace", grace_s)
    job = _Compaction(store.marked(), grace_s, compute)
    if not job.fits(job.do_everything):
        with job.store.spending_reserve():
            job.do_on_a_full_disk()
    return job.result()


class _Compaction:
    def __init__(self, store: Store, grace_s: float, compute: Compute) -> None:
        self.store, self._grace_s, self._compute = store, grace_s, compute
        self._rounds: list[Round] = []
        self._n_deleted = self._n_spared = 0

    def result(self) -> Compacted:
        rounds, last = self._rounds, self._rounds[-1].commit
        versions = {version for base, *_ in rounds for version in (*base.kept, base.version)}
        return Compacted(
            len(rounds[0].base.segments),
            len(last.segments),
            sum(base.n_rows - commit.n_rows for base, commit, _ in rounds),
            self._n_deleted,
            self._n_spared,
            sorted(versions - {0, last.version}),
        )

    def fits(self, work: Callable[[], object]) -> bool:
        """Do `work`. If the disk fills up, give back the room that it took."""
        try:
            work()
        except DiskFullError:
            orphans.delete_own(self.store)
            return False
        return True

    def do_everything(self) -> None:
        if self.store.attempt(self._is_model_due):
            with contextlib.suppress(NoVarianceError):
                update(self.store, UpdateOptions(), self._compute)
        for _ in range(_ROUNDS):
            if self._round(reclaiming.joined).is_complete:
                break
        self._clear_orphans()

    def _is_model_due(self, commit: Commit) -> bool:
        """It must read removed images once more to forget them, or it was given up for room."""
        if commit.model is None:
            return bool(commit.index and commit.n_images)
        return bool(len(pending.owed(Snapshot(self.store, commit))))

    def _round(self, plan: Callable[[Snapshot], Sequence[Rewrite]]) -> Round:
        def work(commit: Commit) -> Round:
            snapshot = Snapshot(self.store, commit)
            return reclaiming.run(snapshot, plan(snapshot), self._grace_s, self._compute)

        self._rounds.append(self.store.attempt(work))
        return self._rounds[-1]

    def _clear_orphans(self) -> None:
        n_deleted, self._n_spared = orphans.clear(self.store, self._grace_s)
        self._n_deleted += n_deleted

    def do_on_a_full_disk(self) -> None:
        """Raises unless something was freed and no removed image is left. Joining can wait."""
        self._clear_orphans()  # What an earlier horizon covers takes no commit.
        self._clear_the_past()
        for _ in range(_MAX_STEPS):
            if not (self._rounds or self._n_deleted or self._is_work_left()):
                break
            if self.fits(self.do_everything):
                return
            if not (self._clear_the_past() or self._drop_removed() or self._give_up_model()):
                break
        if self._is_work_left() or not self._rounds:
            raise self._no_room()

    def _is_work_left(self) -> bool:
        head = self.store.head()
        return head.removed is not None or self._is_model_due(head)

    def _clear_the_past(self) -> bool:
        """Give up any history and orphans, by a commit that copies nothing."""
        store, horizon_ms = self.store, orphans.horizon_ms(self.store, self._grace_s)
        history = store.attempt(lambda head: store.arrays_in_use(head) - head.arrays().keys())
        if not history and all(created_ms(path) >= horizon_ms for path in orphans.find(store)):
            return False
        # Readers can list the log instead, and this frees the room of one commit even in a store
        # that has no reserve. The commit writes it again.
        store.storage.delete(layout.LATEST)
        if not self.fits(lambda: self._round(lambda _: ())):
            return False
        self._clear_orphans()
        return True

    def _drop_removed(self) -> bool:
        """Rewrite segments a few at a time, and say whether any images were dropped."""
        freed_bytes = 0
        batch: list[Rewrite] = []

        def affordable(snapshot: Snapshot) -> Sequence[Rewrite]:
            """As many as fit in the room freed so far, which then grows geometrically."""
            planned = reclaiming.singly(snapshot)
            totals = accumulate(one.new_bytes for one in planned)
            batch[:] = planned[: max(1, sum(total <= freed_bytes for total in totals))]
            return batch

        while self.store.attempt(lambda commit: affordable(Snapshot(self.store, commit))):
            if not self.fits(lambda: self._round(affordable)) or not self._rounds[-1].is_complete:
                break
            freed_bytes += sum(one.old_bytes - one.new_bytes for one in batch)
        return freed_bytes > 0

    def _give_up_model(self) -> bool:
        """Drop a model that has no room for its update, and with it its claim on removed images.

        Only where whole segments then go, which leave room to fit it again. And never a model
        with weights, which no fit could bring back.
        """

        def change(transaction: Transaction) -> None:
            snapshot, model = Snapshot(self.store, transaction.base), transaction.base.model
            planned = reclaiming.singly(snapshot, snapshot.removed)
            freed_bytes = sum(one.old_bytes for one in planned if not one.new_bytes)
            if model and not model.weights and freed_bytes >= _fit_bytes(transaction.base):
                transaction.set(model=None)

        model = self.store.head().model
        self.fits(lambda: self.store.commit("compact", change))
        return self.store.head().model != model and self._drop_removed()

    def _no_room(self) -> DiskFullError:
        head, full = self.store.head(), f"The disk of {self.store.name} is full"
        if self._is_work_left():
            snapshot = Snapshot(self.store, head)
            copies = [one.new_bytes for one in reclaiming.singly(snapshot, snapshot.removed)]
            needed = max(copies, default=0) + _fit_bytes(head) * self._is_model_due(head)
            done = " gave up the earlier versions, but" if self._rounds else ""
            task = "reclaim the removed images" if copies else "fit the model again"
            cause = f"`compact`{done} has no room to {task}"
            remedy = f"Free about {budget.format_bytes(max(needed, budget.MB))} there"
        else:
            cause = "`compact` can free nothing more"
            remedy = "Delete other files there or `streampca remove` some images"
        message = f"{full}, and {cause}. {remedy}, then run it again."
        if self._n_spared:
            message += " If nothing else is writing, --grace 0 also clears the recent orphans."
        return DiskFullError(message)


def _fit_bytes(commit: Commit) -> int:
    """About what a fit of the commit's images writes: a model, an index and the codes."""
    if commit.index is None:
        return 0
    arrays = arrays_among([*commit.index, *(commit.model or commit.index)]).values()
    code_bytes = 4 * (commit.index.basis.shape[0] + N_NORMS)
    return sum(ref.n_bytes for ref in arrays) + commit.n_images * code_bytes
