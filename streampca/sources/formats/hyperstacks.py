"""The axes that a TIFF's description gives its planes: ImageJ's, OME's or tifffile's own."""

import contextlib
import json
import math
from typing import IO, Any

from streampca.sources.decoding import Request
from streampca.sources.formats import ome_tiff, tiff_doubts
from streampca.sources.formats.tiff_series import PAGE, SERIES, Series, Spacing, X, Y
from streampca.sources.formats.variables import Axis

_TIFFFILES_IMAGEJ = "1.11a"  # The version that it claims to be.
_IMAGEJ_SIZES = {"c": "channels", "z": "slices", "t": "frames"}
_IMAGEJ_CHANNEL_KEYS = {"Labels", "LUTs", "Ranges"}  # Nobody gives these to a movie's frames.
_SHAPED_LETTERS = {"y": "y", "x": "x", "c": "c", "s": "c"}


def find(tif: Any, file: IO[bytes], n_planes: int, request: Request) -> list[Series]:
    """The file's series, or none where it does not say how its `n_planes` are arranged."""
    found = _described(tif, file, n_planes)
    return [tiff_doubts.settled(found[0], tif.pages.first, request)] if len(found) == 1 else found


def _described(tif: Any, file: IO[bytes], n_planes: int) -> list[Series]:
    first = tif.pages.first
    if first.is_ome and (found := ome_tiff.series(file, first, n_planes)):
        return found
    if first.is_imagej:
        return _of_imagej(tif.imagej_metadata, first, n_planes)
    if (first.shaped_description or "").startswith("{"):
        with contextlib.suppress(ValueError, KeyError, TypeError):  # Its pages are still pictures.
            return _of_shaped(tif, n_planes)
    return []


def _of_imagej(metadata: dict[str, Any], first: Any, n_planes: int) -> list[Series]:
    order = str(metadata.get("order", "")).lower()  # The fastest axis first.
    names = order[::-1] if sorted(order) == sorted(_IMAGEJ_SIZES) else "tzc"
    sizes = {name: int(metadata.get(_IMAGEJ_SIZES[name], 1)) for name in names}
    if first.samplesperpixel == sizes["c"] and n_planes < math.prod(sizes.values()):
        sizes["c"] = 1  # Bio-Formats declares a page's own samples as channels.
    if min(sizes.values()) < 1:
        return []
    unit = _imagej_unit(metadata, "unit", "")
    axes = {
        "t": Axis("t", "n").with_steps(
            sizes["t"], _number(metadata, "finterval"), _imagej_unit(metadata, "tunit", "s")
        ),
        "z": Axis("z", "n").with_steps(
            sizes["z"], _number(metadata, "spacing"), _imagej_unit(metadata, "zunit", unit)
        ),
        "c": Axis("c", "c"),
    }
    if isinstance(labels := metadata.get("Labels"), list) and len(labels) == sizes["c"]:
        axes["c"] = axes["c"].with_values(labels)
    spacings = (
        _imagej_spacing(first, "YResolution", _imagej_unit(metadata, "yunit", unit)),
        _imagej_spacing(first, "XResolution", unit),
    )
    is_doubtful = (
        metadata.get("ImageJ") == _TIFFFILES_IMAGEJ
        and metadata.get("mode", "grayscale") == "grayscale"
        and not _IMAGEJ_CHANNEL_KEYS & metadata.keys()
    )
    series = Series(tuple(axes[name] for name in names), tuple(sizes.values()), None, spacings)
    return [series._replace(is_doubtful=is_doubtful).squeezed()]


def _number(metadata: dict[str, Any], key: str) -> float:
    value = metadata.get(key)
    return float(value) if isinstance(value, int | float) else 0.0


def _imagej_unit(metadata: dict[str, Any], key: str, default: str) -> str:
    """ImageJ's description is ASCII, so it spells the micro sign as an escape."""
    return str(metadata.get(key, default)).replace("\\u00B5", "\u00b5")


def _imagej_spacing(page: Any, tag: str, unit: str) -> Spacing:
    resolution = page.tags.valueof(tag)  # Pixels over units, as a fraction.
    if not (unit and isinstance(resolution, tuple) and resolution[0]):
        return Spacing()
    return Spacing(resolution[1] / resolution[0], unit)


def _shaped_axes(tif: Any, n_planes: int) -> tuple[list[str], tuple[int, ...]]:
    """The names and shape of the first array. Channels that were appended gain a first axis."""
    first = tif.pages.first
    metadata = json.loads(first.shaped_description)
    names, shape = list(str(metadata.get("axes", "")).lower()), tuple(map(int, metadata["shape"]))
    if "c" not in names:
        return names, shape
    if len(names) == len(shape) - 1:  # `contiguous=True` updates only the shape.
        names = [SERIES.name, *names]
    if shape[-1] == 1 != first.shape[-1]:  # A page has no axis for a single sample.
        names, shape = names[:-1], shape[:-1]
    n_each = math.prod(shape[: -len(first.shape)])
    if 1 < n_each < n_planes and not n_planes % n_each:
        starts = map(tif.pages.get, range(n_each, n_planes, n_each))
        if all(page.shaped_description == first.shaped_description for page in starts):
            return [SERIES.name, *names], (n_planes // n_each, *shape)
    return names, shape


def _of_shaped(tif: Any, n_planes: int) -> list[Series]:
    """tifffile's own description, where it covers the whole file."""
    first, (names, shape) = tif.pages.first, _shaped_axes(tif, n_planes)
    n_outer = len(shape) - len(first.shape)
    if n_outer < 0 or math.prod(shape[:n_outer]) != n_planes:
        return []
    if len(names) != len(shape):
        axes = (PAGE,) if n_outer == 1 else (Axis("", "n"),) * n_outer
        has_samples = first.samplesperpixel > 1
        return [Series(axes, shape[:n_outer], are_sides_known=has_samples, is_doubtful=True)]
    named = [Axis(name, _SHAPED_LETTERS.get(name, "n")) for name in names]
    is_placed = (
        names.count("y") == names.count("x") == 1 and "Y" in first.axes and "X" in first.axes
    )
    rows, columns = (
        (named[n_outer + first.axes.index(side)] for side in "YX") if is_placed else (Y, X)
    )
    return [Series(tuple(named[:n_outer]), shape[:n_outer], sides=(rows, columns))]
