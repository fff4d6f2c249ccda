import zlib

import h5py
import numpy as np
import pytest

from streampca.sources import open_array
from streampca.sources.formats import hdf5_gzip
from tests.sources.helpers import take

VALUES = np.random.default_rng(0).integers(0, 200, (11, 90, 100))


def write(path, dtype="u1", chunks=(4, 64, 70), **filters):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=VALUES.astype(dtype), chunks=chunks, **filters)
    return path


@pytest.mark.parametrize(("shuffle", "chunks"), [(False, (4, 64, 70)), (True, (4, 90, 100))])
@pytest.mark.parametrize("dtype", ["u1", ">u2", "<f4", "bool"])
def test_gzipped_chunks_are_inflated_without_h5py(tmp_path, monkeypatch, dtype, shuffle, chunks):
    path = write(tmp_path / "a.h5", dtype, chunks, compression="gzip", shuffle=shuffle)
    monkeypatch.delattr(h5py.Dataset, "__getitem__")
    with h5py.File(path) as file:
        for rows in (slice(0, 11), slice(3, 9), slice(10, 11)):
            assert np.array_equal(hdf5_gzip.stack_of(file["x"])[rows], VALUES.astype(dtype)[rows])
    assert not open_array(str(path)).holds_lock


def test_chunks_that_were_never_written_or_never_packed(tmp_path):
    expected = np.full(VALUES.shape, 7, np.uint8)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        options = {"chunks": (2, 90, 100), "compression": "gzip", "fillvalue": 7}
        array = file.create_dataset("x", VALUES.shape, "u1", **options)
        array[:2], expected[:4] = VALUES[:2], VALUES[:4]
        array.id.write_direct_chunk((2, 0, 0), expected[2:4].tobytes(), filter_mask=1)
    with h5py.File(path) as file:
        for rows in (slice(0, 4), slice(4, 11)):
            assert np.array_equal(hdf5_gzip.stack_of(file["x"])[rows], expected[rows])


def test_an_array_with_no_chunk_written_is_its_fill_value(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", VALUES.shape, "u1", compression="gzip", fillvalue=7)
    assert np.array_equal(take(path).pixels, np.full(VALUES.shape, 7))


@pytest.mark.parametrize("n_bytes", [100, 10**6])
def test_a_chunk_that_inflates_to_another_size_is_damaged(tmp_path, n_bytes):
    with h5py.File(path := write(tmp_path / "a.h5", compression="gzip"), "r+") as file:
        file["x"].id.write_direct_chunk((4, 0, 0), zlib.compress(bytes(n_bytes)))
    assert take(path).skipped == {f"{path}#x": "its chunk at row 4 is damaged"}


def test_a_damaged_chunk_is_reported(tmp_path):
    with h5py.File(path := write(tmp_path / "a.h5", compression="gzip")) as file:
        place = file["x"].id.get_chunk_info(1).byte_offset + 5000
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)
    assert list(take(path).skipped) == [f"{path}#x"]


@pytest.mark.parametrize(
    "filters",
    [
        {"compression": "lzf"},
        {"compression": "gzip", "fletcher32": True},
        {"compression": "gzip", "chunks": (1, 30, 100)},
    ],
)
def test_other_filters_and_small_chunks_call_for_processes(tmp_path, filters):
    path = write(tmp_path / "a.h5", **filters)
    assert open_array(str(path)).holds_lock
    assert np.array_equal(take(path).pixels, VALUES)


@pytest.mark.parametrize("userblock_size", [0, 512])
@pytest.mark.parametrize("dtype", ["<u2", ">f4", "f2"])
def test_contiguous_values_are_those_that_h5py_gives(tmp_path, dtype, userblock_size):
    values = np.arange(4 * 5 * 6).reshape(4, 5, 6).astype(dtype)
    with h5py.File(path := tmp_path / "a.h5", "w", userblock_size=userblock_size) as file:
        file["x"] = values
        file.create_dataset("unwritten", values.shape, dtype, fillvalue=7)
    np.testing.assert_array_equal(take(f"{path}#x").pixels, values)
    np.testing.assert_array_equal(take(f"{path}#unwritten").pixels, np.full_like(values, 7))
