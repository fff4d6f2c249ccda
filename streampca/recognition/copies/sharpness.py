"""Which of two copies of a picture has the finer detail.

Resampling weakens the finest detail that the smaller picture can hold, whichever way it goes. So a
thumbnail has less of it than its original, and an original has more than its enlargement.
"""

import numpy as np

from streampca.arrays import Array
from streampca.sources.preprocess.color import LUMA

_N_LINES = 128  # Rows and columns that are sampled.
_COARSE = slice(1, 16)  # Frequencies that no resampling touches. They measure the contrast.
_FINEST = 0.7  # The finest detail starts at this share of the smaller picture's highest frequency.
# The power there is about 0.5 of the larger picture's after shrinking, and 2 where the larger is an
# enlargement. That was measured on scikit-image's photographs and on wallpapers, saved as JPEG.
_SHARPER = 1.1
_SHARPER_AT_ONE_SIZE = 1.5  # Chosen, as the noise of compressing again can add over a tenth.

Spectra = tuple[Array, Array]


def spectra(pixels: Array) -> Spectra:
    """The power at each frequency along the shorter and the longer side of (H, W[, 3]) pixels."""
    from scipy.fft import dct

    def power(rows: Array) -> Array:
        lines = rows[((np.arange(_N_LINES) + 0.5) / _N_LINES * len(rows)).astype(int)]
        grey = lines @ LUMA if lines.ndim == 3 else lines.astype(np.float64)
        return np.asarray(np.square(dct(grey, norm="forward")).mean(axis=0))

    shorter, longer = sorted(map(power, (pixels, pixels.swapaxes(0, 1))), key=len)
    return shorter, longer


def is_sharper(smaller: Spectra, larger: Spectra) -> bool:
    """Of two pictures that show about the same extent. They may also have one size."""
    bands = [slice(round(_FINEST * len(side)), len(side)) for side in smaller]
    finest, coarse = np.zeros(2), np.zeros(2)
    for place, picture in enumerate((smaller, larger)):
        finest[place] = sum(side[band].sum() for side, band in zip(picture, bands, strict=True))
        coarse[place] = sum(side[_COARSE].sum() for side in picture)
    least = _SHARPER_AT_ONE_SIZE if len(smaller[1]) == len(larger[1]) else _SHARPER
    return bool(finest[0] * coarse[1] > least * finest[1] * coarse[0])
