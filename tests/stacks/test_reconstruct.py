"""`reconstruct` to a stack, against the model's own float64 reconstructions."""

import json

import numpy as np
import pytest
import tifffile
import xarray
from click.testing import CliRunner
from PIL import Image

import streampca
from streampca.errors import InputError
from streampca.grids import Dimension, Grid
from streampca.maintenance import reconstruction
from streampca.stacks import write_stack
from streampca_cli.main import cli

MASK = np.arange(30).reshape(5, 6) % 7 > 0
pytestmark = pytest.mark.usefixtures("no_fsync")


@pytest.fixture(autouse=True)
def small_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reconstruction, "SLAB_VALUES", 250)
    monkeypatch.setattr(reconstruction, "_LAZY_VALUES", 150)


def movie(n=48, shape=(5, 6), seed=0):
    rng = np.random.default_rng(seed)
    signal = np.tensordot(
        rng.random((n, 3)), rng.random((3, *shape)) * [[[300]], [[90]], [[40]]], 1
    )
    return rng.poisson(signal + 20).astype(np.uint16)


def indexed(array, **options):
    np.save("in.npy", array)
    archive = streampca.Archive("s.zarr")
    archive.index("in.npy", 3, **options)
    return archive


def run(*words, status=0):
    result = CliRunner().invoke(cli, words)
    assert result.exit_code == status, result.output
    return result


def assert_close(found, expected, scale=500):
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * scale)
    assert found.shape == expected.shape


def assert_all_ways_give(archive, expected, scale=500, **options):
    """The stack of the store, the lazy array, and the stack of its source as a query."""
    archive.reconstruct(output="a.npy", **options)
    archive.reconstruct("in.npy", "b.npy", **options)
    for found in (np.load("a.npy"), archive.reconstruct(**options).compute(), np.load("b.npy")):
        assert_close(found, expected, scale)


@pytest.mark.parametrize(
    ("axes", "arranged"),
    [
        (None, lambda a: a),
        ("nnyx", lambda a: a.reshape(4, 12, 5, 6)),
        ("yxn", lambda a: a.transpose(1, 2, 0)),
        ("nnc", lambda a: a.reshape(6, 8, 30)),
        ("ncyx", lambda a: a.reshape(48, 5, 3, 2).transpose(0, 3, 1, 2)),
    ],
)
def test_a_stack_has_the_sources_shape(axes, arranged):
    images = movie()
    archive = indexed(arranged(images), axes=axes)
    model = archive.model
    rebuilt = model.reconstruct(images.reshape(48, -1), 2).reshape(images.shape)
    assert_all_ways_give(archive, arranged(rebuilt), k=2)
    assert_all_ways_give(archive, arranged(images - rebuilt), k=2, residual=True)


@pytest.mark.parametrize("transform", ["none", "log", "anscombe"])
def test_masked_pixels_are_nan_and_gaps_are_filled(transform):
    images = movie().astype(np.float32)
    images[3:9, 2, 1:4] = np.nan
    archive = indexed(images, mask=MASK, transform=transform, standardize=True)
    rebuilt = archive.model.reconstruct(images)
    assert (np.isnan(rebuilt) == ~MASK).all()
    assert_all_ways_give(archive, rebuilt)
    assert_all_ways_give(archive, images - rebuilt, residual=True)


def test_a_residual_under_light_is_in_contrast():
    archive = indexed(images := movie(shape=(16, 16)), transform="light")
    contrast = archive.model.vectors(images.reshape(48, -1)).reshape(images.shape)
    assert_all_ways_give(archive, contrast - archive.model.reconstruct(images), 5, residual=True)


def test_a_residual_is_not_lost_beside_a_large_offset():
    archive = indexed(images := movie() + 1e9)
    assert_all_ways_give(archive, images - archive.model.reconstruct(images), residual=True)


def test_stored_codes_are_used_only_while_they_are_the_models(monkeypatch):
    archive = indexed(images := movie())
    with monkeypatch.context() as patch:
        patch.delattr(reconstruction.pixels, "take")
        assert_close(archive.reconstruct().compute(), archive.model.reconstruct(images))
    archive.ingest(more := movie(9, seed=1))
    images = np.concatenate([images, more])
    for change in (lambda: None, archive.update, lambda: archive.update(reindex=True)):
        change()
        assert_close(archive.reconstruct(k=2).compute(), archive.model.reconstruct(images, 2))


