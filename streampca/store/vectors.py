"""The one door through which the solver, the codes, search and recognition read images.

They see each image as a vector: its pixels, through the store's transform. Only what shows or
copies images reads `store.pixels` itself.
"""

from collections.abc import Iterator, Sequence

from streampca.arrays import Array
from streampca.pca.transforms import Identity, Transform
from streampca.recipe import Recipe
from streampca.store import columns, pixels
from streampca.store.snapshot import Snapshot


def transform_of(snapshot: Snapshot) -> Transform:
    """A store records no transform, so it is always the identity."""
    return Identity()


def form(snapshot: Snapshot) -> Recipe:
    """The shape and type of one vector."""
    return transform_of(snapshot).form(snapshot.recipe)


def of_pixels(snapshot: Snapshot, rows: Array) -> Array:
    """The vectors of queries, or of other rows in the form of the store's pixels."""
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
    return of_pixels(snapshot, pixels.take(snapshot, positions, check=check))


def least_run(snapshot: Snapshot) -> int:
    """The fewest of a vector's values that are worth a read: all, if they cannot be read apart."""
    is_plain = isinstance(transform_of(snapshot), Identity)
    return columns.least_run(snapshot) if is_plain else form(snapshot).n_values


def take_run(snapshot: Snapshot, positions: Array, run: slice) -> Array:
    """A run of the values of each vector, where `least_run` is less than all. It is unchecked."""
    return pixels.take_run(snapshot, positions, run)
