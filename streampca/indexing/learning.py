"""The transform that a fit freezes: what was asked for, with what the images have to say."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import NoVarianceError
from streampca.indexing import pending
from streampca.indexing.outcome import FitJob
from streampca.indexing.pixel_statistics import statistics
from streampca.indexing.refilling import refilled
from streampca.pca.state import WarmStart
from streampca.pca.transforms.functions import NONE
from streampca.pca.transforms.preparation import Preparation
from streampca.pca.transforms.transform import Transform
from streampca.store import Snapshot
from streampca.store.commit import StoredTransform
from streampca.store.transforms import NewArrays, load_preparation, load_unfilled, write_transform


class Learnt(NamedTuple):
    snapshot: Snapshot  # To fit. It has the new transform, and no model of the old vectors.
    passes: float = 0.0
    warm: WarmStart | None = None


@contextmanager
def new_transform(job: FitJob, preparation: Preparation) -> Iterator[Learnt]:
    """Learnt from the job's images. Only its own arrays outlast the block, and none a failure."""
    with NewArrays(job.snapshot) as arrays:
        bare = job.snapshot.changed(transform=None, model=None, index=None)
        learnt = _learnt(job._replace(snapshot=bare), preparation, arrays)
        yield learnt
        arrays.keep(learnt.snapshot.commit.transform or ())


def _learnt(job: FitJob, preparation: Preparation, arrays: NewArrays) -> Learnt:
    snapshot, commit = job.snapshot, job.snapshot.commit

    def written(factors: Array | None) -> StoredTransform:
        return write_transform(snapshot.store, preparation, factors, arrays.write)

    if not commit.has_gaps and preparation.is_like(Preparation()):
        return Learnt(snapshot)
    if not (commit.has_gaps or preparation.standardize):
        return Learnt(snapshot.changed(transform=written(preparation.factors(None, None))))

    title = "Measuring the pixels" if preparation.standardize else "Finding the gaps"
    views = _views(snapshot, preparation)
    found = statistics(job, title, views, with_spread=preparation.standardize)
    seen, of_pixels = found[0], found[-1]
    deviations = seen.deviations if preparation.standardize else None
    factors = preparation.factors(seen.counts > 0, deviations)
    if factors is not None and not factors.any():
        raise NoVarianceError("The mask and the weights leave no pixel that any image has.")
    if not commit.has_gaps:
        return Learnt(snapshot.changed(transform=written(factors)), 1.0)

    counts = seen.counts if factors is None else seen.counts[factors != 0]
    transform = written(factors)._replace(
        n_unseen=int(np.count_nonzero(of_pixels.counts == 0)),
        gap_share=float((commit.n_images - counts).mean()) / commit.n_images,
        gap_images=commit.n_images,
        gap_mean=arrays.write(seen.means if factors is None else seen.means * factors),
        pixel_means=arrays.write(of_pixels.means),
    )
    snapshot = snapshot.changed(transform=transform)
    if not transform.gap_share:
        return Learnt(snapshot.changed(has_gaps=False), 1.0)  # The mask covers them all.
    shares = seen.counts / commit.n_images
    shares = shares if factors is None else np.where(factors == 0, 1, shares)
    snapshot, passes, warm = refilled(job._replace(snapshot=snapshot), arrays, shares)
    return Learnt(snapshot, 1 + passes, warm)


def _views(snapshot: Snapshot, preparation: Preparation) -> list[Transform]:
    """The function alone, which sees the mask if it looks at neighbours. Then the plain pixels."""
    plain = Transform(snapshot.recipe.shape)
    if preparation.function == NONE:
        return [plain]
    factors = preparation.factors(None, None)
    mask = None if factors is None else (factors > 0).astype(np.uint8)
    function = Transform(plain.shape, preparation.function, mask)
    return [function, plain] if snapshot.commit.has_gaps else [function]


def why_relearn(job: FitJob, *, is_optional_too: bool) -> str:
    """Why an update cannot go on with the frozen transform, or "" if it can."""
    snapshot, commit = job.snapshot, job.snapshot.commit
    if not commit.has_gaps:
        return ""
    if not (commit.transform and commit.transform.gap_mean):
        return "some now have missing pixels"
    stored, start = commit.transform, commit.model.stop if commit.model else 0
    if stored.gap_share and is_optional_too and commit.n_images >= 2 * stored.gap_images:
        return "they have doubled since their gaps were modelled"
    n_new = pending.n_new(snapshot)
    if not n_new or (stored.gap_share and not stored.n_unseen):
        return ""
    preparation = load_preparation(snapshot)
    (new,) = statistics(job, "Finding the gaps", _views(snapshot, preparation)[:1], start=start)
    asked, frozen = preparation.factors(None, None), load_unfilled(snapshot).factors
    is_wanted = np.True_ if asked is None else asked != 0
    is_used = np.True_ if frozen is None else frozen[:] != 0
    if (is_wanted & ~is_used & (new.counts > 0)).any():
        return "some now have values at pixels that were missing in all the others"
    has_new_gaps = not stored.gap_share and (is_used & (new.counts < n_new)).any()
    return "some now have gaps outside the mask" if has_new_gaps else ""