def test_removed_images_leave_holes_in_a_scan():
    images = movie()
    archive = indexed(images.reshape(4, 12, 5, 6), axes="nnyx")
    gone = [0, *range(12, 24), 47]
    archive.remove([f"in.npy#{number}" for number in gone])
    expected = archive.model.reconstruct(images)
    expected[gone] = np.nan
    archive.reconstruct(output="a.npy")
    for found in (np.load("a.npy"), archive.reconstruct().compute()):
        assert_close(found, expected.reshape(4, 12, 5, 6))


@pytest.mark.parametrize(
    ("options", "taken"),
    [({}, slice(None)), ({"every": 2}, slice(0, 30, 2)), ({"select": "t=4:20"}, slice(4, 20))],
)
def test_skipped_and_removed_frames_leave_holes_in_a_movie(tmp_path, options, taken):
    frames = movie(30).astype(np.float32)
    frames[[0, 8, 29]] = np.nan
    tifffile.imwrite("m.tif", frames, imagej=True, metadata={"axes": "TYX", "finterval": 0.5})
    archive = streampca.open("s.zarr", create=True)
    archive.index("m.tif", 2, **options)
    model, is_read = archive.model, ~np.isnan(frames[:, 0, 0])
    frames[is_read] = model.reconstruct(model.project(frames[is_read]))
    run("reconstruct", "s.zarr", "m.tif", "-o", "asked.tif", status=3)
    assert_close(tifffile.imread("asked.tif"), frames)
    archive.remove("m.tif#12")
    frames[12] = np.nan
    run("reconstruct", "s.zarr", "-o", "o.tif")
    with tifffile.TiffFile("o.tif") as file:
        assert_close(file.asarray(), frames[taken])
        assert file.imagej_metadata["finterval"] == 0.5 * options.get("every", 1)


def test_names_stay_with_their_frames_beside_a_hole():
    archive = streampca.open("s.zarr", create=True)
    archive.index(xarray.DataArray(movie(6), dims=("time", "y", "x")), 2)
    names = [image.name for image in archive.catalogue()]
    archive.remove([names[2], names[5]])
    names[2] = names[5] = ""
    assert archive.to_xarray()["name"].values.tolist() == names


def test_coordinates_and_units_come_back_through_a_store_and_a_model_file():
    days = np.datetime64("2001-01-01", "ns") + np.arange(48) * np.timedelta64(1, "D")
    coordinates = {"time": days, "lat": np.arange(5.0), "lon": np.arange(6.0) * 2}
    field = xarray.DataArray(movie(), coordinates, name="sst", attrs={"units": "K"})
    field[:24].to_netcdf("a.nc", engine="h5netcdf")
    field[24:].to_netcdf("b.nc", engine="h5netcdf")
    run("index", "s.zarr", "a.nc", "b.nc", "-k", "3")
    run("export", "s.zarr", "-o", "m.npz")
    expected = field.copy(data=streampca.open("s.zarr").model.reconstruct(field.values))
    for words in (["s.zarr"], ["m.npz", "a.nc", "b.nc"]):
        for name in ("out.nc", "out.h5", "out.zarr"):  # The second time, each replaces the first.
            run("reconstruct", *words, "-o", name)
            with xarray.open_dataarray(name) as found:
                xarray.testing.assert_allclose(found, expected)
                assert (found.name, found.attrs) == ("sst", {"units": "K"})


def test_a_model_file_gives_what_its_store_gives(tmp_path):
    indexed(movie(), mask=MASK, transform="sqrt").export("m.npz")
    for command, name in (("project", "codes.csv"), ("reconstruct", "out.tif")):
        written = []
        for model in ("s.zarr", "m.npz"):
            printed = run(command, model, "in.npy", "-o", name, "--json").stdout
            written.append((printed, (tmp_path / name).read_bytes()))
        assert written[0] == written[1]
    assert "holds no images" in run("reconstruct", "m.npz", "-o", "a.npy", status=2).output
    assert "for a store" in run("project", "m.npz", "in.npy", "--at", "1", status=2).output
    words = "reconstruct", "m.npz", "in.npy", "-o", "in.npy", "--force"
    assert "is a query" in run(*words, status=1).output


