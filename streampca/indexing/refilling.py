"""Learning a gap model: fit the filled images, fill them from that fit, and go round again.

The rounds have a rank of their own and are always centred, whatever model is to follow. They write
no index, and a large store's are on a sample, but for the last.
"""

import functools
import gc
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampca.arrays import WIDE_VALUES, Array
from streampca.errors import BudgetError
from streampca.indexing.outcome import FitJob
from streampca.pca import solver
from streampca.pca.datasets import Dataset
from streampca.pca.linalg import slabs
from streampca.pca.options import FitOptions
from streampca.pca.state import PCAState, WarmStart
from streampca.pca.transforms.gap_model import ridges_for
from streampca.pca.transforms.gap_steps import step_lengths, stepped
from streampca.pca.transforms.gap_validation import Candidates, Choice, to_hide
from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute, Job
from streampca.runtime.machine import release_freed_memory
from streampca.store import Snapshot, vectors
from streampca.store.chunks import ArrayWriter
from streampca.store.commit import FitAids
from streampca.store.datasets import StoredPositions, StoredRange
from streampca.store.long_rows import held_bytes
from streampca.store.transforms import NewArrays, load_gap_model
from streampca.store.workspace import StoreWorkspace

# These are chosen. docs/method-fitting.md describes them.
MAX_ROUNDS = 20
_LEAST_GAIN = 0.02  # A round that takes less off the squared error has settled.
_EXACT = 1e-8  # So has one that leaves this share of the variance.
_FIRST_RANK, _AMPLE_RANK, _MOST_RANK = 16, 32, 100
_LONG_STEP, _STEP_COPIES = 1.5, 5  # A step worth trying, and the bases that it holds.
_TOL = 0.02  # A round's fit need only be as good as its fill.
_CHECKED_PART, _FEW_CHECKED, _MOST_CHECKED = 6, 4, 64  # The images that have values hidden.
_SMALL_BYTES = 4 * MB
_SAMPLE_PART, _LEAST_SAMPLE = 16, 1024
_GROUP_BYTES, _GROUP_IMAGES, _CHECKED_GROUP = 16 * MB, 1024, 16  # What a task takes at once.


class Refilled(NamedTuple):
    snapshot: Snapshot  # With the gap model in its transform, and the codes that fill its images.
    passes: float
    warm: WarmStart | None


def refilled(job: FitJob, arrays: NewArrays, seen_shares: Array) -> Refilled:
    """`job` has a transform that fills with the mean. Each pixel is in that share of the images."""
    with StoreWorkspace(job.snapshot.store, "fit") as workspace:
        found = _Rounds(job, arrays, workspace).run(seen_shares)
        workspace.discard_results()
    return found


