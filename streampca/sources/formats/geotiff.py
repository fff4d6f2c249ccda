"""A GeoTIFF's tags: where its pixels lie, its value for no data, and its scales and offsets."""

from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.sources.formats import packing
from streampca.sources.formats.tiff_series import Spacing

_METADATA_TAG, _NODATA_TAG = 42112, 42113
_PIXEL_SCALE_TAG, _TIE_POINT_TAG, _MATRIX_TAG, _KEYS_TAG = 33550, 33922, 34264, 34735
_MODEL_KEY, _RASTER_KEY, _ANGLE_KEY, _LENGTH_KEY = 1024, 1025, 2054, 3076
_GEOGRAPHIC, _PIXEL_IS_POINT, _DEGREES = 2, 2, 9102
_LENGTHS = {9001: "m", 9002: "ft", 9003: "US_survey_foot"}  # By EPSG code.
_MOST_EXACT = 2**53  # float64 holds every whole number up to this.
# With an offset of so many steps of the scale, float32 still gives 16-bit data 1/16 of a step.
_MOST_FLOAT32_OFFSET = 2**19
_STRIP_VALUES = 2**18


class Bands(NamedTuple):
    """How a page's bands are packed."""

    packings: list[packing.Packing]  # One for each band, or one for all.
    dtype: np.dtype[Any]  # The smallest float that keeps the values apart.

    def of(self, bands: slice) -> "Bands":
        return self._replace(packings=self.packings[bands]) if len(self.packings) > 1 else self

    def unpacked(self, pixels: Array) -> Array:
        """(H, W, C) floats, with NaN where there is no data."""
        out, step = np.empty(pixels.shape, self.dtype), max(1, _STRIP_VALUES // pixels[0].size)
        for top in range(0, len(pixels), step):
            for first, own in enumerate(self.packings):
                part = np.s_[top : top + step, :, first :: len(self.packings)]
                out[part] = own.unpack(pixels[part])
                if pixels.dtype.name.endswith("int64") and (own.scale, own.offset) == (1, 0):
                    _check_exact(out[part])
        return out


def _check_exact(values: Array) -> None:
    if (np.abs(values) >= _MOST_EXACT).any():
        raise InputError("it has a nodata value, and whole numbers too large for a float to hold")


def is_raster(page: Any) -> bool:
    return bool(page.is_geotiff or _METADATA_TAG in page.tags or _NODATA_TAG in page.tags)


def spacings(page: Any) -> tuple[Spacing, Spacing] | None:
    """The pixels' centres down and across, unless the raster is turned, warped or not placed."""
    if not page.is_geotiff:
        return None
    tags = (_PIXEL_SCALE_TAG, _TIE_POINT_TAG, _MATRIX_TAG, _KEYS_TAG)
    scale, tie, matrix, entries = (np.ravel(page.tags.valueof(tag, ())).tolist() for tag in tags)
    if len(scale) >= 2 and len(tie) == 6:
        across, down = scale[0], -scale[1]
        left, top = tie[3] - tie[0] * across, tie[4] - tie[1] * down
    elif len(matrix) == 16 and not (matrix[1] or matrix[4]):
        across, down, left, top = matrix[0], matrix[5], matrix[3], matrix[7]
    else:
        return None
    keys = dict(zip(entries[4::4], entries[7::4], strict=False))  # Each has four numbers.
    north = east = _LENGTHS.get(keys.get(_LENGTH_KEY, 0), "")
    if keys.get(_MODEL_KEY) == _GEOGRAPHIC and keys.get(_ANGLE_KEY, _DEGREES) == _DEGREES:
        north, east = "degrees_north", "degrees_east"
    half = 0 if keys.get(_RASTER_KEY) == _PIXEL_IS_POINT else 0.5  # From a corner to the centre.
    return Spacing(down, north, top + half * down), Spacing(across, east, left + half * across)


def packing_of(page: Any) -> Bands | None:
    """None where the page's values stand for themselves."""
    if _METADATA_TAG not in page.tags and _NODATA_TAG not in page.tags:
        return None
    try:
        missing, (scales, offsets) = {"_FillValue": _nodata(page)}, _scales_and_offsets(page)
    except (ValueError, LookupError, SyntaxError):  # The last is XML's.
        raise InputError("its GDAL nodata, scale or offset is damaged") from None
    pairs = list(zip(scales, offsets, strict=True))
    pairs = pairs[:1] if len(set(pairs)) == 1 else pairs
    scalings = [{"scale_factor": scale, "add_offset": offset} for scale, offset in pairs]
    found = (
        packing.packing_of(missing | scaling, page.dtype)
        for scaling in ([{}] if pairs == [(1, 0)] else scalings)
    )
    if not (packings := list(filter(None, found))):
        return None
    is_far = (np.abs(offsets) > _MOST_FLOAT32_OFFSET * np.abs(scales)).any()
    return Bands(packings, np.dtype("f8") if is_far else packing.float_for(page.dtype))


def _nodata(page: Any) -> float | None:
    """tifffile's own `nodata` is 0 both where there is none and where it cannot be cast."""
    if not (text := page.tags.valueof(_NODATA_TAG, "").strip().replace(",", ".")):
        return None
    value = int(text) if text.lstrip("-").isdecimal() else float(text)
    if page.dtype.kind == "f":
        limit = float(np.finfo(page.dtype).max)
        if abs(abs(value) / limit - 1) < 1e-5:  # The limit, as ArcGIS rounds it: -3.40282e+38.
            return limit if value > 0 else -limit
    return value


def _scales_and_offsets(page: Any) -> tuple[Array, Array]:
    from xml.etree import ElementTree

    by_role = {"scale": np.ones(page.samplesperpixel), "offset": np.zeros(page.samplesperpixel)}
    xml = page.tags.valueof(_METADATA_TAG, "")
    if any(f'"{role}"' in xml for role in by_role):
        for item in ElementTree.fromstring(xml):
            if (values := by_role.get(item.get("role", ""))) is not None:
                values[int(item.get("sample", 0))] = float(item.text or "")
    return by_role["scale"], by_role["offset"]
