"""Which axes count images: by `--axes`, by the file's names, or by the shape."""

import itertools
import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from PIL import Image

from streampca.errors import InputError
from streampca.recipe import Recipe, RecipeOptions
from streampca.sources import Checks, Listing, Queries, Scenes, read
from streampca.sources.formats import raw, views
from streampca.sources.reading import uploads
from tests.sources.helpers import noise, put, take
from tests.sources.test_arrays import save

SCAN = noise(3, 5, 6, 7, dtype="uint16")  # nnyx
FRAMES = SCAN.reshape(15, 6, 7)


def numbers(taken):
    return [int(name.rpartition("#")[2]) for name in taken.names]


@pytest.fixture
def small_reads(monkeypatch):
    """Reads of four frames, which begin and end inside the scan's lines."""
    monkeypatch.setattr(views, "BLOCK_BYTES", 4 * FRAMES[0].nbytes)
    monkeypatch.setattr(views, "_MOST_RUN_BYTES", 4 * FRAMES[0].nbytes)


@pytest.mark.parametrize("kind", ["npy", "npy-fortran", "npz", "h5", "zarr-3", "numpy", "dask"])
@pytest.mark.parametrize("axes", ["nnyx", "yxnn", "nxny"])
def test_any_order_of_axes_gives_the_same_images(tmp_path, small_reads, kind, axes):
    places = {"n": iter((0, 1)), "y": iter((2,)), "x": iter((3,))}
    array = SCAN.transpose([next(places[letter]) for letter in axes]).copy()
    objects = {"numpy": array, "dask": da.from_array(array, 4)}
    taken = take(objects[kind] if kind in objects else save(kind, tmp_path, array)[0], axes=axes)
    assert np.array_equal(taken.pixels, FRAMES)
    assert numbers(taken) == list(range(15))


@pytest.mark.parametrize(
    ("axes", "select", "expected"),
    [
        ("nnnc", None, SCAN.reshape(-1, 7)),
        ("ncyx", None, np.moveaxis(SCAN, 1, 3)),
        ("ccyx", None, np.moveaxis(FRAMES, 0, 2)[None]),
        ("ncyx", "c=1", SCAN[:, 1]),
        ("ncyx", {"c": slice(1, 3), "x": slice(2, None)}, np.moveaxis(SCAN[:, 1:3, :, 2:], 1, 3)),
        (None, ["c=4", "n=1:"], SCAN[1:, 4]),
    ],
)
def test_channels_spectra_and_selections(tmp_path, axes, select, expected):
    for source in (SCAN, save("npy", tmp_path, SCAN)[0], save("h5", tmp_path, SCAN)[0]):
        assert np.array_equal(take(source, axes=axes, select=select).pixels, expected)


@pytest.mark.parametrize(("gap_bytes", "block_bytes"), [(0, 999), (20, 90), (999, 40), (999, 9999)])
def test_any_box_of_a_plain_file_is_read(tmp_path, monkeypatch, gap_bytes, block_bytes):
    monkeypatch.setattr(raw, "_SHORT_GAP_BYTES", gap_bytes)
    monkeypatch.setattr(raw, "BLOCK_BYTES", block_bytes)
    for kind in ("npy", "npy-fortran"):
        with save(kind, tmp_path, SCAN)[0].open("rb") as file:
            array = raw.RawArray(file)
            for key in itertools.product([slice(None), slice(1, 2), slice(1, 3)], repeat=4):
                assert np.array_equal(array[key], SCAN[key])


@pytest.mark.parametrize("shape", [(2, 40, 64, 64), (2, 17, 20, 30), (2, 8, 8, 8), (2, 2, 3, 9, 9)])
def test_a_shape_that_could_be_read_in_several_ways_is_refused(tmp_path, shape):
    for source in (noise(*shape), save("npy", tmp_path, noise(*shape))[0]):
        with pytest.raises(InputError, match=r"--axes n+yx"):
            take(source)


def test_a_store_that_has_many_channels_goes_on_taking_them():
    array = noise(2, 40, 50, 60)
    assert np.array_equal(take(array, Recipe((50, 60, 40), "u1")).pixels, np.moveaxis(array, 1, 3))
    assert take(array, Recipe((8, 9, 40), "u1")).pixels.shape == (2, 8, 9, 40)


