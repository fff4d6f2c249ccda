"""The one door through which the solver, the codes, search and recognition read images.

They see each image as a vector: its pixels, through the store's transform. Only what shows or
copies images reads `store.pixels` itself.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from streampca.arrays import Array, has_gaps
from streampca.errors import NoModelError
from streampca.pca.transforms import PIXELWISE, Filled, Identity, Transform
from streampca.recipe import Recipe
from streampca.store import columns, pixels
from streampca.store.snapshot import Snapshot


def transform_of(snapshot: Snapshot) -> Transform:
    return Filled(partial(_fill, snapshot)) if snapshot.commit.has_gaps else Identity()


def _fill(snapshot: Snapshot, run: slice = slice(None)) -> Array:
    """That of the last fit. If that met no gaps, the mean of its index serves until the next."""
    commit = snapshot.commit
    if not (ref := commit.fill.values if commit.fill else commit.index and commit.index.mean):
        raise NoModelError(
            f"A missing pixel takes that pixel's mean, but {snapshot.store.name} has no model yet. "
            "Run `streampca fit` on it."
        )
    return snapshot.load_run(ref, run)


def form(snapshot: Snapshot) -> Recipe:
    """The shape and type of one vector."""
    return transform_of(snapshot).form(snapshot.recipe)


def unmasked(snapshot: Snapshot) -> Array:
    """Which of a vector's values are not those of masked pixels."""
    if snapshot.commit.fill is None:
        return np.ones(form(snapshot).n_values, bool)
    is_unmasked: Array = ~np.isnan(_fill(snapshot))
    return is_unmasked


def of_pixels(snapshot: Snapshot, rows: Array) -> Array:
    """The vectors of queries, or of other rows in the form of the store's pixels."""
    if has_gaps(rows) and not snapshot.commit.has_gaps:
        rows = Filled(partial(_fill, snapshot))(rows)
    return transform_of(snapshot)(rows)


def stream(snapshot: Snapshot, start: int, stop: int) -> Iterator[Array]:
    """Blocks of the vectors at positions `start` to `stop`, removed images included."""
    return map(transform_of(snapshot), (rows for _, rows in pixels.stream(snapshot, start, stop)))


def live_stream(snapshot: Snapshot, start: int, stop: int) -> Iterator[tuple[Array, Array]]:
    """(positions, vectors) of the images there that are not removed."""
    transform = transform_of(snapshot)
    return ((at, transform(rows)) for at, rows in pixels.live_stream(snapshot, start, stop))


def take(snapshot: Snapshot, positions: Sequence[int] | Array, *, check: bool = True) -> Array:
    """The vectors at `positions`, in that order."""
    return transform_of(snapshot)(pixels.take(snapshot, positions, check=check))


def least_run(snapshot: Snapshot) -> int:
    """The fewest of a vector's values that are worth a read: all, if they cannot be read apart."""
    is_pixelwise = isinstance(transform_of(snapshot), PIXELWISE)
    return columns.least_run(snapshot) if is_pixelwise else form(snapshot).n_values


def take_run(snapshot: Snapshot, positions: Array, run: slice) -> Array:
    """A run of the values of each vector, where `least_run` is less than all. It is unchecked."""
    transform = transform_of(snapshot)
    assert isinstance(transform, PIXELWISE)
    return transform(pixels.take_run(snapshot, positions, run), run)


def unfilled_stream(snapshot: Snapshot, start: int, stop: int) -> Iterator[tuple[Array, Array]]:
    """As `live_stream`, but with the gaps still open, for a fit to find the fill from."""
    return pixels.live_stream(snapshot, start, stop)
