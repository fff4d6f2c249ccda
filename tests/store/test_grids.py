"""A store keeps its sources' axes and coordinates, and lays its images out on them."""

import sys

import h5py
import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from astropy.io import fits
from eofs.examples import example_data_path

import streampca
from tests.sources.helpers import noise

pytestmark = [
    pytest.mark.usefixtures("no_fsync"),
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
]
LAT, LON = np.array([50.0, 40, 30, 20]), np.arange(6) * 2.5


@pytest.fixture
def archive(tmp_path):
    return streampca.Archive(tmp_path / "s.zarr", workers=1)


def field(times=(0, 1, 2), since="2001-01-01", seed=0):
    coordinates = {
        "time": ("time", np.array(times, float), {"units": f"days since {since}"}),
        "lat": ("lat", LAT, {"units": "degrees_north"}),
        "lon": ("lon", LON, {"units": "degrees_east"}),
    }
    values = noise(len(times), 4, 6, dtype="float32", seed=seed)
    return xr.DataArray(values, coordinates, name="sst", attrs={"units": "K"})


def axes(archive):
    """Each axis's name, with its coordinate or else its size."""
    return [
        (one.name, one.size if one.coordinate is None else one.coordinate.tolist())
        for one in archive.grid.dimensions
    ]


@pytest.mark.parametrize("form", ["scipy", "h5netcdf", "zarr2", "zarr3", "object"])
def test_axes_coordinates_and_units_are_kept_in_the_files_own_order(tmp_path, archive, form):
    source = array = field().transpose("lon", "lat", "time")
    if form.startswith("zarr"):
        array.to_zarr(source := tmp_path / "f.zarr", zarr_format=int(form[-1]))
    elif form != "object":
        array.to_netcdf(source := tmp_path / "f.nc", engine=form)
    archive.ingest(source)
    assert axes(archive) == [("lon", LON.tolist()), ("lat", LAT.tolist()), ("time", [0, 1, 2])]
    grid = archive.grid
    assert (grid.name, grid.attributes) == ("sst", {"units": "K"})
    assert grid.counting[0].attributes == {"units": "days since 2001-01-01"}


def test_real_sea_temperatures_keep_their_coordinates(archive):
    archive.ingest(path := example_data_path("sst_ndjfm_anom.nc"))
    with xr.open_dataset(path, decode_times=False) as dataset:
        assert axes(archive) == [(name, dataset[name].values.tolist()) for name in dataset.sst.dims]


def test_an_objects_dates_become_numbers_with_units(archive):
    archive.ingest(xr.decode_cf(field((0, 2, 5)).to_dataset()))
    (time,) = archive.grid.counting
    assert time.coordinate.tolist() == [0, 2, 5]
    assert time.attributes["units"].startswith("days since 2001-01-01")


def test_an_axis_that_has_no_coordinate_is_given_none(tmp_path, archive):
    field().drop_vars("lon").to_netcdf(tmp_path / "f.nc", engine="h5netcdf")
    archive.ingest(tmp_path / "f.nc")
    assert axes(archive)[2] == ("lon", 6)


def test_a_folder_is_one_series_in_the_order_of_its_times(tmp_path, archive):
    months = {"jan": field((0, 1)), "feb": field((31,), seed=1), "mar": field((59, 60), seed=2)}
    for name, month in months.items():
        month.to_netcdf(tmp_path / f"{name}.nc", engine="scipy")
    archive.ingest(tmp_path)
    assert axes(archive)[0] == ("time", [0, 1, 31, 59, 60])
    np.testing.assert_array_equal(archive.images, np.concatenate(list(months.values())))


