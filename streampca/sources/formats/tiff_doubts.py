"""Arrays that tifffile saved with no axes, where its default could be wrong."""

from typing import Any

from streampca.errors import InputError
from streampca.sources.decoding import Request
from streampca.sources.formats import geotiff, tiff_pixels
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
    if not series.is_doubtful or (wanted and {"c", "band"} & wanted.selection.keys()):
        return series
    if not series.axes and tiff_pixels.is_planar_rgb(first):
        _check_first_axis(first, request)
    names = "".join(axis.name for axis in series.axes)
    return _frames_or_channels(series, names, first, request) if names in _DEFAULT_AXES else series


def _is_settled_by_store(n_channels: int, request: Request) -> bool:
    """An old store reads the file as it always did, or refuses it with its own cause."""
    recipe = request.recipe
    return request.is_for_old_store or (recipe is not None and recipe.n_channels == n_channels)


def _frames_or_channels(series: Series, names: str, first: Any, request: Request) -> Series:
    n_planes, is_alone = series.shape[-1], names == "c"
    are_few = n_planes <= MOST_CHANNELS and first.samplesperpixel == 1
    if is_alone and not are_few:
        return series._replace(axes=(PAGE,))
    n_channels = n_planes * first.samplesperpixel
    if (are_few and not is_alone) or _is_settled_by_store(n_channels, request):
        return series
    outer, page = "n" * (len(names) - 1), first.axes.lower().replace("s", "c")
    raise InputError(
        f"its {'' if is_alone else 'groups of '}{n_planes} planes could be frames or channels, as "
        "tifffile calls them channels unless it is told otherwise. Give a new store "
        f"--axes {outer}n{page} for frames or --axes {outer}c{page} for channels, or save the file "
        f"with the axes {'TYX' if is_alone else 'TZYX'} or with names for its channels"
    )


def _check_first_axis(first: Any, request: Request) -> None:
    """tifffile saves (3, H, W) and (4, H, W) as the colours of one page."""
    is_default = tuple(first.extrasamples) in ((), (tiff_pixels.ALPHA,))
    is_one_picture = not is_default or first.iccprofile is not None or geotiff.is_raster(first)
    if not (is_one_picture or _is_settled_by_store(first.samplesperpixel, request)):
        raise InputError(
            f"its {first.samplesperpixel} planes could be frames or colours, as tifffile calls "
            "them colours unless it is told otherwise. Give a new store --axes nyx for frames or "
            "--axes cyx for one picture, or save the file with photometric='minisblack' for frames "
            "or with the axes SYX for one picture"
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
