"""The one door through which the solver, the codes, search and recognition read images.

They see each image as a vector: its pixels, through the store's transform. Only what shows or
copies images reads `store.pixels` itself.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from streampca.arrays import Array, has_gaps
from streampca.errors import NoModelError
from streampca.pca.transforms.transform import Transform
from streampca.recipe import Recipe
from streampca.store import columns, pixels
from streampca.store.commit import StoredTransform
from streampca.store.snapshot import Snapshot
from streampca.store.transforms import load_transform


def transform_of(snapshot: Snapshot) -> Transform:
    if not can_fill(snapshot):
        raise NoModelError(
            f"A missing pixel is filled from a model, and {snapshot.store.name} has none for that "
            "yet. Run `streampca fit` on it."
        )
    return load_transform(snapshot)


def can_fill(snapshot: Snapshot) -> bool:
    """False where there are gaps, and no fit has yet found what to put in them."""
    return not snapshot.commit.has_gaps or load_transform(snapshot).gap_model is not None


def form(snapshot: Snapshot) -> Recipe:
    """The shape and type of one vector."""
    return load_transform(snapshot).form(snapshot.recipe)


def image_form(snapshot: Snapshot) -> Recipe:
    """The form in whose units reconstructions are."""
    return load_transform(snapshot).image_form(snapshot.recipe)


def is_transformed(snapshot: Snapshot) -> bool:
    """Whether the vectors differ from the pixels by more than their filled gaps."""
    return bool(snapshot.commit.transform and snapshot.commit.transform.is_asked_for)


def untransformed(snapshot: Snapshot) -> Snapshot:
    """A view whose vectors are the stored pixels. It has no codes, if they are of other vectors."""
    if not (stored := snapshot.commit.transform) or not stored.is_asked_for:
        return snapshot
    plain = StoredTransform(n_masked=stored.n_unseen, gap_mean=stored.pixel_means)
    return snapshot.changed(transform=plain, model=None, index=None, extras={})


def unmasked(snapshot: Snapshot) -> Array:
    """Which of a vector's values are not those of masked pixels."""
    factors = load_transform(snapshot).factors
    return np.ones(form(snapshot).n_values, bool) if factors is None else factors[:] != 0


def of_pixels(snapshot: Snapshot, rows: Array) -> Array:
    """The vectors of queries, or of other rows in the form of the store's pixels."""
    return transform_of(snapshot.changed(has_gaps=True) if has_gaps(rows) else snapshot)(rows)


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


def least_run(snapshot: Snapshot, transform: Transform) -> int:
    """The fewest of a vector's values that are worth a read: all, if they cannot be read apart."""
    return columns.least_run(snapshot) if transform.is_pixelwise else snapshot.recipe.n_values


def take_run(snapshot: Snapshot, positions: Array, run: slice) -> Array:
    """A run of the values of each vector, where `least_run` is less than all. It is unchecked."""
    return transform_of(snapshot)(pixels.take_run(snapshot, positions, run), run)


def unfilled_stream(snapshot: Snapshot, start: int, stop: int) -> Iterator[tuple[Array, Array]]:
    """As `live_stream`, but with the gaps still open, for a fit to learn from."""
    unfilled = load_transform(snapshot).unfilled
    return ((at, unfilled(rows)) for at, rows in pixels.live_stream(snapshot, start, stop))
