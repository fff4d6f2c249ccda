import gzip
import pickle
import tracemalloc

import dask.array as da
import h5py
import numpy as np
import psutil
import pytest
import zarr

from streampca.errors import InputError
from streampca.recipe import Recipe
from streampca.sources import Listing, decode_bytes, estimated_rows, open_array, read
from tests.sources.helpers import encoded, idx, noise, put, read_rows, take

STACK = noise(23, 6, 7, 3)
RECIPE = Recipe((6, 7, 3), "uint8")


def save(kind, folder, array):
    """A source that holds the array, and the name that its rows get."""
    path = folder / f"a.{kind.partition('-')[0]}"
    if kind.endswith("-fortran"):
        array = np.asfortranarray(array)
    if path.suffix == ".npy":
        np.save(path, array)
    elif path.suffix == ".npz":
        np.savez_compressed(path, x=array, y=np.arange(len(array)))
        return path, f"{path}#x"
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("g/x", data=array, compression="gzip")
            file["y"] = np.arange(len(array))
        return path, f"{path}#g/x"
    elif path.suffix == ".zarr":
        chunks = (5, 4, *array.shape[2:])
        zarr.create_array(
            path, data=array, chunks=chunks, zarr_format=int(kind[-1]), overwrite=True
        )
    else:
        put(path, gzip.compress(idx(array), 1) if kind.endswith("gz") else idx(array))
    return path, str(path)


IN_PLACE = ["npy", "npy-fortran", "idx", "h5", "zarr-2", "zarr-3"]


@pytest.mark.parametrize("kind", [*IN_PLACE, "npz", "npz-fortran", "idx.gz"])
def test_every_file_gives_the_same_rows(tmp_path, kind):
    path, name = save(kind, tmp_path, STACK)
    taken = take([path, name, tmp_path])
    assert taken.names == [f"{name}#{row}" for row in range(23)]
    assert np.array_equal(taken.pixels, STACK)
    assert set(taken.labels) == {tmp_path.name}
    (part,) = Listing(path)
    assert part.n_rows == (23 if kind in IN_PLACE else None)
    assert estimated_rows(part, RECIPE) == 23


@pytest.mark.parametrize("kind", IN_PLACE)
def test_rows_read_in_place_are_never_stale(tmp_path, kind):
    _, name = save(kind, tmp_path, STACK)
    before = open_array(name)
    (rows,) = read([pickle.loads(pickle.dumps(before.slice(4, 20).slice(7, 11)))], RECIPE)
    assert rows.index == 7
    assert np.array_equal(rows.pixels, STACK[7:11])
    assert np.array_equal(read_rows(name, 3, 9, RECIPE), STACK[3:9])
    with pytest.raises(InputError, match="only 23 rows"):
        read_rows(name, 20, 24, RECIPE)
    grown = noise(30, 6, 7, 3, seed=1)
    save(kind, tmp_path, grown)
    assert np.array_equal(read_rows(name, 3, 30, RECIPE), grown[3:])
    assert open_array(name).stamp != before.stamp


def test_a_zarr_stamp_follows_its_chunks_and_a_group_gives_its_array(tmp_path):
    group = zarr.open_group(tmp_path / "g.zarr")
    array = group.create_array("deep/x", data=STACK, chunks=(1, 6, 7, 3), shards=(8, 6, 7, 3))
    spellings = [tmp_path, tmp_path / "g.zarr", f"{tmp_path}/g.zarr#deep/x", array]
    (before,) = Listing(spellings)
    assert before.name == f"{tmp_path}/g.zarr/deep/x"
    assert np.array_equal(read_rows(before.name, 20, 21, RECIPE), STACK[20:21])
    array[20] = 0
    assert open_array(before.name).stamp != before.stamp
    assert not read_rows(before.name, 20, 21, RECIPE).any()


def test_objects_are_named_by_content_and_slice_small():
    big = noise(400, 20, 30)
    in_memory = zarr.create_array({}, data=big, chunks=(64, 20, 30))
    for source in (big, np.asfortranarray(big), da.from_array(big, (50, 7, 30)), in_memory):
        assert np.array_equal(take(source).pixels, big)
    for source in (big, da.from_array(big, (10, 20, 30))):
        (part,) = Listing(source)
        data = pickle.dumps(part.slice(95, 300).slice(100, 110))
        assert len(data) < big.nbytes / 10
        (rows,) = read([pickle.loads(data)], Recipe((20, 30), "uint8"))
        assert rows.names()[0] == f"{part.name}#100"
        assert np.array_equal(rows.pixels, big[100:110])
    assert len(list(Listing([big, big.copy(), np.asfortranarray(big), in_memory]))) == 1
    assert len(list(Listing([big, big[::-1], big.reshape(400, 30, 20)]))) == 3


