"""What a store remembers of how its sources are read, and the sizes and files that it takes."""

import av
import h5py
import numpy as np
import pytest
import tifffile
import xarray
from click.testing import CliRunner
from PIL import Image

from streampca import Archive
from streampca.errors import InputError
from streampca.ingest import batches
from streampca.sources.formats import hdf5
from streampca.sources.formats.variables import Variable
from streampca_cli.main import cli
from tests.sources.helpers import encoded, noise, put, take

pytestmark = pytest.mark.usefixtures("no_fsync")
SCAN = noise(4, 20, 6, 7, dtype="uint16")
FRAMES = SCAN.reshape(-1, 6, 7)
COUNTS = np.random.default_rng(0).poisson(0.05, (3, 260, 301)).astype("u2")


@pytest.fixture
def archive(tmp_path):
    return Archive(tmp_path / "s.zarr", workers=1)


def stored(archive):
    """Each image by its number in its file."""
    numbers = [int(image.name.rpartition("#")[2]) for image in archive.catalogue()]
    return dict(zip(numbers, np.asarray(archive.images), strict=True))


def assert_holds(archive, frames, numbers):
    held = stored(archive)
    assert list(held) == list(numbers)
    assert all(np.array_equal(held[number], frames[number]) for number in held)


@pytest.mark.parametrize("link", [[], ["--link"]])
def test_axes_and_selections_are_remembered(tmp_path, archive, link):
    np.save(path := tmp_path / "scan.npy", SCAN)
    words = ["index", archive.store.name, str(path), "-k", "3", "--axes", "nnyx", *link]
    assert CliRunner().invoke(cli, [*words, "--select", "y=1:", "--select", "x=:5"]).exit_code == 0
    assert_holds(archive, FRAMES[:, 1:, :5], range(80))
    for query in (f"{path}#37", FRAMES[37, 1:, :5], SCAN[1:2, 17:18]):
        assert archive.match(query)[0].matches[0].name == f"{path}#37"
    assert archive.ingest(path, link=bool(link)).unchanged == 80
    for asked, held in (({"axes": "nnxy"}, "--axes nnyx"), ({"select": "y=2:"}, "x=0:5,y=1:")):
        with pytest.raises(InputError, match=f"{held}, but .* new store"):
            archive.ingest(path, **asked)
    other = Archive(tmp_path / "other.zarr")
    other.ingest(path, axes="nnyx", select="y=:5,x=:5")
    with pytest.raises(InputError, match="select x=0:5,y=1: against"):
        archive.merge(other)


@pytest.mark.parametrize("link", [False, True])
def test_another_step_adds_and_removes_rows(tmp_path, archive, monkeypatch, link):
    monkeypatch.setattr(batches, "_MOST_ROWS", 9)
    np.save(path := tmp_path / "a.npy", FRAMES)
    for every in (3, 3, 2, 7):
        archive.ingest(path, select="n=5:70", every=every, link=link, labels=range(80))
        assert_holds(archive, FRAMES, range(5, 70, every))
        assert all(image.name.endswith(f"#{image.label}") for image in archive.catalogue())


@pytest.mark.parametrize("name", ["a.npy", "a.tif"])
def test_a_file_keeps_its_step_until_another_is_given(tmp_path, archive, name):
    save = np.save if name == "a.npy" else tifffile.imwrite
    (folder := tmp_path / "in").mkdir()
    save(folder / name, FRAMES[:30])
    archive.ingest(folder, every=10)
    assert archive.ingest(folder).unchanged == len(archive) == 3
    folder = folder.rename(tmp_path / "renamed")
    assert archive.ingest(folder).moved == len(archive) == 3
    save(folder / name, FRAMES[:60])
    assert CliRunner().invoke(cli, ["ingest", archive.store.name, str(folder)]).exit_code == 0
    assert_holds(archive, FRAMES, range(0, 60, 10))
    for every in (1, None):
        archive.ingest(folder, every=every)
        assert_holds(archive, FRAMES, range(60))
    archive.ingest(folder, every=10)
    save(folder / f"new-{name}", FRAMES[60:])
    assert archive.ingest(folder).added == 20


