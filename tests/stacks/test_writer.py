"""The stack writer, against NumPy's transposition and each format's usual reader."""

import itertools

import numpy as np
import pytest
import tifffile
import xarray

from streampca.grids import Dimension, Grid
from streampca.stacks import imagej, named, order, row_order, write_stack

SIZES = {"n": 7, "y": 4, "x": 5, "c": 3}


def write(path, grid, values):
    rows = values.transpose(row_order(grid)).reshape(grid.n_images, -1)
    write_stack(path, grid, np.array_split(rows, 3))


def values_on(grid):
    return np.random.default_rng(0).random(grid.shape, np.float32)


def plain(letters):
    return Grid(tuple(Dimension("", letter, SIZES[letter]) for letter in letters))


@pytest.mark.parametrize("slab_values", [11, 64, 10**6])
def test_every_order_of_axes_is_kept(tmp_path, monkeypatch, slab_values):
    monkeypatch.setattr(order, "SLAB_VALUES", slab_values)
    for letters in [*itertools.permutations("nyxc"), "nyxn", "cnn", "nc"]:
        write(tmp_path / "a.npy", grid := plain(letters), values := values_on(grid))
        np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), values, strict=True)
    assert [file.name for file in tmp_path.iterdir()] == ["a.npy"]


FIELD = Grid(
    (
        Dimension("band", "c", 2, np.array(["rød", "blå"])),
        Dimension("lat", "y", 4, np.arange(4) * 0.5, {"units": "µm"}),
        Dimension("lon", "x", 5, np.arange(5) * 0.25, {"units": "µm"}),
        Dimension("time", "n", 6, np.arange(6) * 2, {"units": "days since 2000-01-01"}),
    ),
    "group/sst",
    {"units": "K"},
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.nc", "a.h5", "a.zarr"])
def test_xarray_finds_coordinates_and_units(tmp_path, monkeypatch, name):
    monkeypatch.setattr(order, "SLAB_VALUES", 100)
    write(tmp_path / name, FIELD, values := values_on(FIELD))
    with xarray.open_dataarray(tmp_path / name, decode_times=False) as found:
        assert (found.name, found.attrs) == ("sst", {"units": "K"})
        assert found.dims == ("band", "lat", "lon", "time")
        np.testing.assert_array_equal(found.values, values, strict=True)
        for axis in FIELD.dimensions:
            assert found[axis.name].values.tolist() == axis.coordinate.tolist()
            assert found[axis.name].attrs == axis.attributes


@pytest.mark.parametrize("most_bytes", [imagej._MOST_BYTES, 0])
def test_a_tiff_is_a_hyperstack_with_its_scales(tmp_path, monkeypatch, most_bytes):
    monkeypatch.setattr(imagej, "_MOST_BYTES", most_bytes)
    write(tmp_path / "a.tif", FIELD, values := values_on(FIELD))
    with tifffile.TiffFile(tmp_path / "a.tif") as tif:
        assert (tif.series[0].axes, len(tif.pages)) == ("TCYX", 12 if most_bytes else 1)
        np.testing.assert_array_equal(tif.asarray(), values.transpose(3, 0, 1, 2))
        assert tif.pages.first.resolution == (4, 2)
        told = [tif.imagej_metadata[key] for key in ("finterval", "tunit", "unit", "vunit")]
        assert told == [2, "days", "\\u00B5m", "K"]


@pytest.mark.parametrize(
    ("letters", "axes", "places"),
    [("nnyx", "TZYX", (0, 1, 2, 3)), ("nnc", "CYX", (2, 0, 1)), ("nc", "YX", (0, 1))],
)
def test_a_tiff_has_pages_for_scans_and_spectra(tmp_path, letters, axes, places):
    write(tmp_path / "a.tif", grid := plain(letters), values := values_on(grid))
    with tifffile.TiffFile(tmp_path / "a.tif") as tif:
        assert tif.series[0].axes == axes
        np.testing.assert_array_equal(tif.asarray(), values.transpose(places))


def test_all_names_differ_and_the_sources_own_are_kept():
    axes = [*plain("nnyx").dimensions, Dimension("image", "c", 2)]
    grid = named(Grid(tuple(axes), "x"))
    assert [axis.name for axis in grid.dimensions] == ["image_2", "image_3", "y", "x", "image"]
    assert grid.name == "x_2"


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.nc", "a.zarr"])
def test_a_failure_leaves_the_earlier_stack(tmp_path, name):
    def contents():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    def failing():
        yield np.ones((2, 20))
        raise KeyboardInterrupt

    write(tmp_path / name, grid := plain("nyx"), values_on(grid))
    before = contents()
    with pytest.raises(KeyboardInterrupt):
        write_stack(tmp_path / name, grid, failing())
    assert contents() == before