@pytest.mark.parametrize(
    ("given", "stored"), [(">u2", "uint16"), (">f8", "float64"), ("f2", "float32"), ("?", "uint8")]
)
def test_types_are_made_native(tmp_path, given, stored):
    array = (STACK // 100).astype(given)
    for source in (array, save("npy", tmp_path, array)[0]):
        taken = take(source)
        assert taken.pixels.dtype == stored
        assert np.array_equal(taken.pixels, array)


def test_layouts():
    assert np.array_equal(take(np.moveaxis(STACK, 3, 1)).pixels, STACK)
    flat = STACK.reshape(23, -1)
    assert take(flat).recipe.shape == (126,)
    assert np.array_equal(take(flat, size=(7, 6)).pixels, STACK)
    assert np.array_equal(take(STACK, Recipe((126,), "uint8")).pixels, flat)
    assert take(noise(2, 300, 300)).recipe.shape == (300, 300)
    assert take(noise(2, 9, 9, 5)).recipe.shape == (9, 9, 5)
    assert np.array_equal(take(list(STACK), RECIPE).pixels, STACK)
    assert take(noise(40, 50, 3)).pixels.shape == (1, 40, 50, 3)
    refused = [
        (noise(5, 3, 9, 3), "--axes"),
        (noise(5), "shape is"),
        (np.zeros((3, 3), complex), "real numbers"),
        (np.zeros((0, 4)), "No images"),
    ]
    for array, cause in refused:
        with pytest.raises(InputError, match=cause):
            take(array)


def test_an_array_is_converted_as_the_same_picture_in_a_file():
    for recipe in (Recipe((4, 9), "uint8", "pad"), Recipe((5, 3, 3), "uint16", "crop")):
        from_files = take([encoded(picture) for picture in STACK], recipe)
        assert np.array_equal(take(STACK, recipe).pixels, from_files.pixels)


def test_bad_rows_are_skipped_by_name(tmp_path):
    array = noise(6, 4, 5, dtype="float64")
    array[0], array[3, 1, 1], array[4, 0, 0] = np.nan, -np.inf, 1e300
    path, name = save("npy", tmp_path, array)
    taken = take(path, Recipe((4, 5), "float32"))
    assert taken.names == [f"{name}#{row}" for row in (1, 2, 5)]
    assert np.array_equal(taken.pixels, array[[1, 2, 5]].astype("f4"))
    assert list(taken.skipped) == [f"{name}#{row}" for row in (0, 3, 4)]
    assert list(take(path, Recipe((4, 5), "uint8")).skipped) == [name]
    whole = take(np.array([[0, 255], [-1, 3], [256, 0]]), Recipe((2,), "uint8"))
    assert whole.pixels.tolist() == [[0, 255]]


def test_files_that_cannot_be_used_name_the_cause(tmp_path):
    np.savez(tmp_path / "two.npz", a=STACK, b=STACK[:2])
    np.save(tmp_path / "objects.npy", np.array([[None]]))
    put(tmp_path / "cut.npy", save("npy", tmp_path, STACK)[0].read_bytes()[:-1])
    flipped = bytearray(gzip.compress(idx(STACK), 0))
    flipped[500] ^= 1
    put(tmp_path / "flip.idx.gz", bytes(flipped))
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", h5py.VirtualLayout(STACK.shape, "u1"))
    skipped = take(tmp_path, RECIPE).skipped
    causes = {"two.npz": "two.npz#a", "objects.npy": "pickled", "cut.npy": "truncated"}
    for name, cause in {**causes, "flip.idx.gz": "CRC", "virtual.h5": "virtual"}.items():
        assert any(
            key.startswith(f"{tmp_path}/{name}") and cause in skipped[key] for key in skipped
        )
    assert len(take(f"{tmp_path}/t*.npz#b").names) == 2
    with pytest.raises(InputError, match="only a, b"):
        take(f"{tmp_path}/two.npz#c")


def test_patches_of_rows(tmp_path):
    path, name = save("npy", tmp_path, STACK[:2])
    taken = take(path, patches=3)
    assert taken.names == [f"{name}#{row}#{tile}" for row in range(2) for tile in range(4)]
    assert np.array_equal(taken.pixels[6], STACK[1, 3:6, :3])


@pytest.mark.parametrize("kind", ["npy", "npy-fortran", "idx.gz"])
def test_large_arrays_are_never_held_whole(tmp_path, kind):
    array = np.resize(noise(1001), (40_000, 40, 40))
    (part,) = Listing(save(kind, tmp_path, array)[0])
    recipe = Recipe((40, 40), "uint8")
    tracemalloc.start()
    try:
        for rows in read([part], recipe):
            assert np.array_equal(rows.pixels[::99], array[rows.index :][: len(rows.pixels) : 99])
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert rows.index + len(rows.pixels) == len(array)
    assert peak_bytes < decode_bytes(part, recipe) < array.nbytes * 0.7


def test_a_mapped_array_leaves_no_resident_pages(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((20_000, 64, 64), np.uint8))
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    n_rows = sum(len(rows.pixels) for rows in read(Listing(mapped), Recipe((64, 64), "uint8")))
    maps = [m for m in psutil.Process().memory_maps() if m.path == str(tmp_path / "a.npy")]
    assert n_rows == 20_000
    assert maps[0].rss < 2**20
