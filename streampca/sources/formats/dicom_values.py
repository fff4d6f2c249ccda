"""From the numbers in a DICOM frame to what they stand for: real units, or colours."""

from typing import Any

import numpy as np
from pydicom.pixels import processing

from streampca.arrays import Array
from streampca.sources.formats.packing import float_for

_LEAST_HOUNSFIELD = -1024  # Air is -1000, and scanners cut their noise off here.


def frame_header(header: Any, number: int, group: str) -> Any:
    """What holds a frame's elements of one kind. An enhanced file has them in functional groups."""
    for name, place in (("PerFrame", number), ("Shared", 0)):
        items = header.get(f"{name}FunctionalGroupsSequence") or ()
        if place < len(items) and (found := items[place].get(group)):
            return found[0]
    return header


def real_values(stored: Array, header: Any, number: int) -> tuple[Array, int | None]:
    """A frame's values, and their white if that is not their type's maximum.

    MONOCHROME1 and windows only say how to show the values, so they change nothing.
    """
    stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return processing.apply_color_lut(stored, header), None
    if stored.ndim == 2:
        if header.get("ModalityLUTSequence"):
            # pydicom subtracts the table's first input in the values' own type, which may overflow.
            looked_up = processing.apply_modality_lut(stored.astype(np.int64), header)
            return looked_up.astype(np.float32), None
        factors = _factors(frame_header(header, number, "PixelValueTransformationSequence"))
        # Screenshots and scanned film have to give factors, which then change nothing.
        if factors and (stored.itemsize > 1 or factors != (1, 0)):
            return _rescaled(stored, *factors, header), None
    is_partly_used = stored.dtype == np.uint16 and header.BitsStored < 16
    return stored, 2**header.BitsStored - 1 if is_partly_used else None


def _factors(header: Any) -> tuple[float, float] | None:
    slope, intercept = header.get("RescaleSlope"), header.get("RescaleIntercept")
    if (dose_scale := header.get("DoseGridScaling")) is not None:
        return float(dose_scale), 0.0  # A dose has this in their place, and each plan its own.
    if slope is None and intercept is None:
        return None
    return float(1 if slope is None else slope), float(intercept or 0)


def _rescaled(stored: Array, slope: float, intercept: float, header: Any) -> Array:
    """Floats even where the factors are whole, because the next slice's may not be."""
    dtype = float_for(stored.dtype)
    if slope == 1 and intercept.is_integer():  # The usual case needs no float64 to be exact.
        values = stored.astype(dtype)
        values += intercept
    else:
        exact = np.multiply(stored, slope, dtype=np.float64)
        exact += intercept
        values = exact.astype(dtype, copy=False)
    # Padding that is darker than air marks what a CT scanner did not see. Any other padding value
    # is also that of real air, or of a background whose outline is part of the picture.
    ends = _padding(header, stored.dtype) if header.get("Modality") == "CT" else []
    if ends and max(end * slope + intercept for end in ends) < _LEAST_HOUNSFIELD:
        np.putmask(values, (stored >= min(ends)) & (stored <= max(ends)), np.nan)
    return values


def _padding(header: Any, dtype: np.dtype[Any]) -> list[int]:
    """The ends of the padding's range. Many files write -2000 as the unsigned 63536.

    Lossy coding blurs the padding, so that its value would mark only a scatter of it.
    """
    if header.get("PixelPaddingValue") is None or header.get("LossyImageCompression") == "01":
        return []
    ends = (header.PixelPaddingValue, header.get("PixelPaddingRangeLimit"))
    return [np.array(end).astype(dtype).item() for end in ends if isinstance(end, int)]