def test_times_that_count_from_different_dates_are_sorted_and_joined(
    tmp_path, archive, monkeypatch
):
    starts = {"jan": "2001-01-01", "feb": "2001-02-01", "mar": "2001-03-01"}
    months = [field((0, 1), since, seed) for seed, since in enumerate(starts.values())]
    for name, month in zip(starts, months, strict=True):
        month.to_netcdf(tmp_path / f"{name}.nc", engine="scipy")
    archive.ingest(tmp_path)
    assert axes(archive)[0] == ("time", [0, 1, 31, 32, 59, 60])
    assert archive.grid.counting[0].attributes == {"units": "days since 2001-01-01"}
    np.testing.assert_array_equal(archive.images, np.concatenate(months))
    monkeypatch.setitem(sys.modules, "cftime", None)
    assert next(archive.catalogue()).name.startswith(f"{tmp_path}/feb.nc")


def test_coordinates_follow_selecting_thinning_and_binning(tmp_path, archive):
    field(range(0, 70, 10)).to_netcdf(tmp_path / "f.nc", engine="scipy")
    archive.ingest(tmp_path / "f.nc", select=["time=1:6", "lon=2:6"], every=2, bin=2)
    assert axes(archive) == [("time", [10, 30, 50]), ("lat", [45, 25]), ("lon", [6.25, 11.25])]


def test_files_that_disagree_give_no_coordinate(tmp_path, archive):
    archive.ingest([field(), field((3, 4), seed=1).assign_coords(lat=LAT + 1)])
    assert axes(archive)[1:] == [("lat", 4), ("lon", LON.tolist())]
    archive.ingest(noise(2, 4, 6, dtype="float32", seed=2))
    assert axes(archive) == [("", 7), ("", 4), ("", 6)]


def test_a_scan_gives_score_maps_with_holes_where_points_were_removed(tmp_path, archive):
    np.save(path := tmp_path / "scan.npy", scan := noise(3, 5, 4, 6))
    archive.index(path, axes="nnyx", k=2)
    archive.remove([f"{path}#{number}" for number in (0, 1, 2, 3, 4, 7, 9, 14)])
    archive.export(codes=tmp_path / "codes.npy")
    expected = archive.model.project(scan.reshape(15, 4, 6))
    expected[[0, 1, 2, 3, 4, 7, 9, 14]] = np.nan
    assert archive.grid.shape == scan.shape
    np.testing.assert_allclose(np.load(tmp_path / "codes.npy"), expected.reshape(3, 5, 2))


def test_several_scans_get_an_axis_and_a_series_of_levels_runs_on(tmp_path, archive):
    archive.ingest([noise(3, 5, 4, 6, seed=seed) for seed in (0, 1)], axes="nnyx")
    assert archive.grid.shape == (2, 3, 5, 4, 6)
    series = streampca.Archive(tmp_path / "series.zarr")
    parts = [field(times, seed=len(times)) for times in ((0, 1), (2,))]
    series.ingest([part.expand_dims(level=[850, 500], axis=1) for part in parts], axes="nnyx")
    assert axes(series)[:2] == [("time", [0, 1, 2]), ("level", [850, 500])]


def test_a_changed_file_changes_its_grid(tmp_path, archive):
    for times in ((0, 1, 2), (5, 6, 7)):  # The pixels stay the same.
        field(times).to_netcdf(tmp_path / "f.nc", engine="scipy")
        archive.ingest(tmp_path / "f.nc")
        assert axes(archive)[0] == ("time", list(times))


def test_grids_are_merged_stay_few_and_leave_with_their_files(tmp_path, archive):
    for day in range(16):
        field((day,), seed=day).to_netcdf(tmp_path / f"day-{day}.nc", engine="scipy")
        archive.ingest(tmp_path / f"day-{day}.nc")
    assert len(archive.snapshot().commit.grids) <= 4
    archive.remove(str(tmp_path / "day-3.nc"))
    archive.compact(grace_s=0)
    stored = (path for path in (tmp_path / "s.zarr" / "catalogue").rglob("*") if path.is_file())
    assert not any(b"day-3.nc" in path.read_bytes() for path in stored)
    copy = streampca.Archive(tmp_path / "copy.zarr")
    copy.merge(archive.store.name)
    assert axes(copy)[0] == ("time", [day for day in range(16) if day != 3])


