"""The norms of stored rows, against float64 about each row's average."""

import numpy as np
import pytest

from streampca.pca.encoding import LEVEL, Encoder
from streampca.pca.linalg.norms import norms


def hard_rows(dtype, n_values):
    """Noise over the whole range; then the extremes, flat and with one value a step off."""
    is_float = np.dtype(dtype).kind == "f"
    low, high = (-1e30, 1e30) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    rows = np.random.default_rng(0).uniform(low, high, (6, n_values)).astype(dtype)
    rows[1] = high * 0.9 + rows[1] / 40
    rows[2:4], rows[4:] = high, low
    rows[3, 7] = np.nextafter(rows[3, 7], rows[4, 7]) if is_float else high - 1
    rows[5, 0] = np.nextafter(rows[5, 0], rows[2, 0]) if is_float else low + 1
    return rows


@pytest.mark.parametrize("n_values", [100, 515, 1 << 18])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
def test_norms_do_not_cancel_or_overflow(dtype, n_values):
    rows = hard_rows(dtype, n_values)
    shifted = rows.astype(np.float64) - rows[:, :1]
    exact = np.c_[rows.mean(axis=1, dtype=np.float64), shifted.std(axis=1)] * n_values**0.5
    # As a store's chunks are read, with an explicit byte order.
    stored = np.frombuffer(rows.tobytes(), rows.dtype.newbyteorder("<")).reshape(rows.shape)
    np.testing.assert_allclose(norms(stored, 4.0), exact / 4, rtol=1e-9)


def test_only_a_flat_image_has_no_spread_in_its_code():
    rows = np.zeros((2, 8))
    rows[1, 0] = -1e-60
    (codes,) = Encoder(np.zeros(8), np.eye(1, 8, dtype=np.float32), 1.0).encode([rows], 2)
    np.testing.assert_array_equal(np.sign(codes[:, LEVEL:]), [[0, 0], [-1, 1]])
