"""Writing an image as a file that keeps the store's depth."""

import io

import numpy as np
from PIL import Image

from streampca.arrays import Array
from streampca.pictures import encode
from streampca.recipe import Recipe
from streampca.store.output_paths import Folder

_MOST_SHIFT = 0.01  # As a share of the values' mean size.
_NOISE = 1e-4  # Of a count. A black image is rebuilt only to the model's precision.


def write_image(pixels: Array, recipe: Recipe, folder: Folder, name: str) -> str:
    """Write one row in the store's own type, named after the image `name`. Returns where.

    Integers are rounded and clipped. 8-bit grey or RGB and 16-bit grey go to PNG, other pictures
    to TIFF, and flat rows to .npy. Sparse counts, which rounding would spoil, are float32.
    Masked pixels are NaN among floats, and 0 among integers.
    """
    exact = np.asarray(pixels).reshape(recipe.shape)
    values = _cast(exact, np.dtype(recipe.dtype))
    if values.dtype.kind != "f" and _is_spoilt_by_rounding(exact):
        values = exact.astype(np.float32)
    if values.ndim == 3 and recipe.n_channels == 1:
        values = values[..., 0]
    if values.ndim == 1:
        buffer, suffix = io.BytesIO(), ".npy"
        np.save(buffer, values)
    elif (values.dtype.name, recipe.n_channels) in (("uint8", 1), ("uint8", 3), ("uint16", 1)):
        buffer, suffix = io.BytesIO(encode(Image.fromarray(values))), ".png"
    else:
        import tifffile

        buffer, suffix = io.BytesIO(), ".tif"
        tifffile.imwrite(
            buffer,
            values,
            photometric="rgb" if recipe.n_channels == 3 else "minisblack",
            planarconfig="contig" if values.ndim == 3 else None,
        )
    return folder.add(buffer.getvalue(), name, suffix)


def _is_spoilt_by_rounding(values: Array) -> bool:
    """Whether the values are mostly fractions of one count, and rounding would move their mean."""
    values = values[~np.isnan(values)]
    if not len(values) or (level := np.abs(values).mean()) >= 1:
        return False
    return bool(abs(np.rint(values).mean() - values.mean()) > max(_MOST_SHIFT * level, _NOISE))


def _cast(values: Array, dtype: np.dtype[np.generic]) -> Array:
    if values.dtype == dtype:
        return values
    if dtype.kind == "f":
        peak = float(np.finfo(dtype.name).max)
        return np.clip(values.astype(np.float64), -peak, peak).astype(dtype)
    limits = np.iinfo(dtype.name)
    # The largest 64-bit integer rounds up as a float, and would then wrap round.
    top = limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
    return np.clip(np.rint(np.nan_to_num(values.astype(np.float64))), limits.min, top).astype(dtype)