class _Rounds:
    def __init__(self, job: FitJob, arrays: NewArrays, workspace: StoreWorkspace) -> None:
        self._job, self._arrays, self._workspace = job, arrays, workspace
        self._snapshot, self._compute = job.snapshot, job.compute
        self._form, self._n_images = vectors.form(job.snapshot), job.snapshot.commit.n_images
        self._passes, self._most_rank = 0.0, _most_rank(job)
        # More components are slow, and past these they seldom help a small model of photographs.
        self._ample_rank = max(job.target.fixed_k or _MOST_RANK, _AMPLE_RANK)
        self._pca: PCAState | None = None
        count = max(self._n_images // _SAMPLE_PART, _LEAST_SAMPLE)
        self._is_sampled = 2 * count <= self._n_images and self._form.n_values < WIDE_VALUES
        self._sample = job.snapshot.spread(count if self._is_sampled else self._n_images)

    def run(self, seen_shares: Array) -> Refilled:
        n_hidden, choice, n_rounds, is_settled = self._hide(), None, 0, False
        while not is_settled and n_rounds < MAX_ROUNDS - 1:
            last, n_rounds = choice, n_rounds + 1
            pca = self._fit(last, self._is_sampled)
            variance = pca.total_variance / self._form.n_values
            choice = self._choose(pca, last.squared_error if last else variance, n_hidden)
            if last and (further := self._further(pca, choice, seen_shares)):
                other = self._choose(further, last.squared_error, n_hidden)
                if other.squared_error < choice.squared_error:
                    pca, choice = further, other
            self._fill_from(pca, choice, n_rounds, is_settled=False)
            is_settled = not choice.rank or choice.squared_error <= _EXACT * variance
            if last and choice.squared_error > (1 - _LEAST_GAIN) * last.squared_error:
                is_settled = True
        assert choice is not None
        self._snapshot = self._snapshot.changed(aids=FitAids())
        pca = self._fit(choice, is_sampled=False)  # With all the images, and nothing hidden.
        self._fill_from(pca, choice, n_rounds + 1, is_settled)
        self._find_codes()
        self._release_freed()
        warm = WarmStart(pca.basis) if self._form.n_values < WIDE_VALUES else None
        return Refilled(self._snapshot, self._passes, warm)

    def _hide(self) -> int:
        """Hide some values of a few images from the fits, and count them."""
        count = min(max(self._n_images // _CHECKED_PART, _FEW_CHECKED), _MOST_CHECKED)
        count = min(count, len(self._sample))
        at = self._sample[np.arange(count) * len(self._sample) // count]
        task = functools.partial(_hidden_bits, self._snapshot, at, self._job.target.seed)
        bits = self._compute.call(task)
        self._passes += count / self._n_images
        aids = FitAids(tuple(at.tolist()), self._arrays.write(bits))
        self._snapshot = self._snapshot.changed(aids=aids)
        return max(int(np.bitwise_count(bits).sum()), 1)

    def _fit(self, last: Choice | None, is_sampled: bool) -> PCAState:
        if self._form.n_values >= WIDE_VALUES:  # With the codes, the short side can read runs.
            self._find_codes()
        snapshot, weights = self._snapshot, self._job.weights
        data: Dataset = StoredRange(snapshot, 0, snapshot.commit.n_rows, weights)
        if is_sampled:
            data = StoredPositions(snapshot, self._sample, weights)
        if last and last.is_steep and 4 * last.rank > 3 * self._ample_rank:
            self._ample_rank = _MOST_RANK
        k = min(max(2 * last.rank if last else 0, _FIRST_RANK), self._ample_rank, self._most_rank)
        warm = WarmStart(self._pca.basis) if self._pca and self._pca.is_in_memory else None
        self._pca = None
        self._workspace.discard_results()
        self._release_freed()
        options = _options(self._job, k)
        self._pca = solver.fit(data, options, self._compute, warm=warm, workspace=self._workspace)
        self._passes += self._pca.passes * data.n_images / self._n_images
        return self._pca

    def _choose(self, pca: PCAState, last_error: float, n_hidden: int) -> Choice:
        candidates = Candidates(pca.mean, pca.components, pca.variances, pca.n_images, last_error)
        n_checked = len(self._snapshot.commit.aids.hidden_at)
        groups = slabs.runs(n_checked, self._group_size(_CHECKED_GROUP))
        task = functools.partial(_errors, self._snapshot, candidates)
        errors = np.sum(list(self._allowed(pca.k).map(task, groups)), axis=0)
        self._passes += n_checked / self._n_images
        return candidates.best(errors / n_hidden)

    def _further(self, pca: PCAState, choice: Choice, seen_shares: Array) -> PCAState | None:
        """The fit with longer steps, where some would be and the memory allows."""
        lengths = step_lengths(seen_shares, choice.rank, len(self._sample))
        n_bytes = _STEP_COPIES * 8 * (choice.rank + 1) * len(lengths)
        if not choice.rank or lengths.max() < _LONG_STEP or n_bytes > self._compute.room_bytes // 2:
            return None
        last = load_gap_model(self._snapshot)
        assert last is not None
        mean, basis = stepped(pca.mean, np.asarray(pca.basis[: choice.rank]), last, lengths)
        return replace(pca, mean=mean, basis=basis, k=choice.rank)

    def _fill_from(self, pca: PCAState, choice: Choice, n_rounds: int, is_settled: bool) -> None:
        commit, rank = self._snapshot.commit, min(choice.rank, pca.k)
        old = commit.transform
        assert old is not None
        self._arrays.delete(old.gap_mean, old.gap_basis, commit.aids.codes)
        self._snapshot.store.cache.clear()  # It would fill up with the arrays of past rounds.
        self._release_freed()
        transform = old._replace(
            gap_mean=self._arrays.write(pca.mean),
            gap_basis=self._arrays.write_basis(pca.basis[:rank]) if rank else None,
            gap_ridges=tuple(ridges_for(choice.noise_variance, pca.variances[:rank]).tolist()),
            gap_rounds=n_rounds,
            gap_settled=is_settled,
            gap_error=choice.squared_error**0.5,
        )
        aids = commit.aids._replace(codes=None)
        self._snapshot = self._snapshot.changed(transform=transform, aids=aids)

    def _find_codes(self) -> None:
        """Solve for each image's fill once, and not in every pass that follows."""
        snapshot, commit = self._snapshot, self._snapshot.commit
        if not (commit.transform and (rank := len(commit.transform.gap_ridges))):
            return
        n_rows, step = commit.n_rows, self._group_size(_GROUP_IMAGES)
        spans = [(at, min(at + step, n_rows)) for at in range(0, n_rows, step)]
        jobs = [Job((snapshot.cut(*span), *span), span[1] - span[0]) for span in spans]
        storage = snapshot.store.storage
        writer = ArrayWriter(storage, "models", [rank], "float64", expected_rows=n_rows)
        codes = self._allowed(rank).map_jobs("Filling the gaps", _codes, jobs)
        ref = self._arrays.own(writer.write_all(codes))
        self._snapshot = snapshot.changed(aids=commit.aids._replace(codes=ref))
        self._passes += 1

    def _release_freed(self) -> None:
        """A small store leaves little, and a collection would take longer than its round."""
        if self._n_images * self._form.row_bytes > _SMALL_BYTES:
            gc.collect()  # Large arrays may wait in cycles of references.
            release_freed_memory()

    def _group_size(self, most: int) -> int:
        group_bytes = min(_GROUP_BYTES, self._compute.room_bytes // 16)
        return max(1, min(group_bytes // self._form.row_bytes, most))

    def _allowed(self, rank: int) -> Compute:
        """A task holds a few forms of its images, runs of a basis, and their Gram matrices."""
        commit, form, pca = self._snapshot.commit, self._form, self._pca
        group_bytes = self._group_size(_GROUP_IMAGES) * form.row_bytes
        task_bytes = 4 * group_bytes + 32 * form.n_values + rank * MB // 4 + 4 * MB
        basis = commit.transform and commit.transform.gap_basis
        task_bytes += held_bytes(self._snapshot.store, basis)
        own_bytes = np.asarray(pca.basis).nbytes if pca and pca.is_in_memory else 0
        allowed = self._compute.allow("Filling the gaps", lambda n: own_bytes + n * task_bytes)
        return allowed.compute


def _options(job: FitJob, k: int) -> FitOptions:
    return FitOptions(k, _TOL, "krylov", job.target.seed)


def _most_rank(job: FitJob) -> int:
    """The most components of a fill that the memory allows."""
    snapshot, _, weights, compute = job
    data = StoredRange(snapshot, 0, snapshot.commit.n_rows, weights)
    rank = max(1, min(_MOST_RANK, compute.room_bytes // (4 * vectors.form(snapshot).n_values * 6)))
    while rank > 1:
        try:
            solver.first_plan(data, _options(job, rank), compute)
        except BudgetError:
            rank = rank * 2 // 3
        else:
            break
    return rank


def _hidden_bits(snapshot: Snapshot, positions: Array, seed: int) -> Array:
    """A row for each image, with a bit for each value."""
    rng, is_used = np.random.default_rng(seed), vectors.unmasked(snapshot)

    def hidden() -> Iterator[Array]:
        in_turn = np.concatenate([positions[-1:], positions])[:, None]
        gaps = (np.isnan(vectors.take_unfilled(snapshot, one)[0]) for one in in_turn)
        before = next(gaps)
        for is_gap in gaps:
            yield np.packbits(to_hide(is_used & ~is_gap, before, rng))
            before = is_gap

    return np.stack(list(hidden()))


def _errors(snapshot: Snapshot, candidates: Candidates, group: slice) -> Array:
    positions = np.array(snapshot.commit.aids.hidden_at[group])
    rows = vectors.take_unfilled(snapshot.changed(aids=FitAids()), positions)
    return candidates.errors(rows, vectors.hidden(snapshot, positions))


def _codes(span: tuple[Snapshot, int, int]) -> Array:
    snapshot, start, stop = span
    gap_model = load_gap_model(snapshot)
    assert gap_model is not None
    return gap_model.codes(vectors.read_unfilled(snapshot, start, stop))