@pytest.mark.filterwarnings("error")
def test_a_folder_keeps_the_signs_of_residuals_and_blanks_masked_pixels():
    archive = indexed(images := movie(), mask=MASK)
    rebuilt = archive.model.reconstruct(images)
    lines = run("reconstruct", "s.zarr", "-o", "left", "--residual", "--json").stdout.splitlines()
    found = np.stack([tifffile.imread(json.loads(line)["path"]) for line in lines])
    assert_close(found, images - rebuilt)
    (picture,) = archive.reconstruct(images[0], "rebuilt")
    np.testing.assert_array_equal(Image.open(picture.path), np.where(MASK, rebuilt[0].round(), 0))


def test_a_file_of_another_format_does_not_become_a_folder(tmp_path):
    archive = indexed(images := movie(5))
    for queries, name in ((None, "out.mp4"), (images, "out.png"), (None, "out.hdf5")):
        with pytest.raises(InputError, match=r"a stack ends with \.npy"):
            archive.reconstruct(queries, name)
        assert not (tmp_path / name).exists()
    for name in ("out.png/", "out.png", "v1.2"):
        run("reconstruct", "s.zarr", "-o", name)
    assert len(list((tmp_path / "out.png").iterdir())) == 10


def test_what_is_not_an_earlier_output_is_kept(tmp_path):
    archive = indexed(images := movie())
    archive.reconstruct(output="own.zarr")
    archive.reconstruct(output="own.nc")
    with xarray.open_dataset("own.nc") as derived:
        derived.to_netcdf("theirs.nc", engine="h5netcdf")
        derived.to_zarr("theirs.zarr", consolidated=False)
    tifffile.imwrite("theirs.tif", images)
    streampca.Archive("other.zarr").ingest(images)
    for folder in ("papers.zarr", "own.zarr"):
        (tmp_path / folder).mkdir(exist_ok=True)
        np.save(f"{folder}/more.npy", images)
    archive.ingest("own.zarr/more.npy")
    for name, cause in {
        "in.npy": "a source",
        "s.zarr": "inside the store",
        "s.zarr/a.npy": "inside the store",
        "own.zarr": "a source",
        "other.zarr": "a streampca store",
        "papers.zarr": "not a Zarr",
    }.items():
        with pytest.raises(InputError, match=cause):
            archive.reconstruct(output=name, force=True)
    for name in ("theirs.nc", "theirs.zarr", "theirs.tif"):
        with pytest.raises(InputError, match="--force"):
            archive.reconstruct(output=name)
        archive.reconstruct(output=name, force=True)
        assert archive.reconstruct(output=name).n_images == 96


@pytest.mark.parametrize(
    ("option", "given"), [("mask", "m.npy"), ("weights", "m.nc#land"), ("mask", "m.zarr")]
)
def test_a_mask_or_weights_file_is_kept(option, given):
    name = given.partition("#")[0]
    sides = Dimension("", "y", 5), Dimension("", "x", 6)
    write_stack(name, Grid(sides, "land"), [MASK.reshape(1, -1)])  # With the mark of an output.
    archive = indexed(movie(), **{option: given})
    with pytest.raises(InputError, match="a mask or weights file"):
        archive.reconstruct(output=name, force=True)
    with pytest.raises(InputError, match="a mask or weights file"):
        archive.export(components=name)


def test_a_cluster_writes_to_a_bucket(cluster, s3):
    import fsspec

    expected = indexed(images := movie()).model.reconstruct(images)
    options = {"scheduler": cluster.scheduler_address, "storage_options": s3.options}
    with streampca.open("s.zarr", **options) as archive:
        for name, residual in (("a.tif", False), ("a.zarr", True), ("a.zarr", False)):
            archive.reconstruct(output=f"{s3.url}/{name}", residual=residual)
    with fsspec.open(f"{s3.url}/a.tif", **s3.options) as file:
        assert_close(tifffile.imread(file), expected)
    found = xarray.open_zarr(f"{s3.url}/a.zarr", storage_options=s3.options)
    assert_close(found["images"].values, expected)
