"""NetCDF, CF Zarr, OME-Zarr and xarray's objects. xarray is the oracle."""

import io

import dask.array as da
import fsspec
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from eofs.examples import example_data_path

from streampca.errors import InputError
from streampca.recipe import Recipe
from streampca.sources import Listing, Queries
from tests.sources.helpers import noise, put, read_rows, take

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
KELVIN = 270 + noise(5, 6, 9, dtype="float64") / 10
KELVIN[2, 3, 4] = np.nan
FORMS = {
    "classic.nc": {"engine": "scipy"},
    "records.nc": {"engine": "scipy", "unlimited_dims": ["time"]},
    "hdf5.nc": {"engine": "h5netcdf"},
    "2.zarr": {"zarr_format": 2},
    "3.zarr": {"zarr_format": 3},
}
ENCODINGS = {
    "packed": {"dtype": "i2", "scale_factor": 0.001, "add_offset": 275.0, "_FillValue": -32767},
    "filled": {"dtype": "f4", "_FillValue": -999.0},
}


def field(values=KELVIN):
    """Only the attributes of its coordinates say what the picture's axes are."""
    coordinates = {
        "j": ("j", np.arange(6.0), {"units": "degrees_north"}),
        "i": ("i", np.arange(9.0), {"axis": "X"}),
        "time": ("time", np.arange(5.0)),
    }
    dataset = xr.Dataset({"t": (("time", "i", "j"), values.swapaxes(1, 2))}, coordinates)
    return dataset.assign(time_bnds=(("time", "bnds"), np.zeros((5, 2))))


def write(dataset, path, encoding):
    writer = dataset.to_zarr if path.suffix == ".zarr" else dataset.to_netcdf
    writer(path, encoding={"t": encoding}, **FORMS[path.name])
    return path


def assert_same(pixels, expected):
    np.testing.assert_array_equal(pixels, expected, strict=True)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("form", FORMS)
def test_values_are_those_that_xarray_gives(tmp_path, form, encoding):
    path = write(field(), tmp_path / form, ENCODINGS[encoding])
    engine = FORMS[form].get("engine", "zarr")
    with xr.open_dataset(path, engine=engine) as dataset:
        lazy = take(dataset).pixels
        assert not dataset.t.variable._in_memory
        expected = dataset.t.transpose("time", "j", "i").to_numpy()
    np.testing.assert_allclose(expected, KELVIN, atol=1e-3)
    taken = take(path)
    assert_same(taken.pixels, expected)
    assert_same(lazy, expected)
    assert_same(read_rows(taken.names[0][:-2], 1, 4, taken.recipe), expected[1:4])


def test_each_file_of_a_series_has_its_own_packing(tmp_path):
    for offset, form in ((0, "classic.nc"), (30, "hdf5.nc")):
        encoding = ENCODINGS["packed"] | {"add_offset": 275.0 + offset}
        dataset = field(KELVIN + offset)
        write(dataset, tmp_path / form, encoding)
    for source in (tmp_path, f"{tmp_path}/*.nc#t"):
        np.testing.assert_allclose(take(source).pixels, [*KELVIN, *KELVIN + 30], atol=1e-3)


@pytest.mark.parametrize(("file", "key"), [("sst_ndjfm_anom.nc", "sst"), ("hgt_djf.nc", "z")])
def test_real_climate_fields(file, key):
    path = example_data_path(file)
    with xr.open_dataset(path, engine="scipy", decode_times=False) as dataset:
        expected = dataset[key].squeeze().to_numpy()
    with open(path, "rb") as local:
        fsspec.filesystem("memory").pipe_file(remote := f"memory://fields/{file}", local.read())
    for source in (path, remote):
        assert_same(take(source).pixels, expected.astype("f8"))


def test_time_last_and_one_moment_a_file(tmp_path):
    xr.Dataset({"t": (("lat", "lon", "time"), np.moveaxis(KELVIN, 0, 2))}).to_netcdf(
        tmp_path / "last.nc", engine="scipy"
    )
    assert_same(take(tmp_path / "last.nc").pixels, KELVIN)
    for day in range(2):
        grid = {"nav_lat": (("y", "x"), KELVIN[0])}
        one = xr.Dataset(
            {"t": (("y", "x"), KELVIN[day]), "b": (("y", "nv"), np.ones((6, 2)))}, grid
        )
        one.to_netcdf(tmp_path / f"day{day}.nc", engine="scipy")
    assert_same(take(f"{tmp_path}/day*.nc").pixels, KELVIN[:2])


