"""Writing past the file cache gives the same files, wherever it is or is not possible."""

import errno
import os
import sys

import numpy as np
import pytest

from streampca import Archive
from streampca.arrays import aligned
from streampca.ingest import batches, task
from streampca.io.disk import DiskStorage
from streampca.io.storage import DiskFullError
from streampca.io.system import PAGE_BYTES

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux writes directly")


def pages(n_bytes, shift=0):
    data = aligned((shift + n_bytes,), np.uint8, PAGE_BYTES)[shift:]
    data[:] = np.random.default_rng(0).integers(0, 256, n_bytes)
    return data


def refuser(number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    return refuse


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("n_bytes", [0, 5, PAGE_BYTES, 3 * PAGE_BYTES + 4])
def test_any_length_and_alignment_is_written_whole(tmp_path, n_bytes, shift):
    data = pages(n_bytes, shift)
    DiskStorage(str(tmp_path)).write_uncached({"x/a": data})
    assert (tmp_path / "x/a").read_bytes() == data.tobytes()


@on_linux
@pytest.mark.parametrize("how", [errno.EINVAL, errno.EPERM, errno.ENOMEM, "short"])
def test_what_is_not_written_directly_is_written_as_usual(tmp_path, monkeypatch, how):
    data, write = pages(3 * PAGE_BYTES + 4), os.write
    direct = (lambda to, d: write(to, d[:PAGE_BYTES])) if how == "short" else refuser(how)
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", direct)
        DiskStorage(str(tmp_path)).write_uncached({"a": data})
    assert (tmp_path / "a").read_bytes() == data.tobytes()


@on_linux
def test_a_full_disk_is_named(tmp_path):
    (tmp_path / "a").symlink_to("/dev/full")  # It also refuses direct writes.
    with pytest.raises(DiskFullError, match="Make room"):
        DiskStorage(str(tmp_path)).write_uncached({"a": pages(PAGE_BYTES)})


def test_values_of_several_bytes_are_written_whole(tmp_path):
    data = pages(2 * PAGE_BYTES + 4).view("u4")
    DiskStorage(str(tmp_path)).write_uncached({"a": data})
    assert (tmp_path / "a").read_bytes() == data.tobytes()


@pytest.mark.parametrize("is_large", [False, True])
def test_only_a_large_store_bypasses_the_cache(tmp_path, monkeypatch, is_large):
    images = np.random.default_rng(0).integers(0, 256, (128, 50, 60), np.uint8)
    for module in (batches, task) if is_large else ():
        monkeypatch.setattr(module, "LEAST_SEGMENT_BYTES", images.nbytes // 64)
    keys, write = [], DiskStorage.write_uncached
    monkeypatch.setattr(
        DiskStorage, "write_uncached", lambda self, some: (keys.extend(some), write(self, some))
    )
    archive = Archive(tmp_path / "s.zarr")
    archive.ingest(images)
    assert bool(keys) == is_large
    np.testing.assert_array_equal(archive.images[:], images)
