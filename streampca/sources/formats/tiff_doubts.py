"""Arrays that tifffile saved with no axes, where its default could be wrong."""

from typing import Any

from streampca.errors import InputError
from streampca.sources.decoding import Request
from streampca.sources.formats.layouts import MOST_CHANNELS
from streampca.sources.formats.tiff_series import PAGE, Series

_DEFAULT_AXES = ("c", "zc", "tzc")  # What it calls the first axes of an ImageJ or OME file.


def settled(series: Series, first: Any, request: Request) -> Series:
    """The series as it was meant, if the options, the store or its shape say. Else a refusal."""
    wanted = request.wanted
    if wanted and len(wanted.axes or "") == len(series.shape) + len(first.shape):
        return series
    if not series.are_sides_known:
        _check_last_axis(series, first, request)
    names = "".join(axis.name for axis in series.axes)
    if not series.is_doubtful or names not in _DEFAULT_AXES or (wanted and "c" in wanted.selection):
        return series
    n_planes, is_alone = series.shape[-1], names == "c"
    are_few = n_planes <= MOST_CHANNELS and first.samplesperpixel == 1
    if is_alone and not are_few:
        return series._replace(axes=(PAGE,))
    n_channels = n_planes * first.samplesperpixel
    is_as_stored = request.recipe is not None and request.recipe.n_channels == n_channels
    # An old store refuses channels, with its own cause.
    if (are_few and not is_alone) or is_as_stored or request.is_for_old_store:
        return series
    outer, page = "n" * (len(names) - 1), first.axes.lower().replace("s", "c")
    raise InputError(
        f"its {'' if is_alone else 'groups of '}{n_planes} planes could be frames or channels, as "
        "tifffile calls them channels unless it is told otherwise. Give a new store "
        f"--axes {outer}n{page} for frames or --axes {outer}c{page} for channels, or save the file "
        f"with the axes {'TYX' if is_alone else 'TZYX'} or with names for its channels"
    )


def _check_last_axis(series: Series, first: Any, request: Request) -> None:
    """tifffile saves (H, W, 13) as H pages that are 13 wide."""
    shape, recipe = (*series.shape, *first.shape), request.recipe
    if len(shape) < 3 or request.is_for_old_store or (recipe and recipe.shape == first.shape):
        return
    if shape[-1] <= MOST_CHANNELS and min(shape[-3:-1]) > max(MOST_CHANNELS, 2 * shape[-1]):
        outer = "n" * (len(shape) - 3)
        raise InputError(
            f"it has the shape {shape}, whose last axis could be bands or the width. Give a new "
            f"store --axes {outer}yxc for bands or --axes {outer}nyx for narrow pictures, or save "
            "the file with names for its axes"
        )