def test_a_folder_of_matrices_is_not_taken_for_rows(tmp_path):
    for number in range(3):
        np.save(tmp_path / f"{number}.npy", FRAMES[number])
    for sources in (tmp_path, list(FRAMES)):
        with pytest.raises(InputError, match=r"--axes yx .* --axes nc"):
            take(sources)
    taken = take(tmp_path, axes="yx")
    assert np.array_equal(taken.pixels, FRAMES[:3])
    assert taken.names == [f"{tmp_path}/{number}.npy" for number in range(3)]
    assert take(tmp_path, axes="nc").pixels.shape == (18, 7)


@pytest.mark.parametrize(
    ("dims", "select", "expected"),
    [
        ("time member lat lon", None, FRAMES),
        ("t band y x", None, np.moveaxis(SCAN, 1, 3)),
        ("batch height width channel", None, SCAN),
        ("lon lat level time", "level=2", SCAN[:, :, 2].T),
        ("time height lat lon", "height=0,time=1:3", SCAN[1:, 0]),
        ("t z y x", "t=1", SCAN[1]),
    ],
)
def test_names_decide(tmp_path, dims, select, expected):
    zarr.create_array(tmp_path / "a.zarr", data=SCAN, dimension_names=dims.split())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for dimension, name in zip(
            file.create_dataset("x", data=SCAN).dims, dims.split(), strict=True
        ):
            dimension.label = name
    for source in (xr.DataArray(SCAN, dims=dims.split()), tmp_path / "a.zarr", tmp_path / "a.h5"):
        assert np.array_equal(take(source, select=select).pixels, expected)


@pytest.mark.parametrize("n_times", [1, 3])
def test_levels_are_not_mixed_with_times_unasked(n_times):
    field = xr.DataArray(SCAN[:n_times], dims=["time", "level", "lat", "lon"])
    with pytest.raises(InputError, match=r"--axes nnyx or ncyx, .* --select level=0"):
        take(field)
    assert np.array_equal(take(field, axes="nnyx").pixels, FRAMES[: 5 * n_times])


def test_rows_keep_their_numbers_in_the_whole_array(tmp_path, small_reads):
    named = xr.DataArray(SCAN, dims=["time", "member", "y", "x"])
    path = save("npy", tmp_path, FRAMES)[0]
    for taken, expected in (
        (take(named, select="time=1:,member=2:4"), [7, 8, 12, 13]),
        (take(named, select="member=2:4", every=2), [2, 7, 12]),
        (take(path, select="n=3:", every=5), [3, 8, 13]),
        (take(FRAMES, every=7), [0, 7, 14]),
        (take(save("npz", tmp_path, FRAMES)[0], every=7), [0, 7, 14]),
    ):
        assert numbers(taken) == expected
        assert np.array_equal(taken.pixels, FRAMES[expected])


def test_queries_are_read_as_the_store_was_unless_they_have_its_form(tmp_path):
    cube = np.moveaxis(FRAMES, 0, 2).copy()
    path, name = save("npy", tmp_path, cube)
    recipe = take(path, axes="yxn", select="n=2:4,x=1:").recipe
    kept = FRAMES[:, :, 1:]
    asked = [(path, kept), (cube, kept), (f"{name}#9", kept[9]), (kept, kept), (kept[0], kept[0])]
    for query, expected in asked:
        (batch,) = Queries(query, recipe).batches(99)
        assert np.array_equal(batch.pixels, expected.reshape(-1, 36))
    assert [scene.shape for _, scene in Scenes(noise(20, 30, dtype="u2"), recipe)] == [(20, 30)]


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"axes": "nyx"}, "is for 3 axes"),
        ({"axes": "nnyx", "select": "z=1"}, "--select z needs one axis"),
        ({"axes": "nnyx", "select": "n=1"}, "--select n needs one axis"),
        ({"select": "c=5"}, "runs from 0 to 4"),
        *(({"axes": axes}, "a letter for each") for axes in ("nyy", "nn", "nyc", "nzyx", "", 3)),
        *(({"select": text}, "AXIS=I") for text in ("c", "c=-1", "c=3:3", "=1", "c=::2", 1)),
        ({"select": "c=1,c=2"}, "twice"),
    ],
)
def test_options_that_do_not_fit_are_refused(asked, cause):
    with pytest.raises(InputError, match=cause):
        take(SCAN, **asked)


