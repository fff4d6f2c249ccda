"""The steps of a transform that make each value from one pixel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg.slabs import tiles
from streampca.pca.transforms.functions import PIXELWISE


@dataclass(frozen=True, eq=False)
class Pixelwise:
    """A `Converter` for a run of the columns, which holds their factors ready for use."""

    dtype: np.dtype[Any]
    function: str
    scales: Array | None  # The factors, unless they are only 0 and 1.
    kept_bits: Array | None  # All ones, or 0 at a masked pixel. Unlike a product, it clears a NaN.

    @classmethod
    def of(
        cls, stored: np.dtype[Any], dtype: np.dtype[Any], function: str, factors: Array | None
    ) -> "Pixelwise":
        scales = kept_bits = None
        if factors is not None and factors.dtype.kind == "f":
            scales = factors.astype(dtype)
        if factors is not None and (stored.kind == "f" or scales is None) and not factors.all():
            kept_bits = -(factors != 0).astype(f"u{dtype.itemsize}")
        return cls(dtype, function, scales, kept_bits)

    @property
    def is_idle(self) -> bool:
        return self.scales is None and self.kept_bits is None and self.function not in PIXELWISE

    def columns(self, run: slice) -> "Pixelwise":
        scales, kept_bits = (a if a is None else a[run] for a in (self.scales, self.kept_bits))
        return Pixelwise(self.dtype, self.function, scales, kept_bits)

    def write(self, pixels: Array, out: Array) -> Array:
        """`out` may be the pixels themselves."""
        with np.errstate():  # It restores the size.
            np.setbufsize(1024)  # NumPy would copy shorter rows through its usual buffer.
            for rows, run in tiles(pixels.shape):
                self.columns(run).write_tile(pixels[rows, run], out[rows, run])
        return out

    def write_tile(self, values: Array, out: Array) -> None:
        """The first step reads the pixels, and the others work in place."""
        if values.dtype != out.dtype or self.function in PIXELWISE:
            out[...], values = values, out
        if self.function in PIXELWISE:
            PIXELWISE[self.function].forward(out)
        if self.scales is not None:
            values = np.multiply(values, self.scales, out=out)
        if (bits := self.kept_bits) is not None:
            np.bitwise_and(values.view(bits.dtype), bits, out=out.view(bits.dtype))
        elif values is not out:
            out[...] = values