def test_a_damaged_grid_costs_no_image_and_no_model(tmp_path, archive):
    archive.index(field(), k=2)
    before = archive.snapshot().commit
    (tmp_path / "s.zarr" / before.grids[0].key(0)).unlink()
    repaired = streampca.Archive(tmp_path / "s.zarr")
    assert repaired.verify(repair=True).ok
    assert repaired.snapshot().commit.model == before.model
    assert axes(repaired) == [("", 3), ("", 4), ("", 6)]


def test_a_hyperstack_keeps_what_was_selected_whatever_is_removed(tmp_path, archive):
    metadata = {"axes": "TZYX", "finterval": 2.0, "spacing": 0.5, "unit": "um"}
    stack = noise(2, 5, 4, 6)
    tifffile.imwrite(path := tmp_path / "f.tif", stack, imagej=True, metadata=metadata)
    archive.index(path, select="z=1:4", k=2)
    archive.remove([f"{path}#1", f"{path}#6"])
    archive.export(codes=tmp_path / "codes.npy")
    expected = archive.model.project(stack[:, 1:4].reshape(6, 4, 6)).reshape(2, 3, 2)
    expected[:, 0] = np.nan
    assert axes(archive)[:2] == [("t", [0, 2]), ("z", [0.5, 1, 1.5])]
    np.testing.assert_allclose(np.load(tmp_path / "codes.npy"), expected)


@pytest.mark.parametrize(
    ("resize", "expected"),
    [("stretch", [52.5, 47.5, 42.5, 37.5, 32.5, 27.5, 22.5, 17.5]), ("crop", 8), ("pad", 8)],
)
def test_coordinates_follow_enlarging_and_are_lost_by_cropping(archive, resize, expected):
    archive.ingest(field(), size=(6, 8), resize=resize)
    assert axes(archive)[1:] == [("lat", expected), ("lon", 6 if expected == 8 else LON.tolist())]


def test_a_damaged_coordinate_is_reported_and_costs_no_image(tmp_path, archive):
    field().to_zarr(tmp_path / "f.zarr", zarr_format=2)
    (tmp_path / "f.zarr/lat/0").write_bytes(b"damaged")
    _, note = archive.ingest(tmp_path / "f.zarr").notes  # The first gives the new store's form.
    assert "Cannot read the coordinates of" in note
    assert "(lat)" in note
    assert axes(archive) == [("time", [0, 1, 2]), ("lat", 4), ("lon", LON.tolist())]
    np.testing.assert_array_equal(archive.images, field())


def test_a_damaged_ome_zarr_scale_costs_only_its_own_axis(tmp_path, archive):
    multiscale = {
        "axes": [{"name": name, "unit": "meter"} for name in "yx"],
        "datasets": [{"path": "0", "coordinateTransformations": [{"scale": [None, 2]}]}],
    }
    group = zarr.open_group(tmp_path / "f.zarr", attributes={"multiscales": [multiscale]})
    group["0"] = noise(4, 3)
    assert "(y)" in archive.ingest(tmp_path / "f.zarr").notes[-1]
    assert axes(archive) == [("", 1), ("y", 4), ("x", [0, 2, 4])]


def test_a_coordinate_of_long_floats_is_kept(tmp_path, archive):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["v"], file["time"] = noise(3, 4, 6), np.arange(3, dtype=np.longdouble)
        file["time"].make_scale("time")
        file["v"].dims[0].attach_scale(file["time"])
    archive.ingest(f"{tmp_path}/f.h5#v")
    assert axes(archive)[0] == ("time", [0, 1, 2])


def test_a_missing_time_stays_missing_and_texts_are_not_joined_to_numbers(archive):
    archive.ingest([field((0,)), field((np.nan, 1), "2002-01-01", seed=1)])
    np.testing.assert_array_equal(axes(archive)[0][1], [0, np.nan, 366])
    archive.ingest(field((0,), seed=2).assign_coords(time=("time", ["a"], field().time.attrs)))
    assert axes(archive)[0] == ("time", 4)


