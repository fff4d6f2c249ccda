"""How long work reports its progress, apart from any way of showing it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], object]
# Called with a stage's title and its number of images, if known. Gives a function to count them.
Progress = Callable[[str, int | None], AbstractContextManager[Advance]]


@contextmanager
def silent(title: str, total: int | None) -> Iterator[Advance]:
    yield lambda n_images: None


@contextmanager
def bar(title: str, total: int | None) -> Iterator[Advance]:
    """A bar with the rate and the time left, on standard error."""
    from tqdm import tqdm

    with tqdm(desc=title, total=total, unit=" images", unit_scale=True, leave=False) as shown:
        yield shown.update
