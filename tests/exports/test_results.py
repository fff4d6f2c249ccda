"""Components, codes and the Dataset stand on the source's axes, and other programs open them."""

import numpy as np
import pytest
import tifffile
import xarray as xr
from click.testing import CliRunner
from PIL import Image
from pyarrow import parquet

import streampca
from streampca.errors import InputError, NoModelError, StoreError
from streampca_cli.main import cli

pytestmark = pytest.mark.usefixtures("no_fsync")

RNG = np.random.default_rng(0)
DAYS = {"units": "days since 2000-01-01", "calendar": "noleap"}


def indexed(folder, source, **options):
    archive = streampca.open(folder / "s.zarr", create=True, workers=1)
    archive.index(source, 3, **options)
    return archive


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    """Time is last, longitude comes before latitude, and one corner is land."""
    folder, values = tmp_path_factory.mktemp("field"), RNG.normal(280, 3, (6, 5, 20)).astype("f4")
    values[:2, :1] = np.nan
    coords = {"lon": np.arange(6.0) * 10, "lat": [60.0, 30, 0, -30, -45]}
    coords["time"] = ("time", np.arange(20) * 30, DAYS)
    source = xr.DataArray(values, coords, ("lon", "lat", "time"), "sst", {"units": "K"})
    source.to_netcdf(folder / "sst.nc", engine="h5netcdf")
    archive = indexed(folder, folder / "sst.nc", axes="xyn", weights="area")
    return archive, xr.load_dataarray(folder / "sst.nc")


def test_the_dataset_gives_back_the_source_and_its_analysis(field):
    archive, source = field
    lazy = archive.to_xarray()
    assert all(lazy[name].chunks for name in ("images", "codes", "components", "mean"))
    found = lazy.compute()
    xr.testing.assert_identical(found.images.rename("sst"), source)
    exact = source.astype(float)
    xr.testing.assert_allclose(found["mean"], exact.mean("time"))
    vectors = (exact - exact.mean("time")) * np.sqrt(np.cos(np.radians(source.lat)))
    codes = (vectors * found.components).sum(["lon", "lat"])
    xr.testing.assert_allclose(found.codes, codes, atol=1e-3)
    xr.testing.assert_allclose(found.explained_variance, codes.var("time", ddof=1), rtol=1e-4)
    assert found.components.dims == ("component", "lon", "lat")
    assert (found.components.isnull() == source.isnull().all("time")).all()
    units = {name: array.attrs.get("units") for name, array in found.items()}
    assert list(units.values()) == ["K", "K", None, "K", "(K)^2"]


@pytest.mark.parametrize("suffix", [".nc", ".h5", ".zarr", ".npy", ".tif"])
def test_exports_hold_what_the_dataset_does(field, tmp_path, suffix):
    archive, dataset = field[0], field[0].to_xarray()
    paths = {name: tmp_path / f"{name}{suffix}" for name in ("components", "codes")}
    words = [word for name, path in paths.items() for word in (f"--{name}", str(path))]
    for _ in range(2):  # Its own files are replaced without --force.
        done = CliRunner().invoke(cli, ["export", archive.store.name, *words])
        assert done.exit_code == 0, done.output
    for name, path in paths.items():
        expected = dataset[name].compute()
        if suffix == ".npy":
            np.testing.assert_array_equal(np.load(path), expected)
        elif suffix == ".tif":
            pages = expected.transpose(..., "lat", "lon") if name == "components" else expected
            np.testing.assert_array_equal(tifffile.imread(path), pages.astype("f4"))
        else:
            with (xr.open_zarr if suffix == ".zarr" else xr.open_dataset)(path) as opened:
                xr.testing.assert_identical(opened[name].load(), expected)


@pytest.mark.parametrize("task_bytes", [1, 200, 700, 1 << 20])
def test_a_scan_with_holes(tmp_path, monkeypatch, task_bytes):
    monkeypatch.setattr("streampca.maintenance.export.parts.TASK_BYTES", task_bytes)
    np.save(tmp_path / "scan.npy", scan := RNG.poisson(9, (4, 5, 2, 3, 4)).astype("u2"))
    archive = indexed(tmp_path, tmp_path / "scan.npy", axes="nncyx", transform="sqrt")
    assert archive.to_xarray().images.dtype == scan.dtype
    gone = [0, 5, 6, 7, 8, 9, 19]
    archive.remove([f"{tmp_path}/scan.npy#{number}" for number in gone])
    expected = scan.astype("f4")
    expected.reshape(20, -1)[gone] = np.nan
    codes = archive.model.project(np.moveaxis(scan, 2, -1).reshape(20, -1))
    codes[gone] = np.nan

    found = archive.to_xarray()
    np.testing.assert_array_equal(found.images, expected, strict=True)
    np.testing.assert_allclose(found.codes, codes.reshape(4, 5, 3), atol=1e-9)
    components = archive.model.components.reshape(3, 3, 4, 2)
    np.testing.assert_array_equal(found.components, np.moveaxis(components, -1, 1))
    archive.export(codes=tmp_path / "maps.nc", components=tmp_path / "components.npy")
    xr.testing.assert_allclose(xr.load_dataarray(tmp_path / "maps.nc"), found.codes)
    np.testing.assert_array_equal(np.load(tmp_path / "components.npy"), found.components)


