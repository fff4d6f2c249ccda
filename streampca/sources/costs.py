"""Cheap estimates of what reading a part takes and gives."""

from streampca.recipe import Recipe
from streampca.sources.parts import BLOCK_BYTES, Part


def decode_bytes(part: Part, recipe: Recipe) -> int:
    """About the most memory that reading the part holds at once."""
    return min(part.size_bytes * 16, 4 * BLOCK_BYTES) + 2 * recipe.row_bytes


def estimated_rows(part: Part, recipe: Recipe) -> int:
    """About how many images the part gives."""
    return max(1, part.stop - part.start)