@pytest.mark.parametrize(
    ("values", "attributes", "expected"),
    [
        (np.int8([-1, -2, 3]), {"_Unsigned": "true"}, np.uint8([255, 254, 3])),
        (
            np.int8([-1, -2, 3]),
            {"_Unsigned": "true", "_FillValue": -1},
            np.float32([np.nan, 254, 3]),
        ),
        (np.int16([1, 2, 3]), {"missing_value": [1, 3]}, np.float32([np.nan, 2, np.nan])),
        (np.int16([1, 2, 3]), {"missing_value": 1e20}, np.int16([1, 2, 3])),
        (np.int16([1, 2, 3]), {"scale_factor": np.float32(0.5)}, np.float32([0.5, 1, 1.5])),
        (np.float32([1e20, 2, 3]), {"missing_value": 1e20}, np.float32([np.nan, 2, 3])),
        (np.int32([2**30 + 1, 0, 3]), {"_FillValue": 0}, np.float64([2**30 + 1, np.nan, 3])),
    ],
)
def test_plain_attributes_are_applied(tmp_path, values, attributes, expected):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values[None]).attrs.update(attributes)
        assert_same(take(file["x"]).pixels, expected[None])
    assert_same(take(tmp_path / "a.h5").pixels, expected[None])
    given = values[None].copy()
    assert_same(take(xr.DataArray(given, attrs=attributes)).pixels, expected[None])
    assert_same(given, values[None])


def test_masked_values_are_missing():
    masked = np.ma.masked_greater(noise(4, 6, 9), 250)
    for source in (masked, da.from_array(masked, 3)):
        assert_same(take(source).pixels, masked.astype("f4").filled(np.nan))
    assert take(np.ma.array(masked.data)).recipe.dtype == "uint8"
    assert len(list(Listing([masked, masked.data]))) == 2


def test_netcdf_that_cannot_be_used_names_the_cause(tmp_path):
    field().assign(u=field().t).to_netcdf(path := tmp_path / "two.nc", engine="scipy")
    for source, cause in (
        (path, "two.nc#t"),
        (xr.Dataset({"t": field().t, "u": field().t}), r'dataset\["t"\]'),
        (put(tmp_path / "cut.nc", path.read_bytes()[:-500]), "truncated"),
        (put(tmp_path / "five.nc", b"CDF\5" + bytes(99)), "CDF-5"),
    ):
        with pytest.raises(InputError, match=cause):
            take(source)


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr(tmp_path, version):
    image = noise(4, 2, 3, 12, 18, dtype="uint16")
    types = {"t": "time", "c": "channel"}
    scale = {
        "axes": [{"name": name, "type": types.get(name, "space")} for name in "tczyx"],
        "datasets": [{"path": "0"}, {"path": "half/x"}],
    }
    attributes = {"multiscales": [scale]}
    group = zarr.open_group(path := tmp_path / "a.ome.zarr", zarr_format=version)
    group.attrs.update(attributes if version == 2 else {"ome": attributes})
    group.create_array("0", data=image)
    group.create_array("half/x", data=(half := image[..., ::2, ::2]))
    group.create_array("labels/cells/0", data=image[:, :1])
    with pytest.raises(InputError, match="--select z=0"):
        take(path)
    assert_same(take(path, select="z=1").pixels, np.moveaxis(image[:, :, 1], 1, 3))
    taken = take(path, select="level=1,c=0,t=3")
    assert_same(taken.pixels, half[3, 0])
    assert_same(read_rows(f"{path}/half/x", 1, 3, taken.recipe), half[3, 0, 1:])
    (batch,) = Queries(taken.names[2], taken.recipe).batches(9)
    assert_same(batch.pixels[0], half[3, 0, 2].ravel())
    with pytest.raises(InputError, match="0 to 1"):
        take(path, select="level=2")
    with pytest.raises(InputError, match="it is level 0"):
        take(path / "0", select="level=1,z=0")