def test_a_folder_of_photographs_before_and_after_a_fit(tmp_path, monkeypatch):
    monkeypatch.setattr("streampca.stacks.writer._TEXTS_AT_ONCE", 5)
    photos = RNG.integers(0, 256, (12, 6, 7, 3), np.uint8)
    paths = [tmp_path / "photos" / "ab"[number // 11] / f"{number}.png" for number in range(12)]
    for path, photo in zip(paths, photos, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo).save(path)
    archive = streampca.open(tmp_path / "s.zarr", create=True, workers=1)
    with pytest.raises(StoreError, match="no images"):
        archive.to_xarray()
    archive.ingest(tmp_path / "photos")
    found = archive.to_xarray()
    assert (list(found), found.images.dims) == (["images"], ("image", "y", "x", "channel"))
    np.testing.assert_array_equal(found.images, photos, strict=True)
    assert found["name"].values.tolist() == list(map(str, paths))
    with pytest.raises(NoModelError):
        archive.export(components=tmp_path / "c.npy")

    codes = archive.fit(3).project(photos)
    found = archive.to_xarray()
    np.testing.assert_allclose(found.codes.groupby("label").mean().sel(label="b"), codes[11])
    found.to_netcdf(tmp_path / "all.nc", engine="h5netcdf")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "all.nc"), found)
    for name, load in (("codes.nc", xr.load_dataarray), ("codes.zarr", xr.open_dataarray)):
        archive.export(codes=tmp_path / name)
        xr.testing.assert_equal(load(tmp_path / name), found.codes)
    for _ in range(2):  # Its own table is replaced without `force`.
        archive.export(codes=tmp_path / "codes.parquet")
    table = parquet.read_table(tmp_path / "codes.parquet").to_pydict()
    assert (table.pop("name"), table.pop("label")) == (list(map(str, paths)), [*"a" * 11, "b"])
    np.testing.assert_allclose(np.transpose([table[f"pc{n}"] for n in (1, 2, 3)]), codes)

    archive.remove(paths)
    assert archive.images.compute().shape == (0, 6, 7, 3)
    with pytest.raises(StoreError, match="no images"):
        archive.export(codes=tmp_path / "codes.zarr")


def test_names_that_clash_and_times_that_cannot_be_decoded(tmp_path):
    months = ("mean", np.arange(9.0), {"units": "months since 1960-01-01"})
    source = xr.DataArray(RNG.random((9, 5)), {"mean": months}, ("mean", "component"))
    found = indexed(tmp_path, source, axes="nc").to_xarray()
    assert found.codes.dims == ("mean_2", "component_2")
    assert found.components.dims == ("component_2", "component")
    assert (found.mean_2.values.tolist(), found.mean_2.attrs) == (list(range(9)), months[2])


def test_a_cluster_computes_the_same(field, cluster, tmp_path):
    from distributed import Client

    expected = field[0].to_xarray().compute()
    with Client(cluster.scheduler_address) as client:
        archive = streampca.open(field[0].store.name, scheduler=client)
        xr.testing.assert_allclose(archive.to_xarray().compute(), expected)
        archive.export(tmp_path / "model.npz", codes=tmp_path / "codes.nc")
    xr.testing.assert_allclose(xr.load_dataarray(tmp_path / "codes.nc"), expected.codes)


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        ({"components": "c.csv"}, r"\.npy or"),
        ({"components": "a.nc", "codes": "a.nc"}, "two outputs"),
        ({"components": "a.zarr", "images": "a.zarr"}, "two outputs"),
        ({"codes": "a.zarr", "names": "a.zarr/names.csv"}, "two outputs"),
        ({"codes": "mine.parquet"}, "--force"),
    ],
)
def test_a_refused_path_stops_all_writing(field, tmp_path, wanted, cause):
    (tmp_path / "mine.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=cause):
        field[0].export(tmp_path / "m.npz", **{k: tmp_path / name for k, name in wanted.items()})
    assert [path.name for path in tmp_path.iterdir()] == ["mine.parquet"]
