"""The handles that a server builds on: pinned to a commit, reserving memory, and for writing."""

import numpy as np
import pytest

import streampca
from streampca.archive import Decoded
from streampca.errors import InputError, StoreError

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 8, 8), np.uint8)


@pytest.fixture
def archive(tmp_path, no_fsync):
    archive = streampca.open(tmp_path / "s.zarr", create=True)
    archive.index(IMAGES[:30], 4, labels=list("ab" * 15))
    return archive


def test_a_read_sees_one_commit_and_writes_nothing(archive):
    def work(pinned):
        archive.ingest(IMAGES[30:])
        version = archive.info().version
        with pytest.raises(StoreError, match="read-only"):
            pinned.update()
        pinned.classify(IMAGES[0], method="subspace", k=2)
        assert archive.info().version == version
        return len(pinned), len(pinned.match(IMAGES[35], 99)[0].matches)

    assert archive.read(work) == (30, 30)
    assert archive.read(len) == 40


def test_a_read_starts_again_when_its_commit_is_cleared_away(archive):
    other, counts = streampca.open(archive.store.name), []

    def work(pinned):
        counts.append(len(pinned))
        if len(counts) == 1:
            other.remove(next(other.catalogue()).name)
            other.compact(grace_s=0)
        return len(pinned.match(IMAGES[5], 99)[0].matches)

    assert (archive.read(work), counts) == (29, [30, 29])


def test_only_the_reserving_handle_reserves(archive):
    reserved = []
    handle = archive.reserving(reserved.append)
    archive.outliers()
    assert not reserved
    handle.outliers()
    assert min(reserved) > 10**6


def test_a_writer_leaves_the_cache_of_the_queries_alone(archive):
    archive.match(IMAGES[0])
    capacity_bytes = archive.store.cache.capacity_bytes
    archive.writer().ingest(IMAGES[30:])
    assert archive.store.cache.capacity_bytes == capacity_bytes
    assert len(archive) == 40
    with pytest.raises(StoreError, match="read-only"):
        streampca.open(archive.store.name, version=archive.info().version).writer()


def test_decoded_pixels_skip_the_check_of_units(tmp_path):
    archive = streampca.open(tmp_path / "s.zarr", create=True)
    archive.ingest(IMAGES.astype(np.float32))
    faint = IMAGES[:1].astype(np.float32) / 255
    with pytest.raises(InputError):
        archive.match(faint)
    assert len(archive.match(Decoded("faint", faint))) == 1


@pytest.mark.parametrize("axes", [(0, 4), (-1, 0)])
def test_the_scatter_refuses_an_axis_that_the_index_lacks(archive, axes):
    assert archive.scatter((0, 3)).points.shape == (30, 2)
    with pytest.raises(InputError, match="first 4 components"):
        archive.scatter(axes)