def test_a_level_lies_inside_its_group(tmp_path):
    far = tmp_path / "far"
    zarr.create_array(far, data=noise(2, 3, 4))
    group = zarr.open_group(tmp_path / "a.zarr")
    group.create_array(far.as_posix().partition("/")[2], data=noise(2, 3, 4))
    for path, cause in ((f"/{far.as_posix().partition('/')[2]}", "outside"), ("0", "missing")):
        group.attrs["multiscales"] = [{"axes": list("tyx"), "datasets": [{"path": path}]}]
        with pytest.raises(InputError, match=f"level 0 .* which is {cause}"):
            take(tmp_path / "a.zarr")


def test_rows_that_consolidated_metadata_lacks_are_read(tmp_path):
    frames = noise(7, 3, 4)
    array = zarr.open_group(tmp_path, zarr_format=2).create_array("x", data=frames[:4])
    zarr.consolidate_metadata(tmp_path)
    array.append(frames[4:])
    assert_same(take(tmp_path).pixels, frames)


@pytest.mark.parametrize(
    ("dims", "attributes", "is_taken"),
    [
        ("time x y", {}, False),
        ("time y x", {"scale_factor": 0.5}, False),
        ("time y x", {"_FillValue": -1.0}, True),
    ],
)
def test_a_store_of_the_first_release_is_not_given_other_values(dims, attributes, is_taken):
    field = xr.DataArray(noise(2, 4, 4, dtype="float32"), dims=dims.split(), attrs=attributes)
    taken = take(field, Recipe((4, 4), "float32", decoder_version=1))
    assert (len(taken.names), len(taken.skipped)) == ((2, 0) if is_taken else (0, 1))


def test_zarr_with_a_codec_from_imagecodecs(tmp_path):
    import numcodecs
    from imagecodecs.numcodecs import Jpeg2k

    values, codec = noise(2, 12, 18, dtype="uint16"), Jpeg2k(reversible=True)
    numcodecs.register_codec(Jpeg2k)
    zarr.create_array(tmp_path, data=values, chunks=(1, 12, 18), compressors=codec, zarr_format=2)
    del numcodecs.registry.codec_registry[codec.codec_id]
    assert_same(take(tmp_path).pixels, values)


HALVES = {"scale_factor": np.float32(0.5), "add_offset": np.float32(100)}


@pytest.mark.parametrize(
    ("values", "attributes", "expected"),
    [
        (np.float32([-9, 0.1, 0.2]), {"valid_range": [0, 0.1]}, [np.nan, 0.1, np.nan]),
        (np.int16([1, 2, 3]), {"valid_min": 2}, [np.nan, 2, 3]),
        (np.int16([1, 2, 3]), {"valid_max": 2.5}, [1, 2, np.nan]),
        (np.int16([1, 2, 4]), HALVES | {"valid_range": np.int16([2, 3])}, [np.nan, 101, np.nan]),
        (np.int16([1, 2, 4]), HALVES | {"valid_max": np.float32(101)}, [100.5, 101, np.nan]),
        (
            np.int8([1, -6, -5]),
            {"_Unsigned": "true", "valid_range": np.int8([0, -6])},
            [1, 250, np.nan],
        ),
        (np.int8([1, 2, 3]), {"valid_range": [-128, 127]}, np.int8([1, 2, 3])),
        (np.int8([1, 2, 4]), HALVES | {"valid_min": np.float32(7500)}, [100.5, 101, 102]),
        (np.int8([1, 2, 3]), {"valid_range": "1 to 2"}, np.int8([1, 2, 3])),
    ],
)
def test_values_outside_the_valid_range_are_missing(tmp_path, values, attributes, expected):
    expected = np.asarray(expected, getattr(expected, "dtype", np.float32))[None]
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values[None]).attrs.update(attributes)
    assert_same(take(path).pixels, expected)
    raw = xr.Dataset({"x": (("n", "c"), values[None], attributes)})
    # It has the real values, and still the packed range.
    decoded = xr.open_dataset(io.BytesIO(raw.to_netcdf(engine="scipy")), engine="scipy")["x"]
    np.testing.assert_array_equal(take(decoded).pixels, expected)
    with xr.set_options(keep_attrs=True):  # The range says nothing of what is computed from them.
        assert not np.isnan(take(decoded + 1000.0).pixels).any()
    decoded -= 100
    assert not np.isnan(take(decoded).pixels).any()


def test_a_store_of_the_first_release_is_not_given_values_with_their_range_applied(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.float32([[1, 2, 3]])).attrs["valid_max"] = 2
    (cause,) = take(path, Recipe((3,), "float32", decoder_version=1)).skipped.values()
    assert "misread valid_range" in cause
