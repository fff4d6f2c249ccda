"""Arrays whose images come last: the same pixels, in few passes over the file."""

import errno
import io

import h5py
import numpy as np
import pytest
import xarray

from streampca.arrays import copy_into
from streampca.sources.formats import raw, spread, views
from tests.sources.helpers import noise, take
from tests.sources.test_instruments import save_matlab

IMAGES = noise(60, 7, 9, 3, dtype="uint16")
GRAY = IMAGES[..., 0]


@pytest.fixture(autouse=True)
def windows(monkeypatch):
    """Blocks of a few images. Gives the windows that were copied."""
    for module in (spread, views):
        monkeypatch.setattr(module, "BLOCK_BYTES", 800)
    monkeypatch.setattr(spread, "LEAST_BYTES", 1600)
    monkeypatch.setattr(spread, "LEAST_VALUES", 1)
    seen, copied = [], spread.Windowed._copied
    monkeypatch.setattr(
        spread.Windowed, "_copied", lambda self, rows: seen.append(rows) or copied(self, rows)
    )
    return seen


def save(path, array):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["x"] = array
    else:
        np.save(path, array)
    return path


@pytest.mark.parametrize("name", ["a.npy", "a.h5"])
@pytest.mark.parametrize(
    ("axes", "array", "expected"),
    [
        ("yxn", GRAY.transpose(1, 2, 0).astype(">u2"), GRAY),
        ("cxyn", IMAGES.T, IMAGES),
        ("yxnn", GRAY.transpose(1, 2, 0).reshape(7, 9, 12, 5), GRAY),
        ("nyxn", GRAY.reshape(4, 15, 7, 9).transpose(0, 2, 3, 1), GRAY),
        ("cn", GRAY.reshape(60, -1).T, GRAY.reshape(60, -1)),
    ],
)
def test_images_last_take_four_windows(tmp_path, windows, name, axes, array, expected):
    path = save(tmp_path / name, np.ascontiguousarray(array))
    np.testing.assert_array_equal(take(path, axes=axes).pixels, expected)
    assert len(windows) == 4
    assert [row for window in windows for row in window] == list(range(60))


@pytest.mark.parametrize("form", ["npy", "6", "7.3"])
def test_column_major_files_are_spread_when_their_images_come_first(tmp_path, windows, form):
    def saved(array):
        if form == "npy":
            return save(tmp_path / "a.npy", np.asfortranarray(array))
        return save_matlab(tmp_path / "a.mat", array, form)

    np.testing.assert_array_equal(take(saved(GRAY.transpose(1, 2, 0)), axes="yxn").pixels, GRAY)
    assert not windows
    np.testing.assert_array_equal(take(saved(GRAY), axes="nyx").pixels, GRAY)
    assert len(windows) == 4


def test_selections_and_packing_are_as_xarray_gives_them(tmp_path, windows):
    packing = {"scale_factor": np.float32(0.5), "_FillValue": np.int16(3)}
    values = np.ascontiguousarray(IMAGES.transpose(1, 3, 2, 0) % 50, "i2")
    dataset = xarray.Dataset({"t": (("lat", "level", "lon", "time"), values, packing)})
    dataset.to_netcdf(path := tmp_path / "a.nc", engine="scipy")
    taken = take(path, every=2, select=("level=1", "lat=1:6", "lon=2:9", "time=5:58"))
    expected = xarray.decode_cf(dataset).t[1:6, 1, 2:9, 5:58:2].transpose("time", ...)
    np.testing.assert_array_equal(taken.pixels, expected)
    assert windows


@pytest.mark.parametrize("seed", range(40))
def test_any_order_of_axes_gives_the_same_images(tmp_path, seed):
    random = np.random.default_rng(seed)
    images = noise(4, random.integers(9, 20), *random.integers(5, 9, 2), 2, dtype="uint16")
    order = random.permutation(5)
    array = np.array(images.transpose(order), order=random.choice(["C", "F"]))
    taken = take(save(tmp_path / "a.npy", array), axes="".join("nnyxc"[p] for p in order))
    expected = images.transpose(*(place for place in order if place < 2), 2, 3, 4)
    np.testing.assert_array_equal(taken.pixels, expected.reshape(-1, *images.shape[2:]))


def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spread, "scratch_file", lambda _: Full())
    path = save(tmp_path / "a.npy", np.ascontiguousarray(GRAY.transpose(1, 2, 0)))
    (reason,) = take(path, axes="yxn").skipped.values()
    assert "set TMPDIR" in reason


def test_pieces_far_apart_are_read_one_by_one(tmp_path, monkeypatch):
    monkeypatch.setattr(raw, "_SHORT_GAP_BYTES", 0)
    path = save(tmp_path / "a.npy", np.ascontiguousarray(GRAY.transpose(1, 2, 0)))
    np.testing.assert_array_equal(take(path, axes="yxn").pixels, GRAY)


@pytest.mark.parametrize("n_columns", [3, 70])
def test_a_transposed_copy_takes_every_column(n_columns):
    values = noise(2, n_columns, 45, dtype="uint16").swapaxes(1, 2)
    np.testing.assert_array_equal(copy_into(np.zeros(values.shape, "u2"), values), values)
