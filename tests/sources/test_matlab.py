"""MATLAB files from before version 7.3: read in place, or else held to the memory budget."""

from pathlib import Path

import numpy as np
import pytest
import scipy.io.matlab
from scipy import sparse
from scipy.io import loadmat, savemat

from streampca import Archive
from streampca.errors import InputError
from streampca.sources import Listing
from streampca.sources.decoding import Request, first_need
from streampca.sources.formats import matlab, views
from streampca.sources.reading.reader import decoded
from tests.sources.helpers import noise, take

MOVIE = noise(7, 9, 1, 5)
OTHERS = {"note": "text", "one": np.uint8(1), "none": [], "cells": np.array([1, "a"], object)}


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64", "bool"])
def test_an_uncompressed_array_is_read_in_place(tmp_path, dtype):
    savemat(path := tmp_path / "a.mat", {**OTHERS, "x": MOVIE.astype(dtype), "last": {"a": 1}})
    assert [part.n_rows for part in Listing(f"{path}#x")] == [5]
    expected = loadmat(path)["x"][:, :, 0].transpose(2, 0, 1)
    np.testing.assert_array_equal(take(f"{path}#x").pixels.squeeze(), expected)


def test_files_that_matlab_wrote_give_what_scipy_loads():
    """SciPy ships them, from versions 5 to 7.4 and in both byte orders."""
    folder, n_arrays = Path(scipy.io.matlab.__file__).with_name("tests") / "data", 0
    for path in folder.glob("test*_[5-7].*.mat"):
        if "hdf5" in path.name:
            continue
        with path.open("rb") as file:
            for name, entry in matlab.entries(file).items():
                found, expected = entry.open(), loadmat(path)[name]
                assert bool(found.problem) == np.iscomplexobj(expected), path
                if not found.problem:
                    np.testing.assert_array_equal(found.values[:], expected, path.name)
                    n_arrays += 1
    assert n_arrays >= 15


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_sparse_mask_is_not_taken_for_images(tmp_path, is_compressed):
    mask = sparse.csc_matrix(np.ones((9, 8), bool))
    savemat(path := tmp_path / "a.mat", {"mask": mask, "x": MOVIE}, do_compression=is_compressed)
    with path.open("rb") as file:
        assert list(matlab.entries(file)) == ["x"]


def test_an_uncompressed_array_can_be_linked(tmp_path):
    savemat(path := tmp_path / "a.mat", {"x": MOVIE})
    archive = Archive(tmp_path / "s.zarr")
    archive.ingest(path, link=True)
    np.testing.assert_array_equal(archive.images[:].squeeze(), MOVIE[:, :, 0].transpose(2, 0, 1))


def test_doubles_that_were_saved_as_bytes_are_doubles(tmp_path):
    savemat(path := tmp_path / "a.mat", {"x": MOVIE})
    data = bytearray(path.read_bytes())
    assert data[144] == 9  # The array's class: uint8.
    data[144] = 6  # double
    path.write_bytes(data)
    pixels = take(path).pixels
    assert pixels.dtype.kind == "f"
    np.testing.assert_array_equal(pixels.squeeze(), MOVIE[:, :, 0].transpose(2, 0, 1))


@pytest.mark.parametrize("is_compressed", [False, True])
def test_complex_values_are_refused_without_loading_them(tmp_path, monkeypatch, is_compressed):
    savemat(path := tmp_path / "a.mat", {"x": MOVIE * 1j}, do_compression=is_compressed)
    monkeypatch.delattr("scipy.io.loadmat")
    with pytest.raises(InputError, match="complex"):
        take(path)


def test_a_truncated_array_is_skipped(tmp_path):
    savemat(path := tmp_path / "a.mat", {"x": MOVIE})
    path.write_bytes(path.read_bytes()[:-99])
    (reason,) = take(path).skipped.values()
    assert "truncated" in reason


@pytest.mark.parametrize("is_compressed", [False, True])
def test_only_a_compressed_array_asks_for_memory_to_hold_it(tmp_path, monkeypatch, is_compressed):
    monkeypatch.setattr(views, "BLOCK_BYTES", 1000)
    movie = np.zeros((20, 30, 1, 700), "u1")
    savemat(path := tmp_path / "a.mat", {"x": movie}, do_compression=is_compressed)
    (part,) = Listing(path)
    n_bytes = first_need(lambda request: decoded(part, request, None), Request())
    assert n_bytes > 2 * movie.nbytes if is_compressed else 0 < n_bytes < movie.nbytes / 10
