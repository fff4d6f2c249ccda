"""Sums of squares as people are shown them: the RMS difference of one value."""

import math

from streampca.store import Snapshot, vectors


def n_compared(snapshot: Snapshot, space: str = "full") -> int:
    """How many of an image's values count towards a sum of squares: those that are not masked."""
    view = vectors.untransformed(snapshot) if space == "pixels" else snapshot
    return view.recipe.raw_form.n_values - view.commit.n_masked


def rms(sum_of_squares: float, n_values: int) -> float:
    """In the units of what was compared, such as grey levels."""
    return math.sqrt(max(sum_of_squares, 0.0) / n_values)


def distance_title(metric: str) -> str:
    """What a distance under that metric is shown as."""
    return "rms" if metric == "ssd" else metric