def test_pages_that_are_left_out_have_labels_too(tmp_path, archive):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES[:10], photometric="minisblack")
    archive.ingest(tmp_path / "a.tif", every=3, labels=list("abcdefghij"))
    assert [image.label for image in archive.catalogue()] == list("adgj")


def test_the_patches_of_one_array_take_a_label_each(archive):
    archive.ingest(FRAMES[0], patches=3, labels=list("abcd"))
    assert [image.label for image in archive.catalogue()] == list("abcd")


def test_every_nth_page(tmp_path, archive):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES[:9], photometric="minisblack")
    for every in (2, 4):
        archive.ingest(tmp_path / "a.tif", every=every)
        assert_holds(archive, FRAMES, range(0, 9, every))


def test_an_array_that_was_linked_without_its_metadata_is_still_read(
    tmp_path, archive, monkeypatch
):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", data=FRAMES)
        dataset.attrs["scale_factor"] = 0.5
        for dimension, name in zip(dataset.dims, ("lat", "lon", "time"), strict=True):
            dimension.label = name
    with monkeypatch.context() as patch:
        patch.setattr(hdf5, "_variable", lambda dataset, _: Variable(dataset))
        archive.index(path, 3, link=True)
    path.touch()
    again = Archive(archive.store.name)
    assert again.match(FRAMES[9])[0].matches[0].name == f"{path}#x#9"
    assert again.verify().ok


def test_watch_reads_with_the_axes_given(tmp_path, archive):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/scan.npy", SCAN)
    assert next(archive.watch(tmp_path / "in", settle_s=0, k=2, axes="nnyx")).ingested.added == 80


def test_deep_pictures_and_stacks_keep_their_size(tmp_path):
    for array in (COUNTS, COUNTS.astype("u1"), COUNTS[:1]):
        tifffile.imwrite(tmp_path / "a.tif", array, photometric="minisblack")
        np.testing.assert_array_equal(take(tmp_path).pixels, array, strict=True)
    assert take(encoded(COUNTS[0])).recipe.shape == (260, 301)
    assert take(encoded(COUNTS[0].astype("u1"))).recipe.shape == (64, 64)


def test_resized_counts_keep_their_mean_and_their_originals_are_not_in_other_units(archive):
    archive.index(COUNTS[:2], 1, size=(20, 16))
    assert archive.info().dtype == "float32"
    assert np.mean(list(stored(archive).values())) == pytest.approx(COUNTS[:2].mean(), rel=0.02)
    assert archive.ingest(COUNTS[2:]).added == 1
    assert archive.match(encoded(COUNTS[1]))[0].matches[0].distance == 0
    with pytest.raises(InputError, match="other units"):
        archive.match(encoded(noise(260, 301, dtype="uint16")))


@pytest.mark.parametrize(
    ("given", "factor", "dtype"),
    [("u1", 2, "u2"), ("u1", 17, "u4"), ("u2", 3, "u4"), ("i2", 2, "i4"), ("f4", 2, "f4")],
)
def test_binning_sums(given, factor, dtype):
    array = np.full((2, 35, 53, 3), 1.5 if given == "f4" else np.iinfo(given).max, given)
    array[1] = noise(35, 53, 3) // 2
    height, width = 35 // factor, 53 // factor
    squares = array[:, : height * factor, : width * factor].reshape(
        2, height, factor, -1, factor, 3
    )
    expected = squares.sum((2, 4), dtype=dtype)
    np.testing.assert_array_equal(take(array, bin=factor).pixels, expected, strict=True)


def test_a_binned_store_bins_its_queries(archive):
    pictures = noise(5, 300, 401)
    done = archive.index([encoded(picture) for picture in pictures], 2, bin=20).ingested
    assert "20x15 gray uint32, summed from 401x300, without their last 1 col" in done.notes[0]
    sums = pictures[3, :, :400].reshape(15, 20, 20, 20).sum((1, 3), dtype="u4")
    for query in (encoded(pictures[3]), pictures[3], sums):
        assert archive.match(query)[0].matches[0].distance == 0
    assert "with --bin 20" in archive.ingest(encoded(noise(15, 20))).skipped[0].reason
    assert "8 bits" in str(take(noise(2, 6, 7), take(FRAMES, bin=2).recipe).skipped)


