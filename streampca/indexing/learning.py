"""The transform that a fit freezes: what was asked for, with what the images have to say."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streampca.arrays import Array
from streampca.errors import NoVarianceError
from streampca.indexing.outcome import FitJob
from streampca.indexing.pixel_statistics import Statistics, statistics
from streampca.pca.transforms.functions import NONE
from streampca.pca.transforms.preparation import Preparation
from streampca.store.commit import StoredTransform
from streampca.store.transforms import write_transform, write_values


@contextmanager
def with_new_transform(job: FitJob, preparation: Preparation) -> Iterator[FitJob]:
    """The job, with a snapshot whose transform was learnt from its present images."""
    with _through(job, _learnt(job, preparation)) as prepared:
        yield prepared


@contextmanager
def _through(job: FitJob, transform: StoredTransform | None) -> Iterator[FitJob]:
    """The job with that transform, whose arrays are new. A failure deletes them."""
    try:
        yield job._replace(snapshot=job.snapshot.changed(transform=transform))
    except Exception:
        job.snapshot.store.discard(transform or (), job.snapshot.commit)
        raise


def _learnt(job: FitJob, preparation: Preparation) -> StoredTransform | None:
    store, commit = job.snapshot.store, job.snapshot.commit
    if not commit.has_gaps and preparation.is_like(Preparation()):
        return None
    if not (commit.has_gaps or preparation.standardize):
        return write_transform(store, preparation, preparation.factors(None, None))

    seen = _statistics(job, preparation)
    deviations = seen.deviations if preparation.standardize else None
    factors = preparation.factors(seen.counts > 0, deviations)
    if factors is not None and not factors.any():
        raise NoVarianceError("The mask and the weights leave no pixel that any image has.")
    if not commit.has_gaps:
        return write_transform(store, preparation, factors)

    of_pixels = seen if preparation.function == NONE else _statistics(job, Preparation())
    is_used = np.ones(len(seen.counts), bool) if factors is None else factors != 0
    return write_transform(store, preparation, factors)._replace(
        n_unseen=int(np.count_nonzero(of_pixels.counts == 0)),
        gap_share=1 - float(seen.counts[is_used].mean()) / commit.n_images,
        gap_mean=write_values(store, _scaled(seen.means, factors)),
        pixel_means=write_values(store, of_pixels.means),
    )


def _statistics(job: FitJob, preparation: Preparation) -> Statistics:
    """Of the pixels through the function alone, which sees the mask if it looks at neighbours."""
    store, function = job.snapshot.store, Preparation(preparation.function)
    mask = None if preparation.function == NONE else preparation.factors(None, None)
    transform = write_transform(store, function, None if mask is None else np.uint8(1) * (mask > 0))
    title = "Measuring the pixels" if preparation.standardize else "Finding the gaps"
    with _through(job, transform) as plain:
        found = statistics(plain, title, with_spread=preparation.standardize)
    store.discard(transform, job.snapshot.commit)
    return found


def _scaled(values: Array, factors: Array | None) -> Array:
    return values if factors is None else values * factors
