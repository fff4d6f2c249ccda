"""The values that hold no noise, which the search for the noise floor must leave out.

Where most pixels never change, as in zero padding, the noise of the others would look like many
equal components with nothing under them.
"""

import functools

import numpy as np

from streampca.indexing.outcome import FitJob
from streampca.indexing.pixel_statistics import statistics
from streampca.pca.options import AUTO
from streampca.store import Snapshot, vectors
from streampca.store.transforms import load_unfilled

# Chosen. The images to glance at, and a share of varying values that shows the floor unaided.
_GLANCED, _NEARLY_ALL = 64, 0.9


def noiseless_values(job: FitJob) -> tuple[int, float]:
    """The count of masked values, with constant ones where they matter, and the passes it took."""
    snapshot = job.snapshot
    if job.target.k != AUTO or job.compute.call(functools.partial(_do_enough_vary, snapshot)):
        return snapshot.commit.n_masked, 0.0
    views = [load_unfilled(snapshot).in_memory()]
    (found,) = statistics(job, "Finding the constant pixels", views, with_spread=True)
    return int(np.count_nonzero(found.deviations == 0)), 1.0


def _do_enough_vary(snapshot: Snapshot) -> bool:
    """Whether a few images show that nearly all values vary, or more than there are images."""
    commit = snapshot.commit
    enough = min(commit.n_images, _NEARLY_ALL * (vectors.form(snapshot).n_values - commit.n_masked))
    positions = snapshot.spread(min(_GLANCED, commit.n_images))[:, None]
    least = most = vectors.take_unfilled(snapshot, positions[0])
    for one in positions[1:]:
        row = vectors.take_unfilled(snapshot, one)
        least, most = np.fmin(least, row), np.fmax(most, row)
        if np.count_nonzero(least < most) >= enough:
            return True
    return False
