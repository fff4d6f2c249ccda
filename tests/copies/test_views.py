import numpy as np
import pytest
from PIL import Image, ImageOps

from streampca.recipe import Recipe
from streampca.recognition.copies.views import N_TURNS, turned, views

pytestmark = pytest.mark.filterwarnings("error")


def noise(*shape):
    return np.random.default_rng(0).integers(40, 216, shape, np.uint8)


def view(picture, side=32):
    planes, boxes = views(picture.reshape(1, -1), Recipe(picture.shape, picture.dtype), side)
    assert planes.shape == (1, side, side)
    assert planes.dtype == np.float32
    return planes[0], boxes[0]


def test_the_turns_are_all_quarter_turns_and_mirrors():
    picture = noise(5, 5)
    expected = {np.rot90(one, k).tobytes() for one in (picture, picture.T) for k in range(4)}
    assert {turned(picture, turn).tobytes() for turn in range(N_TURNS)} == expected


@pytest.mark.parametrize("shape", [(32, 32, 3), (50, 90, 3), (20, 24)])
def test_it_is_pillows_grey_and_resizing(shape):
    picture = noise(*shape)
    expected = Image.fromarray(picture).convert("F").resize((32, 32), Image.Resampling.BILINEAR)
    plane, box = view(picture)
    np.testing.assert_allclose(plane, expected, atol=1e-3)
    assert box.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("frames", [[((4, 4), 255)], [((0, 16), 0)], [((3, 3), 255), ((5, 5), 0)]])
def test_frames_and_bars_are_trimmed(frames):
    framed = picture = noise(32, 32)
    for widths, level in frames:
        framed = np.asarray(ImageOps.expand(Image.fromarray(framed), widths, level))
    plane, box = view(framed)
    left, top = np.sum([widths for widths, _ in frames], axis=0)
    np.testing.assert_allclose(box * (framed.shape[::-1] * 2), [left, top, left + 32, top + 32])
    np.testing.assert_allclose(plane, picture, atol=1e-3)


def test_a_white_sky_stays_even_inside_a_white_frame():
    picture = noise(32, 32)
    picture[:12] = 255
    for one in (picture, np.pad(picture, 4, constant_values=255)):
        np.testing.assert_allclose(view(one)[0], picture, atol=1e-3)


@pytest.mark.parametrize(("dtype", "gain"), [("uint16", 16), ("float32", 1e-9), ("float64", 5e305)])
def test_any_depth_fills_the_range(dtype, gain):
    picture = noise(32, 32).astype(float)
    plane = view((picture * gain).astype(dtype))[0]
    np.testing.assert_allclose(plane, (picture - 40) * 255 / 175, atol=1e-3)


def test_hot_and_missing_pixels_leave_the_others_alone():
    picture = noise(32, 32).astype(np.float32)
    expected = (picture - 40) * 255 / 175
    picture[9, 9:12] = 65535, np.nan, np.inf
    expected[9, 9] = 255
    expected[9, 10:12] = expected[np.isfinite(picture)].mean()
    np.testing.assert_allclose(view(picture)[0], expected, atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (7,), (300, 2, 5)])
@pytest.mark.parametrize("value", [3.0, np.nan])
def test_a_blank_of_any_shape_is_black(shape, value):
    assert not view(np.full(shape, value))[0].any()