def test_a_query_may_be_shorter_than_the_range_that_was_stored():
    series = xr.DataArray(FRAMES, dims=["time", "lat", "lon"])
    recipe = take(series, select="time=10:,lat=1:4").recipe
    (batch,) = Queries(series[:3], recipe).batches(99)
    assert np.array_equal(batch.pixels, FRAMES[:3, 1:4].reshape(3, -1))


def test_a_series_of_profiles_is_told_of_flat_rows():
    with pytest.raises(InputError, match="--axes nc"):
        take(xr.DataArray(FRAMES[0], dims=["time", "x"]))


def test_options_apply_to_pictures_or_are_refused(tmp_path):
    picture = noise(6, 7, 3)
    for source in (put(tmp_path / "a.png", picture), Image.fromarray(picture)):
        assert np.array_equal(take(source, select="c=1,x=2:").pixels[0], picture[:, 2:, 1])
        assert np.array_equal(take(source, axes="yxn").pixels, np.moveaxis(picture, 2, 0))
        for asked, cause in (({"select": "z=1"}, "z needs one axis"), ({"axes": "nyx"}, "as yxn")):
            with pytest.raises(InputError, match=cause):
                take(source, **asked)


def test_a_query_is_cropped_before_it_is_resized_or_else_refused(tmp_path):
    frames = noise(3, 12, 20)
    by_letter = take(frames, select="x=4:14", size=(5, 6))
    path, cropped = put(tmp_path / "a.png", frames[1]), frames[1:2, :, 4:14]
    for query in (path, frames[1:2], cropped, put(tmp_path / "b.png", cropped[0])):
        (batch,) = Queries(query, by_letter.recipe).batches(9)
        assert np.array_equal(batch.pixels[0], by_letter.pixels[1].ravel())
    with path.open("rb") as file:
        uploaded = uploads.decode(file, by_letter.recipe, Checks(), max_pixels=999).pixels
    assert np.array_equal(uploaded, by_letter.pixels[1:2])
    field = xr.DataArray(frames, dims=["time", "lat", "lon"])
    recipe = take(field, select="lon=4:14,time=0:2", size=(5, 6)).recipe
    for query in (field[1:2], cropped, by_letter.pixels[1]):
        (batch,) = Queries(query, recipe).batches(9)
        assert np.array_equal(batch.pixels[0], by_letter.pixels[1].ravel())
    for query in (path, frames[1:2]):
        with pytest.raises(InputError, match=r"part of lon .* 5x6"):
            list(Queries(query, recipe).batches(9))


@pytest.mark.parametrize("select", ["x=4:", "x=4:99"])
@pytest.mark.parametrize("size", [(5, 6), (20, 12)])  # The last is also the sources' own.
def test_a_query_is_cropped_once_under_a_range_that_passes_the_edge(tmp_path, select, size):
    frames = noise(3, 12, 20)
    taken = take(frames, select=select, size=size)
    recipe = Recipe.from_json(taken.recipe.to_json())
    for picture in (frames[1], frames[1, :, 4:]):
        for query in (picture[None], put(tmp_path / "a.png", picture)):
            (batch,) = Queries(query, recipe).batches(9)
            assert np.array_equal(batch.pixels[0], taken.pixels[1].ravel())


def test_a_selection_has_one_spelling():
    assert RecipeOptions(select=["z = :5", "c=1"]) == RecipeOptions(select={"c": 1, "z": range(5)})


@pytest.mark.parametrize("axes", ["nnyx", "yxnn"])
def test_no_axis_is_held_whole(tmp_path, monkeypatch, axes):
    for module, name in ((views, "BLOCK_BYTES"), (views, "_MOST_RUN_BYTES"), (raw, "BLOCK_BYTES")):
        monkeypatch.setattr(module, name, 2**18)
    shape = (1, 4000, 30, 40) if axes == "nnyx" else (30, 40, 1, 4000)
    recipe = Recipe((30, 40), "uint8", axes=axes)
    parts = list(Listing(save("npy", tmp_path, np.ones(shape, "u1"))[0], recipe=recipe))
    tracemalloc.start()
    try:
        assert sum(len(rows.pixels) for rows in read(parts, recipe)) == 4000
        assert tracemalloc.get_traced_memory()[1] < 6 * 2**18
    finally:
        tracemalloc.stop()
