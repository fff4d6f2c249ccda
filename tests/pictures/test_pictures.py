import io
import os
import re

import numpy as np
import pytest
import tifffile
from PIL import Image

from streampca import pictures
from streampca.errors import InputError
from streampca.pictures import Tile, charts, display, diverging
from streampca.pictures.axes import Axis
from streampca.pictures.contact_sheets import in_ascii
from streampca.pictures.scree import scree_plot
from streampca.recipe import Recipe
from streampca.search.image_files import write_image
from streampca.store.commit import Commit
from streampca.store.log import Store
from streampca.store.output_paths import Outputs
from streampca.store.snapshot import Snapshot

GREY = Recipe((2, 3), "uint8")


def folder(path):
    return Outputs(Snapshot(Store("memory://none"), Commit())).folder(path)


def shown(*arguments):
    return np.asarray(pictures.displayable(*arguments)).tolist()


def test_8_bit_pixels_are_shown_as_they_are_and_reconstructions_clipped():
    assert shown(np.arange(10, 16, dtype=np.uint8), GREY) == [[10, 11, 12], [13, 14, 15]]
    assert shown(np.array([-9, 0.4, 0.6, 254.6, 300, 7]), GREY) == [[0, 0, 1], [255, 255, 7]]


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("uint16", 60000, 60005), ("int16", -30000, 30000), ("float32", 0, 1e-30), ("f8", 0, 1e308)],
)
def test_other_types_are_stretched(dtype, low, high):
    row = np.linspace(low, high, 6).astype(dtype)
    assert shown(row, Recipe((2, 3), dtype)) == [[0, 51, 102], [153, 204, 255]]


def test_any_shape_is_shown():
    assert shown(np.arange(6), Recipe((1, 2, 3), "uint8")) == [[[0, 1, 2], [3, 4, 5]]]
    assert shown(np.arange(10), Recipe((1, 2, 5), "uint8")) == [[2, 7]]
    assert shown(np.ones(2), Recipe((1, 2), "float32")) == [[128, 128]]


def test_signed_values_are_blue_white_and_red_and_missing_ones_grey():
    picture = pictures.signed(np.array([-0.2, 0, 0.1, np.nan, 0.2, -0.1]), GREY)
    colors = np.asarray(picture).reshape(-1, 3)
    expected = [
        *(diverging.COLORS[i] for i in (0, 2, 3)),
        diverging.BLANK,
        *diverging.COLORS[:0:-3],
    ]
    np.testing.assert_allclose(colors, expected, atol=2)
    assert shown(np.array([0, np.nan]), Recipe((1, 2), "uint8")) == [
        [[0, 0, 0], list(display.BLANK)]
    ]


def test_a_hot_pixel_sets_the_scale_only_where_it_is_the_pattern():
    plane = np.random.default_rng(0).uniform(-1, 1, (100, 100))
    for hot, peak in ((10, 1), (100, 100)):
        plane[3, 4] = hot
        assert diverging.diverging(plane).peak == pytest.approx(peak, abs=0.01)


def test_channels_of_opposite_sign_do_not_cancel():
    vector, recipe = np.tile([1.0, 0, -1], 4), Recipe((2, 2, 3), "uint8")
    picture = pictures.signed(vector, recipe)
    corners = [picture.getpixel(at) for at in ((0, 0), (4, 0), (0, 4), (4, 4))]
    assert corners == [*diverging.COLORS[::-2], (255, 128, 0)]
    bands = diverging.component(np.tile([0.0, 3, 0, -2, 1, 4], 4), Recipe((2, 2, 6), "uint8"))
    assert (bands.note, bands.peak) == ("channels 1, 3, 4, 5", 4)