def test_native_size_never_resizes(tmp_path, archive):
    for number, shape in enumerate([(300, 400), (30, 40), (300, 400)]):
        put(tmp_path / f"in/{number}.jpg", noise(*shape), form="JPEG")
    words = ["ingest", archive.store.name, str(tmp_path / "in"), "--size", "native"]
    CliRunner().invoke(cli, words)
    assert (len(archive), archive.info().shape) == (2, (300, 400))
    assert "it is 40x30" in archive.ingest(tmp_path / "in").skipped[0].reason
    for asked in ({"resize": "crop"}, {"bin": 2}, {"bin": 2, "size": 9}, {"bin": 0}):
        with pytest.raises(InputError, match=f"--{next(iter(asked))}"):
            archive.ingest(tmp_path / "in", **asked)


def test_videos_in_folders_need_asking_for(tmp_path, archive):
    (folder := tmp_path / "in").mkdir()
    with av.open(str(video := folder / "a.mov"), "w") as movie:
        stream = movie.add_stream("mpeg4", rate=15, width=32, height=16)
        frame = av.VideoFrame.from_image(Image.new("RGB", (32, 16)))
        for one in (frame, frame, None):
            movie.mux(stream.encode(one))
    with pytest.raises(InputError, match=r"1 video was ignored\. Give --videos"):
        archive.ingest(folder)
    put(folder / "a.png", noise(16, 32, 3))
    done = archive.ingest(folder)
    assert (done.added, done.ignored, "--videos" in done.notes[-1]) == (1, 1, True)
    assert archive.ingest([folder, video]).added == 2
    assert archive.ingest(folder, videos=True).unchanged == 3


def test_pictures_without_a_suffix_are_found_once(tmp_path):
    forms = {"s1.happy": "GIF", "s1.sad": "BMP", "s2": "PPM"}
    for name, form in {**forms, "s3.png.part": "PNG", "s4.NEF": "TIFF"}.items():
        put(tmp_path / name, noise(6, 7), form=form)
    put(tmp_path / "README", b"BMW pictures, as they came from the dealer")
    put(tmp_path / "NOTES", b"P1 is the first person")
    taken = take([tmp_path, tmp_path / "s2"])
    assert taken.names == [f"{tmp_path}/{name}" for name in forms]
    assert (taken.skipped, taken.ignored) == ({}, 4)


@pytest.mark.parametrize(("name", "kind"), [("a.CR2", "camera RAW"), ("a.grib2", "GRIB")])
def test_kinds_that_are_not_read_are_named(tmp_path, archive, name, kind):
    path = put(tmp_path / "in" / name, noise(6, 7), form="TIFF")
    for source in (path, path.parent, f"{path.parent}/*"):
        with pytest.raises(InputError, match=kind) as caught:
            archive.ingest(source)
        assert "Check the path" not in str(caught.value)
    put(tmp_path / "in/b.png", noise(6, 7))
    assert f"1 {kind} file was ignored" in archive.ingest(path.parent).notes[-1]


def test_a_folder_called_images_is_not_a_label(tmp_path):
    for folder in ("a/images", "b/Imgs", "c/img", "d/imagery"):
        put(tmp_path / folder / "1.png", noise(6, 7))
    assert take(tmp_path).labels == ["a", "b", "c", "imagery"]


def test_a_query_is_not_stretched_to_the_size_of_a_crop(archive):
    archive.ingest(xarray.DataArray(FRAMES, dims=("time", "lat", "lon")), select=["lon=2:6"])
    assert archive.match(FRAMES[3:4, :, 2:6], 1)[0].matches[0].distance == 0
    with pytest.raises(InputError, match="4x6"):
        archive.match(FRAMES[3:4])


def test_the_same_values_under_other_axes_are_other_images(archive):
    square = FRAMES[:5, :, :6]
    archive.ingest(xarray.DataArray(square, dims=("time", "y", "x")))
    assert archive.ingest(xarray.DataArray(square, dims=("time", "x", "y"))).added == 5
