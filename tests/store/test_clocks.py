"""No machine's clock has to be right."""

import contextlib
import pickle
import time

import numpy as np
import pytest

import streampca
from streampca.errors import ConflictError
from streampca.store.chunks import write_array
from tests.store import kit

pytestmark = pytest.mark.usefixtures("no_fsync")


@contextlib.contextmanager
def clock_off_by(days):
    time_s, time_ns, shift_s = time.time, time.time_ns, days * 86_400
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: time_s() + shift_s)
        patch.setattr(time, "time_ns", lambda: time_ns() + shift_s * 10**9)
        yield


def orphan(store):
    return write_array(store.storage, "catalogue", np.array([3]))


def commit(store, ref):
    store.commit("remove", lambda transaction: transaction.set(removed=ref))


@pytest.mark.parametrize(("compactor_days", "writer_days"), [(1, 0), (0, -1), (3650, -3650)])
def test_writes_go_on_behind_the_horizon(tmp_path, compactor_days, writer_days):
    archive, expected = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    other, theirs = kit.indexed(tmp_path / "other", tmp_path / "o.npy", seed=2)
    with clock_off_by(compactor_days):
        archive.compact()
    expected |= kit.save(tmp_path / "b.npy", kit.images(9, 1)) | theirs
    with clock_off_by(writer_days):
        archive = streampca.open(tmp_path / "store", workers=1)
        archive.index(tmp_path / "b.npy")
        archive.merge(other)
        archive.remove(expected.popitem()[0])
        archive.fit(3)
        assert archive.compact().reclaimed_images == 1
    kit.assert_whole(archive, expected)


def test_a_task_in_another_process_writes_arrays_that_can_be_committed(tmp_path):
    archive, _ = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    with clock_off_by(1):
        archive.compact()
    archive.store.head()  # As every command does before it sends tasks.
    commit(archive.store, orphan(pickle.loads(pickle.dumps(archive.store))))
    assert len(archive) == 59


@pytest.mark.parametrize("ahead", ["the horizon", "the writer"])
def test_orphans_from_the_future_are_cleared_on_request_and_never_committed(tmp_path, ahead):
    archive, expected = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    with clock_off_by(ahead == "the horizon"):
        archive.compact()
    with clock_off_by(ahead == "the writer"):
        ref = orphan(streampca.open(tmp_path / "store").store)
    assert archive.compact().orphans_spared == 1
    assert archive.compact(grace_s=0).orphans_deleted == 1
    with pytest.raises(ConflictError, match="run the command again"):
        commit(archive.store, ref)
    archive.fit(3)
    kit.assert_whole(archive, expected)
