import io
import os

import numpy as np
import pytest
import tifffile
from PIL import Image

from streampca import pictures
from streampca.errors import InputError
from streampca.pictures import Tile
from streampca.pictures.contact_sheets import in_ascii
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
    assert shown(np.arange(5), Recipe((5,), "uint8")) == [[0, 1, 2], [3, 4, 4]]
    assert shown(np.arange(6), Recipe((1, 2, 3), "uint8")) == [[[0, 1, 2], [3, 4, 5]]]
    assert shown(np.arange(10), Recipe((1, 2, 5), "uint8")) == [[2, 7]]
    assert shown(np.ones(2), Recipe((1, 2), "float32")) == [[128, 128]]


def test_signed_puts_zero_at_mid_grey():
    picture = pictures.signed(np.array([-0.2, 0, 0.1, 0, 0, 0]), GREY)
    assert np.asarray(picture)[0].tolist() == [0, 128, 191]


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
