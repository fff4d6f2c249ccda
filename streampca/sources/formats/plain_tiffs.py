"""TIFF stacks whose frames lie side by side as plain values, and so can be read as an array."""

from contextlib import suppress
from functools import lru_cache

from streampca.io import urls
from streampca.recipe import Recipe
from streampca.sources.formats.raw import Header
from streampca.sources.kinds import is_tiff_name
from streampca.sources.parts import Part


def header(part: Part, recipe: Recipe) -> Header | None:
    """Where the frames lie, if the part is such a file on this machine."""
    if not (urls.is_local(part.location) and is_tiff_name(part.location)):
        return None
    return _header_at(part.location, part.stamp, recipe)


@lru_cache(maxsize=256)
def _header_at(path: str, _stamp: int, recipe: Recipe) -> Header | None:
    """Finding it takes a step for each page, so it is kept for as long as the file is the same."""
    from streampca.sources.formats import tiff

    with suppress(Exception), open(path, "rb") as file:  # A damaged file is no plain array.
        return tiff.as_array(file, recipe)
    return None
