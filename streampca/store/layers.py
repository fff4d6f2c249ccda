"""What a segment holds a row of for each image: its pixels, and perhaps its embedding."""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from streampca.recipe import Recipe
from streampca.store.catalogue import DIGEST
from streampca.store.chunks import ArrayRef
from streampca.store.commit import Segment

OF_EMBEDDING, OF_INPUT = range(2)  # The columns of a segment's `embedding_digests`.


class Layer(NamedTuple):
    name: str
    form: Callable[[Recipe], Recipe]  # The shape and type of one row.
    rows: Callable[[Segment], ArrayRef | None]  # None where they stay in a linked array.
    digests: Callable[[Segment], ArrayRef]  # A table with each row's digest,
    column: int  # in this column.


PIXELS = Layer(
    "pixels", attrgetter("without_embedding"), attrgetter("images"), attrgetter("rows"), DIGEST
)
EMBEDDINGS = Layer(
    "embeddings",
    attrgetter("raw_form"),
    attrgetter("embeddings"),
    attrgetter("embedding_digests"),
    OF_EMBEDDING,
)


def raw_layer(recipe: Recipe) -> Layer:
    """That from which the vectors are made."""
    return EMBEDDINGS if recipe.embedding else PIXELS