@pytest.mark.parametrize("way", ["merged", "removed first"])
def test_a_file_that_has_lost_its_axes_loses_its_grid(tmp_path, archive, way):
    path, stack = tmp_path / "f.tif", noise(2, 3, 4, 6)
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "TZYX"})
    archive.ingest(path)
    with tifffile.TiffWriter(path) as writer:
        for page in noise(6, 4, 6, seed=1):
            writer.write(page, metadata=None)
    if way == "merged":
        streampca.Archive(tmp_path / "other.zarr").ingest(path)
        archive.merge(tmp_path / "other.zarr")
    else:
        archive.remove(str(path))
        archive.ingest(path)
    assert archive.grid.shape == (6, 4, 6)


def test_a_merge_takes_the_grids_of_just_the_files_that_the_other_holds(tmp_path, archive):
    path, other = tmp_path / "f.nc", streampca.Archive(tmp_path / "other.zarr")
    for store, times in ((archive, (0, 1, 2)), (other, (5, 6, 7))):  # The pixels are the same.
        field(times).to_netcdf(path, engine="scipy")
        store.ingest(path)
    version = archive.snapshot().commit.version
    archive.merge(other.store.name)
    assert axes(archive)[0] == ("time", [5, 6, 7])
    archive.rollback(version)
    other.remove(str(path))
    other.ingest(field((9,), seed=1))
    archive.merge(other.store.name)
    assert axes(archive)[0] == ("time", [0, 1, 2, 9])


def test_a_fits_cube_keeps_its_linear_axis(tmp_path, archive):
    cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CDELT1": 1.0, "CTYPE3": "FREQ"}
    cards |= {"CRVAL3": 100.0, "CRPIX3": 2.0, "CDELT3": 0.5, "CUNIT3": "Hz"}
    fits.writeto(tmp_path / "f.fits", noise(3, 4, 6), fits.Header(cards))
    archive.ingest(tmp_path / "f.fits")
    assert axes(archive) == [("freq", [99.5, 100, 100.5]), ("dec", 4), ("ra", 6)]


def test_mrc_keeps_its_voxel_size(tmp_path, archive):
    mrcfile.write(tmp_path / "f.mrc", noise(2, 3, 4, dtype="float32"), voxel_size=(1.5, 2, 4))
    archive.ingest(tmp_path / "f.mrc")
    assert axes(archive) == [("z", [0, 4]), ("y", [0, 2, 4]), ("x", [0, 1.5, 3, 4.5])]


def test_nifti_keeps_its_voxel_size_and_its_time_step(tmp_path, archive):
    image = nibabel.Nifti1Image(noise(3, 2, 1, 2, dtype="float32"), np.diag([2, 3, 4, 1]))
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = 0.5
    nibabel.save(image, tmp_path / "f.nii")
    archive.ingest(tmp_path / "f.nii", axes="xycn")
    assert axes(archive) == [("x", [0, 2, 4]), ("y", [0, 3]), ("z", [0]), ("t", [0, 0.5])]


def test_ome_zarr_keeps_its_scale_and_translation(tmp_path, archive):
    changes = [{"scale": [2.0, 0.5, 0.5]}, {"translation": [10.0, 0, 1]}]
    multiscale = {
        "axes": [{"name": "t", "unit": "second"}, {"name": "y"}, {"name": "x", "unit": "meter"}],
        "datasets": [{"path": "0", "coordinateTransformations": changes}],
    }
    group = zarr.open_group(tmp_path / "f.zarr", attributes={"multiscales": [multiscale]})
    group["0"] = noise(2, 4, 3)
    archive.ingest(tmp_path / "f.zarr")
    assert axes(archive) == [("t", [10, 12]), ("y", 4), ("x", [1, 1.5, 2])]
    assert archive.grid.name == ""
