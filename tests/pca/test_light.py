"""`--transform light`."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from streampca.pca.transforms.transform import Transform

SHAPES = [(1, 1), (1, 9), (6, 5), (30, 40, 3), (300, 200), (3, 20_000)]


def pictures(shape, n_images=3):
    return np.random.default_rng(0).uniform(20, 200, (n_images, np.prod(shape))).astype(np.float32)


def test_faces_are_recognised_under_gradients_and_shadows_where_pixels_fail(orl, no_fsync):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "lighting.py"))
    found = example["measure"](orl, range(5))
    (pixels_even, *pixels_bad), (even, *bad) = found["none"], found["light"]
    assert pixels_even == 90
    assert max(pixels_bad) < 40
    assert min(bad) >= even - 5
    assert np.mean(bad) >= pixels_even - 5


@pytest.mark.parametrize("shape", SHAPES)
def test_a_vector_depends_on_neither_the_gain_nor_the_other_images(shape):
    light, rows = Transform(shape, "light"), pictures(shape)
    vectors = light(rows)
    assert shape == (1, 1) or vectors.std(axis=1).min() > 0.1
    np.testing.assert_array_equal(light(rows[1:2]), vectors[1:2])
    np.testing.assert_allclose(light(rows * 1e-20), vectors, atol=1e-3)
    np.testing.assert_allclose(light(np.ones_like(rows[:2]) * [[0], [7]]), 0, atol=1e-3)


@pytest.mark.parametrize("shape", [(30, 40, 3), (300, 200)])
def test_masked_and_missing_pixels_have_no_part_and_leave_no_outline(shape):
    kept = np.ones(shape, np.uint8)
    kept[: shape[0] // 2, : shape[1] // 2] = kept[-3, -3] = 0
    kept, rows = kept.ravel(), pictures(shape)
    rows[0] = 50
    masked = Transform(shape, "light", kept)(rows)
    np.testing.assert_allclose(masked[0], 0, atol=1e-3)
    np.testing.assert_array_equal(Transform(shape, "light", kept)(np.where(kept, rows, 9)), masked)
    missing = Transform(shape, "light")(np.where(kept, rows, np.nan))
    np.testing.assert_array_equal(missing, np.where(kept, masked, np.nan))


def test_the_size_of_a_picture_hardly_matters():
    large = np.exp(20 * gaussian_filter(np.random.default_rng(0).normal(size=(512, 384)), 10))

    def eighth(picture):
        return picture.reshape(64, 8, 48, 8).mean(axis=(1, 3)).reshape(1, -1)

    of_large = eighth(Transform(large.shape, "light")(large.reshape(1, -1)))
    assert np.corrcoef(of_large, Transform((64, 48), "light")(eighth(large)))[0, 1] > 0.99