def test_one_pixel_of_a_large_image_shows_in_its_difference():
    values = np.zeros((600, 700, 3))
    values[301, 452, 1] = -7
    picture, peak, _ = diverging.difference(values.ravel(), Recipe(values.shape, "uint8"))
    assert (peak, picture.getpixel((452 // 3, 301 // 3))) == (7, diverging.COLORS[0])


def test_a_flat_row_is_a_line_that_keeps_its_peak_and_breaks_at_a_gap():
    row = np.zeros(50_000)
    row[12_501], row[30_000:40_000] = 5, np.nan
    is_ink = np.asarray(pictures.displayable(row, Recipe(row.shape, "f8")))[..., 0] < 200
    assert np.flatnonzero(is_ink[10]).mean() == pytest.approx(4 + 120 / 4, abs=1)
    assert is_ink[:, 10:70].any(axis=0).all()
    assert not is_ink[:, 80:96].any()


def test_a_chart_of_a_million_points_is_small_and_keeps_a_spike_and_a_hole():
    places = np.delete(np.arange(1_100_000), slice(600_000, 700_000))
    values = np.random.default_rng(0).normal(size=len(places))
    values[275_000] = 100
    svg = charts.line_chart(Axis("frame", places), values, "")
    path = re.findall(r' d="([^"]*h0)"', svg)[0]
    points = np.array(re.findall(r"[ML]([\d.]+) ([\d.]+)", path), float)
    assert len(svg) < 12_000
    assert path.count("M") == 2
    assert points[points[:, 1].argmin(), 0] == pytest.approx(56 + 308 / 4, abs=1)


def test_the_scree_plot_is_logarithmic_and_places_the_noise_floor():
    svg = scree_plot(np.array([1e4, 1e3, 1e2]), 2e4, 10.0, np.array([1.0, 0]))
    heights = sorted(map(float, re.findall(r'cy="([\d.]+)" r="2.6"', svg)))
    (floor,) = re.findall(r'd="M56 ([\d.]+)H364"[^>]*dasharray', svg)
    steps = np.diff([*heights[:3], float(floor), heights[3]])
    np.testing.assert_allclose(steps, steps.mean(), atol=0.11)
    assert "noise floor 10<" in svg
    assert "noise" not in scree_plot(np.array([1e-30]), 1e-30, None, None)


def test_sheet_enlarges_wraps_and_takes_any_caption():
    recipe = Recipe((4, 4, 3), "uint8")
    red = np.tile(np.uint8([255, 0, 0]), 16)
    captions = ["\udcff\0", "\u732b", "x" * 10**5, "a\n" * 99]
    page = pictures.sheet([[Tile(red, caption) for caption in captions] * 5], recipe)
    assert (np.asarray(page) == (255, 0, 0)).all(axis=2).sum() == 20 * 128 * 128
    assert page.width < 13 * 136
    assert in_ascii("caf\u00e9 \u732b\t") == r"cafe \u732b\t"
    assert np.asarray(pictures.sheet([], recipe)).min() < 128
    with pytest.raises(InputError, match="at most 2,000"):
        pictures.sheet([[Tile(red)] * 2001], recipe)


def test_save(tmp_path):
    picture = pictures.displayable(np.arange(6), GREY)
    pictures.save(picture, tmp_path / "new" / "a.PNG")
    assert os.listdir(tmp_path / "new") == ["a.PNG"]
    assert Image.open(tmp_path / "new" / "a.PNG").tobytes() == picture.tobytes()
    assert Image.open(io.BytesIO(pictures.encode(picture))).format == "PNG"
    with pytest.raises(InputError, match=r"must end with \.png"):
        pictures.save(picture, tmp_path / "a.txt")
    with pytest.raises(InputError, match="is a file"):
        folder(tmp_path / "new" / "a.PNG")
    with pytest.raises(InputError, match="Not a directory"):
        pictures.save(picture, tmp_path / "new" / "a.PNG" / "c" / "b.png")
    with pytest.raises(InputError, match=r"Use \.png"):
        pictures.save(Image.new("L", (1, 70000)), tmp_path / "tall.jpg")


@pytest.mark.parametrize(
    ("shape", "dtype", "suffix"),
    [
        ((4, 5), "uint8", ".png"),
        ((4, 5, 1), "uint8", ".png"),
        ((4, 5, 3), "uint8", ".png"),
        ((4, 5), "uint16", ".png"),
        ((4, 5, 3), "uint16", ".tif"),
        ((4, 5), "int16", ".tif"),
        ((4, 5, 2), "uint8", ".tif"),
        ((3, 5, 7), "float32", ".tif"),
        ((4, 5), "float64", ".tif"),
        ((20,), "int32", ".npy"),
    ],
)
def test_write_image_keeps_the_depth(tmp_path, shape, dtype, suffix):
    recipe = Recipe(shape, dtype)
    row = np.random.default_rng(0).normal(0, 200 if dtype == "uint8" else 50000, recipe.n_values)
    path = write_image(row, recipe, folder(tmp_path), "/x/stack.npy#17")
    assert path == f"{tmp_path}/stack-17{suffix}"
    read = np.asarray({".png": Image.open, ".tif": tifffile.imread, ".npy": np.load}[suffix](path))
    if "int" in dtype:
        row = row.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert read.dtype == dtype
    np.testing.assert_array_equal(read, row.astype(dtype).reshape(shape).squeeze())


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32"])
def test_a_reconstruction_of_sparse_counts_keeps_their_mean(tmp_path, dtype):
    recipe, rates = Recipe((20, 30), dtype), np.random.default_rng(0).normal(0.05, 0.1, 600)
    written = tifffile.imread(write_image(rates, recipe, folder(tmp_path), "rates"))
    np.testing.assert_array_equal(written, rates.astype("f4").reshape(20, 30))
    black = write_image(rates * 1e-6, recipe, folder(tmp_path), "black")
    assert np.asarray(Image.open(black)).dtype == dtype


def test_file_names_are_safe_and_never_collide(tmp_path):
    names = ["/a/3.pgm", "/b/3.pgm", "/b/3.pgm", "x.tar#../..", "..\\-rf", "\udcff", "\u732b" * 999]
    paths = [
        write_image(np.full(6, i), GREY, folder(tmp_path), name) for i, name in enumerate(names)
    ]
    assert sorted(paths) == sorted(map(str, tmp_path.iterdir()))
    assert [Image.open(path).getpixel((0, 0)) for path in paths] == list(range(len(names)))
    assert not any(os.path.basename(path)[0] in ".-" for path in paths)
