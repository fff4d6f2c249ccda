"""Writing out a fit's vectors, where it would otherwise make each one again for every band.

The short side reads bands of columns, and `light` can only transform whole pictures.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from streampca.indexing.outcome import FitJob
from streampca.pca import solver
from streampca.pca.solver.plan import reading_bytes
from streampca.runtime.compute import Job
from streampca.store import ArrayRef, Snapshot, vectors
from streampca.store.chunks import image_writer
from streampca.store.datasets import StoredRange
from streampca.store.long_rows import held_bytes
from streampca.store.transforms import NewArrays, load_unfilled

_FEW_BANDS = 2  # Chosen. So many cost less than the copy.
_FRAMES_HELD = 8  # By the transform, as it works on one.


@contextmanager
def spilled(job: FitJob) -> Iterator[Snapshot]:
    """A snapshot with the same vectors. Any copy of them lasts as long as the block."""
    snapshot, commit = job.snapshot, job.snapshot.commit
    if not _is_worth_it(job):
        yield snapshot
        return
    form, title = vectors.form(snapshot), "Transforming the images"
    task_bytes = 2 * reading_bytes(snapshot.store.storage.batch_bytes, form.row_bytes)
    task_bytes += _FRAMES_HELD * form.row_bytes
    task_bytes += held_bytes(snapshot.store, commit.transform and commit.transform.gap_basis)
    compute = job.compute.allow(title, lambda tasks: tasks * task_bytes).compute
    jobs = [Job(snapshot.cut(s.start, s.stop), s.n_rows) for s in commit.segments]
    with NewArrays(snapshot) as arrays:
        refs = list(map(arrays.own, compute.map_jobs(title, _written, jobs)))
        segments = tuple(
            segment._replace(images=ref, link_stamp=None)
            for segment, ref in zip(commit.segments, refs, strict=True)
        )
        yield snapshot.changed(segments=segments, recipe=form, transform=None, has_gaps=False)


def _is_worth_it(job: FitJob) -> bool:
    snapshot, target, weights, compute = job
    if load_unfilled(snapshot).is_pixelwise:
        return False
    data = StoredRange(snapshot, 0, snapshot.commit.n_rows, weights)
    plan, is_wide = solver.first_plan(data, target, compute)
    return is_wide and plan.max_tasks > _FEW_BANDS


def _written(part: Snapshot) -> ArrayRef:
    (segment,), form = part.segments, vectors.form(part)
    writer = image_writer(part.store.storage, form, segment.n_rows, compressed=False)
    return writer.write_all(vectors.stream(part, segment.start, segment.stop))
